"""scores += βᵀ @ kernel values that are in memory. The pace is that of reading them.

Lines go through four at a time, and each value is read once for all the outputs that use it. Among
many outputs, four lines have too few in common, and each output reads its own.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from allsvm.kernels.loops import add_lines
from allsvm.kernels.ordering import shuffled_order
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES, add, add_product, aligned, load, spread, store, width, zeros
from allsvm.runtime.threads import VALUES_A_TASK, Workers, spans

# Memory is read fastest in long runs, but a task's sums must stay in the core's cache.
_ROWS_A_TASK = 5120
# Summed apart, so many at a time: added one by one to a larger total, small terms would be rounded.
_LINES_A_SUM = 64
# Below this share of non-zeros in β, each output reads its own lines.
_SPARSE = 0.1


def add_stored(
    matrix: ndarray,
    lines: ndarray,
    beta: ndarray,
    scores: ndarray,
    workers: Workers,
    rows: slice = slice(None),
) -> None:
    """scores[:, rows] += betaᵀ @ matrix[lines, rows], leaving out the lines that are −1."""
    tiles, sum_over = stored_sums(matrix, lines, beta, *rows.indices(scores.shape[1])[:2])

    def add_tile(tile: slice) -> None:
        scores[:, tile] += sum_over(tile)

    workers.map(add_tile, tiles)


def stored_sums(
    matrix: ndarray, lines: ndarray, beta: ndarray, first: int, last: int
) -> tuple[list[slice], Callable[[slice], ndarray]]:
    """Tiles of the rows `first:last`, and a function that gives betaᵀ @ matrix[lines, tile]."""
    patterns, n_outputs = np.empty(len(lines), np.uint16), beta.shape[1]
    n_lines, n_terms = _find_patterns(lines, beta, patterns)
    # Lines that add to the same outputs make up a four, and the fours are shuffled.
    order, fours = np.argsort(patterns, kind="stable")[:n_lines], shuffled_order(-(-n_lines // 4))
    picked = np.empty(4 * len(fours), np.int64)
    factors = np.empty((len(picked), n_outputs), matrix.dtype)
    _arrange(lines, beta, order, fours, picked, factors)

    def sum_over(tile: slice) -> ndarray:
        size, listed = n_outputs * (tile.stop - tile.start), np.empty(n_outputs + len(picked), int)
        total, part = (sums.reshape(n_outputs, -1) for sums in aligned(matrix.dtype, size, size))
        if n_terms <= _SPARSE * n_lines * n_outputs:
            weights = np.empty(len(picked) + 1, matrix.dtype)
            _sum_by_output(matrix, picked, tile.start, factors, total, part[0], listed, weights)
        else:
            starts = picked * matrix.shape[1]
            _sum_by_fours(matrix, starts, tile.start, factors, total, part, listed)
        return total

    is_worth_two_threads = (last - first) * n_lines > 2 * VALUES_A_TASK
    most = min(_ROWS_A_TASK, (last - first + 1) // 2) if is_worth_two_threads else _ROWS_A_TASK
    return spans(last, most, first) if n_lines else [], sum_over


@compiled
def _find_patterns(lines: ndarray, beta: ndarray, patterns: ndarray) -> tuple[int, int]:
    """A bit for each output that a line adds to, folded to 16. Lines that are left out sort last.

    Returns the number of the others, and of their non-zeros in `beta`.
    """
    n_lines, n_terms = 0, 0
    for a in range(lines.size):
        pattern, count = 0, 0
        for t in range(beta.shape[1]):
            pattern |= (beta[a, t] != 0) << (t & 15)
            count += beta[a, t] != 0
        patterns[a] = min(pattern, 0xFFFE) if lines[a] >= 0 else 0xFFFF
        n_lines, n_terms = n_lines + (lines[a] >= 0), n_terms + count * (lines[a] >= 0)
    return n_lines, n_terms


@compiled
def _arrange(
    lines: ndarray,
    beta: ndarray,
    order: ndarray,
    fours: ndarray,
    picked: ndarray,
    factors: ndarray,
) -> None:
    """The last line fills what is left of its four, with factors of zero."""
    for k in range(picked.size):
        place = 4 * fours[k // 4] + k % 4
        a = order[min(place, order.size - 1)]
        picked[k] = lines[a]
        for t in range(beta.shape[1]):
            factors[k, t] = beta[a, t] if place < order.size else 0


@compiled
def _sum_by_output(
    matrix: ndarray,
    picked: ndarray,
    first: int,
    factors: ndarray,
    total: ndarray,
    partial: ndarray,
    lines: ndarray,
    weights: ndarray,
) -> None:
    """total[t, i] ← Σ_a factors[a, t] · matrix[picked[a], first + i]. The rest is scratch."""
    total[:] = 0
    for head in range(0, picked.size, 2 * _LINES_A_SUM):
        for t in range(len(total)):
            count = 0
            for a in range(head, min(head + 2 * _LINES_A_SUM, picked.size)):
                lines[count], weights[count] = picked[a], factors[a, t]
                count += factors[a, t] != 0
            add_lines(matrix, first, lines[:count], weights[:count], total[t], partial)


@compiled
def _sum_by_fours(
    matrix: ndarray,
    starts: ndarray,
    first: int,
    factors: ndarray,
    total: ndarray,
    part: ndarray,
    outputs: ndarray,
) -> None:
    """total[t, i] ← Σ_a factors[a, t] · matrix.flat[starts[a] + first + i]"""
    total[:], part[:] = 0, 0
    for head in range(0, starts.size, _LINES_A_SUM):
        for a in range(head, min(head + _LINES_A_SUM, starts.size), 4):
            count = 0
            for t in range(len(total)):
                outputs[count] = t
                in_use = (factors[a, t] != 0) | (factors[a + 1, t] != 0)
                count += in_use | (factors[a + 2, t] != 0) | (factors[a + 3, t] != 0)
            _add_four(matrix, starts, first, factors, a, outputs[:count], part)
        for t in range(len(total)):
            for i in range(total.shape[1]):
                total[t, i], part[t, i] = total[t, i] + part[t, i], 0


@compiled(inner=True)
def _add_four(
    matrix: ndarray,
    starts: ndarray,
    first: int,
    factors: ndarray,
    a: int,
    outputs: ndarray,
    sums: ndarray,
) -> None:
    """Each value is loaded once for all `outputs`, while the next four lines are fetched."""
    (n_outputs, n_rows), lanes, following = sums.shape, width(sums), min(a + 4, starts.size - 4)
    whole = n_rows - n_rows % lanes
    for i in range(0, whole, lanes):
        at = first + i
        for line in range(4):
            for offset in range(0, lanes, 64 * lanes // BYTES):
                prefetch(matrix, starts[np.uint64(following + line)] + at + offset)
        p, q = load(matrix, starts[a] + at), load(matrix, starts[a + 1] + at)
        r, s = load(matrix, starts[a + 2] + at), load(matrix, starts[a + 3] + at)
        for t in outputs:
            k = a * n_outputs + t
            value = add_product(zeros(sums), p, spread(factors, k))
            value = add_product(value, q, spread(factors, k + n_outputs))
            value = add_product(value, r, spread(factors, k + 2 * n_outputs))
            value = add_product(value, s, spread(factors, k + 3 * n_outputs))
            store(sums, t * n_rows + i, add(value, load(sums, t * n_rows + i)))
    for line in range(a, a + 4):
        for t in outputs:
            for i in range(whole, n_rows):
                sums[t, i] += factors[line, t] * matrix.flat[starts[line] + first + i]
