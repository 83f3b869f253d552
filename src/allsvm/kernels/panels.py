"""Single lines of a kernel matrix, for compiled code that asks for them as it goes."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.kernels.fused import pack, store_arguments
from allsvm.kernels.profiles import apply_profile
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import BYTES, aligned, width

# So many panels of six lines stay in the core's cache between their products and their profile.
_PANELS_A_PASS = 16


class Panels(NamedTuple):
    """Rows in runs, such as classes, packed once. Each run is padded to whole panels."""

    features: ndarray  # (rows, features), as the space embeds them
    norms: ndarray
    packed: ndarray
    packed_norms: ndarray
    starts: ndarray  # (runs + 1,), counted in padded rows
    factor: ndarray


def panels_of(points: Any, factor: ndarray, starts: ndarray) -> Panels:
    """Run c is `points[starts[c]:starts[c + 1]]`, and `factor` is that of their space."""
    features, starts = points.dense, np.asarray(starts, np.int64)
    lanes, n_runs = BYTES // features.itemsize, len(starts) - 1
    most = len(features) + n_runs * (lanes - 1)
    packed, norms = aligned(features.dtype, most * features.shape[1], most)
    panels = Panels(features, points.norms, packed, norms, np.empty_like(starts), factor)
    _pack_runs(panels, starts, np.arange(len(features)))
    return panels


@compiled
def _pack_runs(panels: Panels, starts: ndarray, numbers: ndarray) -> None:
    features, norms, packed, packed_norms, padded, _ = panels
    padded[0] = 0
    for run in range(starts.size - 1):
        at, count = padded[run], starts[run + 1] - starts[run]
        into = packed[at * features.shape[1] :]
        pack(features, norms, numbers, starts[run], count, into, packed_norms[at:])
        padded[run + 1] = at + count + -count % width(packed)


@compiled
def fill_lines(
    panels: Panels, vectors: ndarray, run: int, lines: ndarray, slots: ndarray, offset: int
) -> None:
    """lines[slots[k], offset:] ← k(row vectors[k], the run's rows and their padding)

    Six vectors take as long as one. The slots differ, and the padding repeats the run's last row.
    """
    features, norms, packed, packed_norms, starts, factor = panels
    lanes, length, last = width(lines), lines.shape[1], vectors.size - 1
    first_panel, end = starts[run] // lanes, starts[run + 1] // lanes
    for a in range(0, vectors.size, 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        six = vectors[a], vectors[b], vectors[c], vectors[d], vectors[e], vectors[f]
        places = (
            slots[a] * length,
            slots[b] * length,
            slots[c] * length,
            slots[d] * length,
            slots[e] * length,
            slots[f] * length,
        )
        for head in range(first_panel, end, _PANELS_A_PASS):
            shift, stop = offset - starts[run], min(head + _PANELS_A_PASS, end)
            for panel in range(head, stop):
                rows = packed, packed_norms, panel
                store_arguments(features, norms, six, rows, factor, lines, places, shift, False)
            for k in range(a, f + 1):
                at = slots[k] * length + shift
                apply_profile(factor, lines, at + head * lanes, at + stop * lanes)
