"""One pair from start to certificate, in stages of steps.

After each stage its changes reach every row's residual in float64, and the pair is audited.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.solvers.smo.lines import PairKernel, apply_changes
from allsvm.solvers.smo.proof import Rounding, length_of_terms, prove
from allsvm.solvers.smo.scratch import MIDDLE, N_MADE, SIZE, Scratch, lay_out
from allsvm.solvers.smo.stage import run_stage
from allsvm.solvers.smo.steps import NO_ROW

# How a pair stands: not begun, certified, in need of float64, or left to the general solver.
WAITING, SOLVED, TOO_COARSE, UNFINISHED = range(4)
# A stage takes up to so many steps for each line, at first and at last. A shorter one shrinks
# sooner, and each ends with a pass over the lines that it used.
_FIRST_STEPS_A_LINE, _LAST_STEPS_A_LINE = 3.0, 50.0
# Residuals keep the rounding of all the terms that they have held, and the audit allows only for
# today's. So they are summed afresh once the terms have shrunk by this factor.
_MOST_SHRINKING = 4.0


class Pairs(NamedTuple):
    """The programs, and how far they have come. `alpha` is also where they start from.

    Where `masses` is 0, Σβ = 0. Otherwise it is Σ|β| of each side, which has its own intercept.
    """

    classes: ndarray  # (pairs, 2), by side
    lines: ndarray  # (pairs, 2), where each side is in `alpha`
    targets: ndarray  # (2, rows), by side
    costs: ndarray  # (rows,)
    prices: ndarray  # (pairs, 2), what multiplies the costs of each side
    alpha: ndarray  # (classes − 1 or sides, rows)
    outputs: ndarray  # (rows,), the last pair's without an intercept, or empty
    levels: ndarray  # (pairs, 2), each side's intercept
    status: ndarray  # (pairs,), like all that follow
    rounds: ndarray  # The attempts that took any step.
    masses: ndarray
    norm: ndarray
    primal: ndarray
    dual: ndarray  # NaN where it has met negative curvature.
    violation: ndarray
    finds_margin: bool  # Then `tol` is a share of half of what the second level exceeds the first.


class Limits(NamedTuple):
    tol: float
    widest_gap: float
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
        number = numbers[count]
        first, second = pairs.classes[number, 0], pairs.classes[number, 1]
        lay_out(kernel.starts, kernel.diagonal, first, second, scratch)
        _take_start(pairs, number, scratch)
        spent += _solve(kernel, rounding, pairs, number, limits, scratch)
        for k in range(scratch.counts[SIZE]):
            row, line = scratch.rows[k], pairs.lines[number, int(k >= scratch.counts[MIDDLE])]
            if row != NO_ROW:
                pairs.alpha[line, row] = abs(scratch.whole.beta[k])
                if pairs.outputs.size:
                    pairs.outputs[row] = scratch.targets[k] - scratch.residuals[k]
    return numbers.size, spent


@compiled(inner=True)
def _take_start(pairs: Pairs, number: int, scratch: Scratch) -> None:
    """Within the bounds, with the mass that is asked of each side, or else the lighter one's."""
    whole, counts, of_first, of_side = scratch.whole, scratch.counts, 0.0, 0.0
    for side in range(2):
        alpha, of_first, of_side = pairs.alpha[pairs.lines[number, side]], of_side, 0.0
        for k in range(side * counts[MIDDLE], counts[MIDDLE + side]):
            row, whole.upper[k], whole.beta[k], target = scratch.rows[k], 0.0, 0.0, 0.0
            if row != NO_ROW:
                whole.upper[k] = pairs.costs[row] * pairs.prices[number, side]
                whole.beta[k], target = min(alpha[row], whole.upper[k]), pairs.targets[side, row]
            whole.lower[k], scratch.targets[k] = 0.0, target
            of_side += whole.beta[k]
    mass = pairs.masses[number] if pairs.masses[number] else min(of_first, of_side)
    for side in range(2):
        own = slice(side * counts[MIDDLE], counts[MIDDLE + side])
        _set_mass(whole.beta[own], whole.upper[own], of_side if side else of_first, mass)
    for k in range(counts[MIDDLE], counts[SIZE]):
        whole.lower[k], whole.beta[k], whole.upper[k] = -whole.upper[k], -whole.beta[k], 0.0
    _clear_residuals(scratch)


@compiled(inner=True)
def _clear_residuals(scratch: Scratch) -> None:
    """To those of β = 0."""
    for k in range(scratch.counts[SIZE]):
        scratch.applied[k] = scratch.squares[k] = 0
        scratch.residuals[k] = scratch.targets[k]


