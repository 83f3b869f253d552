"""One pair's rows, laid out in a thread's own memory.

A pair has two *sides*: the rows whose β is not negative, and then those whose β is not positive,
each padded to whole `Lanes`. They are two classes, or for a regression the same rows twice. To find
outliers, the second has NO_CLASS.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import BYTES, aligned, width
from allsvm.solvers.smo.steps import NO_ROW, SteppedRows

# `fill_lines` makes so many in the time of one.
LINES_AT_ONCE = 6
# In `Scratch.counts`: the two sides' classes, the second's first place, the number of places; the
# lines that have been made, the slots in use, and the next slot to look at for reuse.
FIRST, SECOND, MIDDLE, SIZE, N_MADE, N_SLOTS, HAND = range(7)
NO_CLASS = -1


class Scratch(NamedTuple):
    """A *place* counts the pair's rows, and a *slot* the lines in memory."""

    whole: SteppedRows
    near: SteppedRows  # Just the rows that are near their margins, at the places `members`.
    lines: ndarray  # `whole.lines`, as (slots, places)
    wanted: ndarray  # (3, LINES_AT_ONCE): the places, rows and slots of the lines to make
    counts: ndarray
    of_copies: ndarray  # (rows of the fit,), zeros
    members: ndarray
    rows: ndarray  # Their numbers in the fit, or NO_ROW.
    owners: ndarray  # The place whose line is in each slot.
    targets: ndarray
    applied: ndarray  # The β of which the next two are.
    residuals: ndarray  # In float64.
    squares: ndarray  # Σ β² k, where a row counts as often as it has copies.
    leaders: ndarray


def scratch_for(size: int, n_bytes: int, n_rows: int, dtype: np.dtype) -> Scratch:
    """For pairs of up to `size` places, with lines in about `n_bytes`."""
    n_values, half = n_bytes // dtype.itemsize, padded(size // 2, dtype)
    n_slots = min(max(4 * n_values // 5 // size, 8 * LINES_AT_ONCE), size + LINES_AT_ONCE)
    *short, squares, leaders, lines, near_lines = aligned(
        dtype,
        *[size] * 13,
        2 * padded(1, dtype),
        n_slots * size,
        min(n_slots * size // 4, half * half),
    )
    floats: Any = np.empty((9, size))
    numbers: Any = np.empty((5, size + LINES_AT_ONCE), np.int64)
    return Scratch._make(
        (
            SteppedRows._make((*floats[:3], numbers[0], *short[:6], lines)),
            SteppedRows._make((*floats[3:6], numbers[1], *short[6:], near_lines)),
            lines.reshape(n_slots, size),
            np.empty((3, LINES_AT_ONCE), np.int64),
            np.full(HAND + 1, NO_ROW),
            np.zeros(n_rows),
            *numbers[2:],
            *floats[6:],
            squares,
            leaders,
        )
    )


def padded(counts: Any, dtype: np.dtype) -> Any:
    return counts + -counts % (BYTES // dtype.itemsize)


@compiled(inner=True)
def lay_out(starts: ndarray, diagonal: ndarray, first: int, second: int, scratch: Scratch) -> None:
    """The lines stay if this was the last pair too, as it is in each fold of two classes."""
    counts, whole, at = scratch.counts, scratch.whole, 0
    if counts[FIRST] == first and counts[SECOND] == second:
        return
    for label in (first, second):
        counts[MIDDLE], count = at, 0 if label == NO_CLASS else starts[label + 1] - starts[label]
        for k in range(count + -count % width(whole.lines)):
            scratch.rows[at] = starts[label] + k if k < count else NO_ROW
            whole.diagonal[at] = diagonal[starts[label] + min(k, count - 1)]
            whole.line_at[at] = NO_ROW
            at += 1
    counts[FIRST], counts[SECOND], counts[SIZE] = first, second, at
    counts[N_MADE] = counts[N_SLOTS] = counts[HAND] = 0
