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
from allsvm.solvers.smo.scratch import N_MADE, SIZE, Scratch
from allsvm.solvers.smo.steps import NO_ROW, set_waiting, take_steps

# Steps cut the largest slope to this share before more rows get their lines.
_BETWEEN_NEWCOMERS = 0.5
# In multiply-adds: what a step costs beside its passes, and each byte of a line in those.
_PRICE_OF_A_STEP, _PRICE_OF_A_BYTE = 800.0, 0.6


@compiled
def run_stage(
    kernel: PairKernel,
    scratch: Scratch,
    extra: float,
    intercept: float,
    violation: float,
    aim: float,
    steps_a_line: float,
    budget: float,
) -> tuple[float, float]:
    """From this `violation` towards `aim`, with margins that are wider by `extra`.

    Returns the work of its steps, and the lowest curvature that they met.
    """
    whole, near, members, wanted = scratch.whole, scratch.near, scratch.members, scratch.wanted[0]
    size, n_near = scratch.counts[SIZE], _list_near(scratch, extra, intercept, violation)
    shrinks = 2 * n_near <= size and (n_near + width(near.lines)) ** 2 <= near.lines.size
    rows, length = (near, _copy_near(scratch, n_near)) if shrinks else (whole, size)
    for k in range(length):
        set_waiting(rows, k, whole.line_at[members[k] if shrinks else k] == NO_ROW)

    price = _PRICE_OF_A_STEP + _PRICE_OF_A_BYTE * length * rows.lines.itemsize
    n_steps, n_copied, lowest, needed, goal, last_slope = 0, 0, 0.0, NO_ROW, 0.0, 0.0
    while True:
        most = int(min(steps_a_line * (16 + scratch.counts[N_MADE]), 1 + budget / price)) - n_steps
        if needed == NO_ROW:
            count, slope = choose_newcomers(rows, length, 2 * aim, wanted, scratch.leaders)
            if most <= 0 or not slope > 2 * aim or (slope == last_slope and not count):
                break
            for k in range(count):
                set_waiting(rows, wanted[k], False)
                wanted[k] = members[wanted[k]] if shrinks else wanted[k]
            if count:
                make_lines(kernel, scratch, count)
            goal, last_slope = max(2 * aim, _BETWEEN_NEWCOMERS * slope), slope
        else:  # A near row's line is taken from its whole one.
            wanted[0] = place = members[needed]
            if whole.line_at[place] == NO_ROW:
                make_lines(kernel, scratch, 1)
            near.line_at[needed], n_copied = n_copied * length, n_copied + 1
            source, target = whole.lines[whole.line_at[place] :], near.lines[near.line_at[needed] :]
            for k in range(length):
                target[k] = source[np.uint64(members[k])]
        needed, taken, curvature = take_steps(rows, length, goal, most)
        n_steps, lowest = n_steps + taken, min(lowest, curvature)
    for k in range(n_near if shrinks else 0):
        whole.beta[members[k]] = near.beta[k]
    return n_steps * price, lowest


@compiled(inner=True)
def _list_near(scratch: Scratch, extra: float, intercept: float, violation: float) -> int:
    """Round the residuals for the steps, and count the rows that could take part in one now."""
    whole, count = scratch.whole, 0
    for k in range(scratch.counts[SIZE]):
        residual = scratch.residuals[k] + extra * scratch.targets[k] - intercept
        rise = residual if whole.beta[k] < whole.upper[k] else -FAR
        fall = -residual if whole.beta[k] > whole.lower[k] else -FAR
        whole.residuals[k], scratch.members[count] = residual, k
        count += max(rise, fall) > -1.001 * violation
    return count


@compiled(inner=True)
def _copy_near(scratch: Scratch, count: int) -> int:
    """Returns their number with padding."""
    whole, near, members = scratch.whole, scratch.near, scratch.members
    length = count + -count % width(whole.lines)
    for k in range(length):
        members[k] = place = members[min(k, count - 1)]
        near.lower[k], near.upper[k] = whole.lower[place], whole.upper[place]
        if k >= count:
            near.lower[k] = near.upper[k] = whole.beta[place]
        near.residuals[k], near.diagonal[k] = whole.residuals[place], whole.diagonal[place]
        near.line_at[k] = NO_ROW
        near.beta[k] = whole.beta[place]
    return length
