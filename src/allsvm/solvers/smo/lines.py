"""A pair's kernel values. A row's line is made when a step first needs it.

So an easy pair computes few. Most rows of a hard one go straight to a bound and stay there, so
their lines soon give way to new ones, which keeps the memory in use small and warm.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.kernels.panels import Panels, fill_lines
from allsvm.runtime.compiled import compiled
from allsvm.solvers.smo.scratch import FIRST, HAND, MIDDLE, N_MADE, N_SLOTS, SIZE, Scratch
from allsvm.solvers.smo.steps import NO_ROW, set_waiting


class PairKernel(NamedTuple):
    """Where lines come from: `panels`, or else values in memory for two groups of classes.

    `stored[2 * g + h]` has group g's rows against group h's. A pair has one class in each.
    """

    panels: Panels
    stored: tuple[ndarray, ndarray, ndarray, ndarray]
    first_rows: tuple[int, int]  # Those of the two groups.
    starts: ndarray  # (classes + 1,), where each class's rows begin
    diagonal: ndarray  # (rows,)
    n_copies: ndarray  # (rows,), how many are equal to each; empty if no `squares` are wanted
    price_of_a_value: float  # In multiply-adds, like all work.
    warm_values: int  # Beyond so many, lines are reused before fresh memory is.


@compiled(inner=True, inline=False)
def make_lines(kernel: PairKernel, scratch: Scratch, count: int) -> None:
    """For the first `count` places that are `wanted`."""
    counts, lines = scratch.counts, scratch.lines
    places, rows, slots = scratch.wanted[0], scratch.wanted[1, :count], scratch.wanted[2, :count]
    for k in range(count):
        rows[k], slots[k] = scratch.rows[places[k]], _claim_slot(kernel, scratch, slots[:k])
        scratch.owners[slots[k]] = places[k]
        scratch.whole.line_at[places[k]] = slots[k] * lines.shape[1]
    counts[N_MADE] += count
    for side in range(1 + (counts[MIDDLE] < counts[SIZE])):
        label, left, right = counts[side], side * counts[MIDDLE], counts[MIDDLE + side]
        if side and counts[FIRST] == label:
            for slot in slots:
                source, target = lines[slot], lines[slot, left:right]
                for i in range(target.size):
                    target[i] = source[i]
            continue
        if not kernel.stored[0].size:
            fill_lines(kernel.panels, rows, label, lines, slots, left)
            continue
        first = kernel.starts[label] - kernel.first_rows[side]
        n_rows = kernel.starts[label + 1] - kernel.starts[label]
        for k in range(count):
            own = np.int64(places[k] >= counts[MIDDLE])
            source = kernel.stored[2 * own + side][rows[k] - kernel.first_rows[own], first:]
            target, padding = lines[slots[k], left:], lines[slots[k], left + n_rows : right]
            for i in range(n_rows):
                target[i] = source[i]
            for i in range(padding.size):
                padding[i] = 0


@compiled(inner=True)
def _claim_slot(kernel: PairKernel, scratch: Scratch, claimed: ndarray) -> int:
    """A fresh one, or in turn that of a row at a bound. Free rows yield only if memory is full."""
    counts, whole = scratch.counts, scratch.whole
    n_slots, is_full = counts[N_SLOTS], counts[N_SLOTS] == len(scratch.lines)
    is_warm = n_slots * counts[SIZE] < kernel.warm_values or n_slots < 48
    for tries in range(0 if is_warm and not is_full else n_slots):
        slot = counts[HAND]
        counts[HAND] = slot + 1 if slot + 1 < n_slots else 0
        place, is_claimed = scratch.owners[slot], False
        for other in claimed:
            is_claimed |= other == slot
        is_free = whole.lower[place] < whole.beta[place] < whole.upper[place]
        if not is_claimed and (not is_free or (is_full and tries >= 4)):
            apply_line(kernel, scratch, place)
            whole.line_at[place] = NO_ROW
            set_waiting(whole, place, True)
            return slot
        if tries >= 1 and not is_full:
            break
    counts[N_SLOTS] += 1
    return n_slots


@compiled(inner=True)
def apply_line(kernel: PairKernel, scratch: Scratch, place: int) -> None:
    """Bring the float64 residuals up to date with one row's β."""
    beta, before = scratch.whole.beta[place], scratch.applied[place]
    if beta == before:
        return
    line, size = scratch.whole.lines[scratch.whole.line_at[place] :], scratch.counts[SIZE]
    residuals, squares, scratch.applied[place] = scratch.residuals, scratch.squares, beta
    for i in range(size):
        residuals[i] -= (beta - before) * line[i]
    # It only ever grows, so that nothing cancels in it.
    if kernel.n_copies.size and abs(beta) > abs(before):
        growth = (beta * beta - before * before) * kernel.n_copies[scratch.rows[place]]
        for i in range(size):
            squares[i] += line.dtype.type(growth) * line[i]


@compiled(inner=True, inline=False)
def apply_changes(kernel: PairKernel, scratch: Scratch) -> int:
    """`apply_line` for all rows. Returns how many had changed."""
    whole, size, places, count = scratch.whole, scratch.counts[SIZE], scratch.wanted[0], 0
    for k in range(size):
        if whole.beta[k] != scratch.applied[k]:
            n_wanted = np.int64(0)
            for later in range(k, size if whole.line_at[k] == NO_ROW else k):
                if whole.beta[later] != scratch.applied[later] and whole.line_at[later] == NO_ROW:
                    places[n_wanted], n_wanted = later, n_wanted + 1
                    if n_wanted == places.size:
                        break
            if n_wanted:
                make_lines(kernel, scratch, n_wanted)
            apply_line(kernel, scratch, k)
            count += 1
    return count
