"""A stage of steps on one pair, in the precision of the kernel's values.

Rows get their lines a few at a time, worst first, and steps go on among those that have them. Once
most rows are far from their margins, a stage works on a copy of the others: that is shrinking.
"""

import numpy as np

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import width
from allsvm.solvers.smo.lines import PairKernel, make_lines
from allsvm.solvers.smo.newcomers import choose_newcomers
from allsvm.solvers.smo.scratch import MIDDLE, N_MADE, SIZE, Scratch
from allsvm.solvers.smo.steps import NO_ROW, set_waiting, take_steps

# Steps cut the largest slope to this share before more rows get their lines.
_BETWEEN_NEWCOMERS = 0.5
# In multiply-adds: what a step costs beside its passes, and each byte of a line in those.
_PRICE_OF_A_STEP, _PRICE_OF_A_BYTE = 800.0, 0.6


@compiled(inner=True, inline=False)
def run_stage(
    kernel: PairKernel,
    scratch: Scratch,
    extra: float,
    levels: tuple[float, float],
    are_apart: bool,
    violation: float,
    aim: float,
    steps_a_line: float,
    budget: float,
) -> tuple[float, float]:
    """From this `violation` towards `aim`, with margins that are wider by `extra`.

    `levels` has each side's intercept. If the sides `are_apart`, each keeps its own Σβ.
    Returns the work of its steps, and the lowest curvature that they met.
    """
    whole, near, members, wanted = scratch.whole, scratch.near, scratch.members, scratch.wanted[0]
    size, middle = scratch.counts[SIZE], scratch.counts[MIDDLE]
    near_split, n_near = _list_near(scratch, extra, levels, are_apart, violation)
    shrinks = 2 * n_near <= size and n_near**2 <= near.lines.size
    rows, split, length = whole, middle if are_apart else size, size
    if shrinks:
        rows, split, length = near, near_split, n_near
        _copy_near(scratch, n_near)
    for k in range(length):
        set_waiting(rows, k, whole.line_at[members[k] if shrinks else k] == NO_ROW)

    price = _PRICE_OF_A_STEP + _PRICE_OF_A_BYTE * length * rows.lines.itemsize
    made_before = scratch.counts[N_MADE]
    n_steps, n_copied, lowest, needed, goal, taken = 0, 0, 0.0, NO_ROW, 0.0, 1
    while True:
        n_made = scratch.counts[N_MADE]
        left = budget - (n_made - made_before) * size * kernel.price_of_a_value
        most = int(min(steps_a_line * (16 + n_made), 1 + left / price)) - n_steps
        if needed == NO_ROW:
            if most <= 0:
                break
            slope, n_new = 0.0, 0
            for group in range(2):
                first, last = (split, length) if group else (0, split)
                if first == last:
                    continue
                count, own = choose_newcomers(rows, first, last, 2 * aim, wanted, scratch.leaders)
                for k in range(count):
                    set_waiting(rows, wanted[k], False)
                    wanted[k] = members[wanted[k]] if shrinks else wanted[k]
                if count:
                    make_lines(kernel, scratch, count)
                slope, n_new = max(slope, own), n_new + count
            if not slope > 2 * aim or not (taken or n_new):
                break
            goal, taken = max(2 * aim, _BETWEEN_NEWCOMERS * slope), 0
        else:  # A near row's line is taken from its whole one.
            wanted[0] = place = members[needed]
            if whole.line_at[place] == NO_ROW:
                make_lines(kernel, scratch, np.int64(1))
            near.line_at[needed], n_copied = n_copied * length, n_copied + 1
            source, target = whole.lines[whole.line_at[place] :], near.lines[near.line_at[needed] :]
            for k in range(length):
                target[k] = source[np.uint64(members[k])]
        needed, more, curvature = take_steps(rows, split, length, goal, most)
        n_steps, taken, lowest = n_steps + more, taken + more, min(lowest, curvature)
    for k in range(n_near if shrinks else 0):
        if near.lower[k] < near.upper[k]:
            whole.beta[members[k]] = near.beta[k]
    return n_steps * price, lowest


@compiled(inner=True)
def _list_near(
    scratch: Scratch, extra: float, levels: tuple[float, float], are_apart: bool, violation: float
) -> tuple[int, int]:
    """Round the residuals for the steps, and list the rows that could take part in one now.

    Each group is padded by repeating a row. Returns where the first ends, and where the last does.
    """
    whole, members, middle, split, count = (
        scratch.whole,
        scratch.members,
        scratch.counts[MIDDLE],
        0,
        0,
    )
    for side in range(2):
        shift = (-extra if side else extra) - levels[side]
        for k in range(side * middle, scratch.counts[MIDDLE + side]):
            residual = scratch.residuals[k] + shift
            rise = residual if whole.beta[k] < whole.upper[k] else -FAR
            fall = -residual if whole.beta[k] > whole.lower[k] else -FAR
            whole.residuals[k], members[count] = residual, k
            count += max(rise, fall) > -1.001 * violation
        while (side or are_apart) and count % width(whole.lines):
            members[count], count = members[count - 1], count + 1
        split = split if side and are_apart else count
    return split, count


@compiled(inner=True)
def _copy_near(scratch: Scratch, count: int) -> None:
    whole, near, members = scratch.whole, scratch.near, scratch.members
    for k in range(count):
        place = members[k]
        near.lower[k], near.upper[k] = whole.lower[place], whole.upper[place]
        if k and place == members[k - 1]:
            near.lower[k] = near.upper[k] = whole.beta[place]
        near.residuals[k], near.diagonal[k] = whole.residuals[place], whole.diagonal[place]
        near.beta[k], near.line_at[k] = whole.beta[place], NO_ROW
