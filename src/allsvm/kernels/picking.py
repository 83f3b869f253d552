"""Kernel values that are picked out of columns in memory, where computing them would cost more."""

import numpy as np
from numpy import ndarray, uint64

from allsvm.kernels.expansion import Lines
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES
from allsvm.runtime.threads import Workers, spans

# In multiply-adds, like `Space.cost`. AVX-512 speeds those, and not the picking.
COST_OF_PICKING = 400 if BYTES > 64 else 100
# The sums of so many rows stay in the core's cache.
_ROWS_A_TASK = 512


@compiled
def pick_upper(
    columns: ndarray, slots: ndarray, places: ndarray, first: int, last: int, gram: ndarray
) -> None:
    """gram[a, a:] ← columns[slots[a], places[a:]], for the lines in first:last that have a slot."""
    for a in range(first, last):
        if slots[a] >= 0:
            following = columns[max(slots[min(a + 1, last - 1)], 0)]
            _pick(columns[slots[a]], following, places[a:], gram[a, a:])


def picked_sums(stored: Lines, places: ndarray, weights: ndarray, workers: Workers) -> ndarray:
    """Σ_a weights[a, t] · (vector a's column)[places[i]], in float64: (places, outputs)."""
    weights = np.ascontiguousarray(weights, np.float64)

    def sums_at(span: slice) -> ndarray:
        sums = np.zeros((weights.shape[1], span.stop - span.start))
        line = np.empty(sums.shape[1])
        _add_picked(stored.matrix, stored.lines, places[span], weights, line, sums)
        return sums.T

    return np.concatenate(workers.map(sums_at, spans(len(places), _ROWS_A_TASK)))


@compiled
def _add_picked(
    columns: ndarray,
    slots: ndarray,
    places: ndarray,
    weights: ndarray,
    line: ndarray,
    sums: ndarray,
) -> None:
    for a in range(slots.size):
        following = columns[slots[min(a + 1, slots.size - 1)]]
        _pick(columns[slots[a]], following, places, line)
        for t in range(len(sums)):
            weight, total = weights[a, t], sums[t]
            for i in range(line.size if weight else 0):
                total[i] += weight * line[i]


@compiled(inner=True)
def _pick(column: ndarray, following: ndarray, places: ndarray, values: ndarray) -> None:
    """values ← column[places], while the same places of the following column are fetched."""
    for k in range(places.size):
        prefetch(following, places[k])
        values[k] = column[uint64(places[k])]
