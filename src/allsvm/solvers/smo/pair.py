"""One pair from start to certificate, in stages of steps.

After each stage its changes reach every row's residual in float64, so no rounding gathers, and the
pair is audited.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.solvers.smo.lines import PairKernel, apply_changes
from allsvm.solvers.smo.proof import Rounding, prove
from allsvm.solvers.smo.scratch import MIDDLE, N_MADE, SIZE, Scratch, lay_out
from allsvm.solvers.smo.stage import run_stage
from allsvm.solvers.smo.steps import NO_ROW

# How a pair stands: not begun, certified, in need of float64, or left to the general solver.
WAITING, SOLVED, TOO_COARSE, UNFINISHED = range(4)
# A stage takes up to so many steps for each line, at first and at last. A shorter one shrinks
# sooner, and each ends with a pass over the lines that it used.
_FIRST_STEPS_A_LINE, _LAST_STEPS_A_LINE = 3.0, 50.0


class Pairs(NamedTuple):
    """The programs, and how far they have come. `alpha` is also where they start from.

    A row of class y has its multiplier against rival m at `alpha[m - (m > y), row]`.
    """

    classes: ndarray  # (pairs, 2)
    costs: ndarray  # (rows,)
    alpha: ndarray  # (classes − 1, rows)
    outputs: ndarray  # (rows,), the last pair's with its intercept, or empty
    status: ndarray  # (pairs,), like all that follow
    rounds: ndarray  # The attempts that took any step.
    intercept: ndarray
    norm: ndarray
    primal: ndarray
    dual: ndarray  # NaN where it has met negative curvature.
    violation: ndarray


class Limits(NamedTuple):
    tol: float
    widest_gap: float
    price_of_a_value: float  # In multiply-adds, like all work.
    work_a_pair: float


@compiled
def solve_pairs(
    kernel: PairKernel,
    rounding: Rounding,
    pairs: Pairs,
    numbers: ndarray,
    limits: Limits,
    budget: float,
    scratch: Scratch,
) -> tuple[int, float]:
    """Solve these pairs in turn, until `budget` is spent. Returns how many, and the work done."""
    spent = 0.0
    for count in range(numbers.size):
        if spent > budget:
            return count, spent
        first, second = pairs.classes[numbers[count], 0], pairs.classes[numbers[count], 1]
        lay_out(kernel.starts, kernel.diagonal, first, second, scratch)
        _take_start(pairs, first, second, scratch)
        spent += _solve(kernel, rounding, pairs, numbers[count], limits, scratch)
        for k in range(scratch.counts[SIZE]):
            row = scratch.rows[k]
            if row != NO_ROW:
                rival = second - 1 if k < scratch.counts[MIDDLE] else first
                pairs.alpha[rival, row] = abs(scratch.whole.beta[k])
                if pairs.outputs.size:
                    output = scratch.targets[k] - scratch.residuals[k]
                    pairs.outputs[row] = output + pairs.intercept[numbers[count]]
    return numbers.size, spent


@compiled(inner=True)
def _take_start(pairs: Pairs, first: int, second: int, scratch: Scratch) -> None:
    """Within the bounds, and with the heavier class's multipliers lowered until Σβ = 0."""
    whole, middle, of_first, of_second = scratch.whole, scratch.counts[MIDDLE], 0.0, 0.0
    for k in range(scratch.counts[SIZE]):
        row, cost, alpha = scratch.rows[k], 0.0, 0.0
        if row != NO_ROW:
            cost = pairs.costs[row]
            alpha = min(pairs.alpha[second - 1 if k < middle else first, row], cost)
        if k < middle:
            whole.lower[k], whole.beta[k], whole.upper[k] = 0.0, alpha, cost
            of_first += alpha
        else:
            whole.lower[k], whole.beta[k], whole.upper[k] = -cost, -alpha, 0.0
            of_second += alpha
        scratch.applied[k], scratch.squares[k], scratch.residuals[k] = 0, 0, scratch.targets[k]
    if abs(of_first - of_second) > 1e-13 * of_first:
        factor = min(of_first, of_second) / max(of_first, of_second)
        for k in range(scratch.counts[SIZE]):
            whole.beta[k] *= factor if (k < middle) == (of_first > of_second) else 1.0


@compiled(inner=True)
def _solve(
    kernel: PairKernel,
    rounding: Rounding,
    pairs: Pairs,
    number: int,
    limits: Limits,
    scratch: Scratch,
) -> float:
    """Where the gap is too wide, margins grow by `extra`. solvers/fit.py says why."""
    tol, size, extra, room = limits.tol, scratch.counts[SIZE], 0.0, limits.tol
    lines_before, work, lowest_curvature = scratch.counts[N_MADE], 0.0, 0.0
    status, steps_a_line, is_stuck = WAITING, _FIRST_STEPS_A_LINE, False
    while status == WAITING:
        work += size * (200.0 + 2 * apply_changes(kernel, scratch))
        intercept, violation, n_free = _best_intercept(scratch, extra)
        proof = prove(scratch, rounding, intercept)
        of_lines = (scratch.counts[N_MADE] - lines_before) * size * limits.price_of_a_value
        allowed = min(limits.work_a_pair - of_lines, _price_of_newton(size, n_free)) - work
        aim = max(0.3 * room, min(0.8 * room, 0.95 * (room - proof.allowance)))
        if violation + proof.allowance <= room and proof.violation <= tol:
            if extra or proof.primal - proof.dual <= limits.widest_gap * tol * proof.primal:
                status = SOLVED
            else:
                room = extra = min(tol / 2, 4 * max(proof.violation, 1e-9 * tol))
        elif proof.allowance > 0.65 * room and violation <= max(aim, proof.allowance / 30):
            status = TOO_COARSE
        elif is_stuck or not allowed > 0:
            status = UNFINISHED
        else:
            # In float32 it stops about where the true errors lie, far below their bound.
            aim = max(aim, proof.allowance / 40)
            spent, lowest = run_stage(
                kernel, scratch, extra, intercept, violation, aim, steps_a_line, allowed
            )
            work, lowest_curvature = work + spent, min(lowest_curvature, lowest)
            steps_a_line, is_stuck = min(3 * steps_a_line, _LAST_STEPS_A_LINE), not spent
    is_convex = proof.is_convex and lowest_curvature > -1e-3
    pairs.rounds[number] += steps_a_line > _FIRST_STEPS_A_LINE
    pairs.status[number], pairs.intercept[number] = status, intercept
    pairs.primal[number], pairs.dual[number] = proof.primal, proof.dual if is_convex else np.nan
    pairs.norm[number], pairs.violation[number] = proof.norm, proof.violation
    return work + of_lines


@compiled(inner=True)
def _price_of_newton(size: int, n_free: int) -> float:
    """About what the general solver takes to finish a pair on which steps crawl."""
    return 1e8 + 50.0 * size**2 + 4.0 * n_free**3


@compiled(inner=True)
def _best_intercept(scratch: Scratch, extra: float) -> tuple[float, float, int]:
    """It lies midway between the rows that would most like to rise and to fall.

    Also returns their violation, and the number of free rows.
    """
    whole, top, bottom, n_free = scratch.whole, -FAR, FAR, 0
    for k in range(scratch.counts[SIZE]):
        residual = scratch.residuals[k] + extra * scratch.targets[k]
        may_rise, may_fall = whole.beta[k] < whole.upper[k], whole.beta[k] > whole.lower[k]
        top = max(top, residual if may_rise else -FAR)
        bottom = min(bottom, residual if may_fall else FAR)
        n_free += may_rise & may_fall
    return (top + bottom) / 2, (top - bottom) / 2, n_free