@compiled(inner=True, inline=False)
def _set_mass(alpha: ndarray, costs: ndarray, total: float, mass: float) -> None:
    """Too much is scaled down. Too little is made up by as few rows as can, evenly spread."""
    missing, room, due = mass - total, -total, 0.0
    if missing < -1e-13 * mass:
        for k in range(alpha.size):
            alpha[k] *= mass / total
    elif missing > 1e-13 * mass:
        for cost in costs:
            room += cost
        for k in range(alpha.size):
            due += (costs[k] - alpha[k]) * (mass - total) / room
            if due >= costs[k] - alpha[k]:
                due, missing, alpha[k] = (
                    due - (costs[k] - alpha[k]),
                    missing - (costs[k] - alpha[k]),
                    costs[k],
                )
        for k in range(alpha.size):
            if missing > 1e-13 * mass:
                raised = (
                    costs[k]
                    if missing + 1e-13 * mass >= costs[k] - alpha[k]
                    else alpha[k] + missing
                )
                missing, alpha[k] = missing - (raised - alpha[k]), raised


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
    are_apart = pairs.masses[number] > 0 and scratch.counts[MIDDLE] < size
    masses = pairs.masses[number], pairs.masses[number] * are_apart
    longest = 0.0
    while status == WAITING:
        length = length_of_terms(scratch, rounding)
        if longest > _MOST_SHRINKING * length:
            _clear_residuals(scratch)
            longest = 0.0
        longest = max(longest, length)
        work += size * (200.0 + 2 * apply_changes(kernel, scratch))
        levels, violation, n_free = _best_levels(scratch, extra, are_apart)
        proof = prove(scratch, rounding, length, levels, masses)
        if pairs.finds_margin:
            tol = room = limits.tol * max(levels[1] - levels[0], 1e-300) / 2
        of_lines = (scratch.counts[N_MADE] - lines_before) * size * kernel.price_of_a_value
        allowed = min(limits.work_a_pair - of_lines, _price_of_newton(size, n_free)) - work
        aim = max(0.3 * room, min(0.8 * room, 0.95 * (room - proof.allowance)))
        if violation + proof.allowance <= room and proof.violation <= tol:
            if extra or not proof.primal - proof.dual > limits.widest_gap * tol * abs(proof.primal):
                status = SOLVED
            else:
                room = extra = min(tol / 2, 4 * max(proof.violation, 1e-9 * tol))
        elif proof.allowance > 0.65 * room and violation <= max(aim, proof.allowance / 30):
            status = TOO_COARSE
        elif is_stuck or not allowed > 0 or violation > FAR**0.5:
            status = UNFINISHED
        else:
            # In float32 it stops about where the true errors lie, far below their bound.
            aim = max(aim, proof.allowance / 40, violation / 300 * pairs.finds_margin)
            spent, lowest = run_stage(
                kernel, scratch, extra, levels, are_apart, violation, aim, steps_a_line, allowed
            )
            work, lowest_curvature = work + spent, min(lowest_curvature, lowest)
            steps_a_line, is_stuck = min(3 * steps_a_line, _LAST_STEPS_A_LINE), not spent
    is_convex = proof.is_convex and lowest_curvature > -1e-3
    pairs.rounds[number] += steps_a_line > _FIRST_STEPS_A_LINE
    pairs.status[number], pairs.levels[number, 0], pairs.levels[number, 1] = (
        status,
        levels[0],
        levels[1],
    )
    pairs.primal[number], pairs.dual[number] = proof.primal, proof.dual if is_convex else np.nan
    pairs.norm[number], pairs.violation[number] = proof.norm, proof.violation
    return work + of_lines


@compiled(inner=True)
def _price_of_newton(size: int, n_free: int) -> float:
    """About what the general solver takes to finish a pair on which steps crawl."""
    return 1e8 + 50.0 * size**2 + 4.0 * n_free**3


@compiled(inner=True)
def _best_levels(
    scratch: Scratch, extra: float, are_apart: bool
) -> tuple[tuple[float, float], float, int]:
    """A group's intercept lies midway between the rows that would most like to rise and to fall.

    Also returns the largest violation that is left, and the number of free rows.
    """
    whole, counts, n_free = scratch.whole, scratch.counts, 0
    top, bottom, first, level, violation = -FAR, FAR, 0.0, 0.0, -FAR
    for side in range(2):
        if are_apart:
            top, bottom, first = -FAR, FAR, level
        for k in range(side * counts[MIDDLE], counts[MIDDLE + side]):
            residual = scratch.residuals[k] + (-extra if side else extra)
            may_rise, may_fall = whole.beta[k] < whole.upper[k], whole.beta[k] > whole.lower[k]
            top = max(top, residual if may_rise else -FAR)
            bottom = min(bottom, residual if may_fall else FAR)
            n_free += may_rise & may_fall
        # Where all rows are at one bound, the optimal intercepts have only one end.
        level = bottom if top == -FAR else top if bottom == FAR else (top + bottom) / 2
        violation = max(violation if are_apart else -FAR, top - level, level - bottom)
    return (first if are_apart else level, level), violation, n_free
