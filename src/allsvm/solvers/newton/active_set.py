"""The primal-dual active-set method, for a block on which coordinate steps crawl.

Each step solves for the free multipliers as if they had no bounds. Those that end past a bound are
then held at it, and those that violate are freed, hundreds at a time. A damping ½σ‖step‖², which
falls as the set settles, mostly keeps that from circling.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from allsvm.problem.moves import NONE, Moves, partners_of
from allsvm.runtime.linalg import factorise, solve_factorised
from allsvm.solvers.newton.quadratic import MOST_MULTIPLIERS, RHO_FACTOR, newton_system
from allsvm.solvers.subproblem import Subproblem

# It gives up after this many steps, or a few in a row that change the set no less than before.
_MOST_STEPS, _PATIENCE = 30, 3
# σ × the largest multiplier falls to this share in each step, but not below this share of the
# violation. Less damping settles sooner, and circles more often.
_DAMPING = 0.3
# A step frees at most this many and a quarter of the set. More would mostly be held again.
_FEWEST_TO_FREE = 100


def solve_by_active_set(
    sub: Subproblem, worst: float, goal: float, is_late: Callable[[], bool]
) -> bool:
    """Returns whether no violation is over `goal`. If one is, the block is left as it was."""
    arrays = sub.alpha, sub.scores, sub.intercept, sub.penalty.imbalance
    copies = [array.copy() for array in arrays]
    if _settle(sub, worst, goal, is_late):
        return True
    for array, copy in zip(arrays, copies, strict=True):
        array[:] = copy
    return False


def _settle(sub: Subproblem, worst: float, goal: float, is_late: Callable[[], bool]) -> bool:
    rho = max(RHO_FACTOR * sub.penalty.rho, sub.penalty.mean_kernel)
    damping, fewest_changes, patience = min(worst, sub.penalty.unit), np.inf, _PATIENCE
    is_freed, is_released = np.zeros(sub.alpha.shape, bool), np.zeros(len(sub.alpha), bool)
    for _ in range(_MOST_STEPS):
        partners = np.where(is_released, NONE, partners_of(sub.problem, sub.alpha))
        moves = _moves(sub, is_freed, partners)
        if len(moves.rows) > MOST_MULTIPLIERS or is_late():
            return False
        if not _step(sub, moves, rho, damping / max(float(sub.alpha.max()), 1e-300)):
            return False

        gradient, full = sub.gradients(), np.flatnonzero(partners != NONE)
        violations = sub.problem.violations(sub.alpha, gradient)
        worst = max(0.0, float(violations.max()))
        violations[moves.rows, moves.columns] = violations[full, partners[full]] = 0
        is_freed = _worst_few(violations, goal / 2, _FEWEST_TO_FREE + len(moves.rows) // 4)
        is_released[:] = False  # A full row whose partner would rather fall is let off its bound.
        is_released[full] = gradient[full, partners[full]] < -goal / 2
        n_held = _hold_within_bounds(sub, np.unique(moves.rows))
        if not n_held and max(worst, sub.penalty.violation()) <= goal:
            return True

        changes = n_held + int(np.count_nonzero(is_freed) + np.count_nonzero(is_released))
        if changes < max(fewest_changes, 10):
            damping, patience = damping * _DAMPING, _PATIENCE
        elif not (patience := patience - 1):
            return False
        damping = max(damping, min(_DAMPING * worst, 10 * sub.penalty.unit))
        fewest_changes = min(fewest_changes, changes)
    return False


def _moves(sub: Subproblem, is_freed: ndarray, partners: ndarray) -> Moves:
    problem, full = sub.problem, np.flatnonzero(partners != NONE)
    is_moved = sub.alpha > 0 if problem.constraints.is_max else problem.free_mask(sub.alpha)
    is_moved |= is_freed
    is_moved[full, partners[full]] = False
    rows, columns = np.divmod(np.flatnonzero(is_moved), is_moved.shape[1])
    return Moves(rows, columns, partners[rows])


def _worst_few(violations: ndarray, least: float, count: int) -> ndarray:
    over = violations[violations > least]
    return violations > (
        least if len(over) <= count else np.partition(over, -count - 1)[-count - 1]
    )


def _step(sub: Subproblem, moves: Moves, rho: float, damping: float) -> bool:
    """Returns False if the program is not convex."""
    if len(moves.rows):
        hessian, slope = newton_system(sub, moves, sub.gradients(), rho)
        hessian.flat[:: len(hessian) + 1] += damping
        if (
            not factorise(hessian)
            or not np.isfinite(steps := solve_factorised(hessian, slope)).all()
        ):
            return False
        sub.move(*moves.taken(sub.alpha, steps))
    sub.intercept[:] += rho * sub.problem.program.canonical(sub.penalty.imbalance)
    return True


def _hold_within_bounds(sub: Subproblem, rows: ndarray) -> int:
    """Returns how many of these rows had left them."""
    held = sub.problem.at(rows).clip(sub.alpha[rows])
    outside = np.flatnonzero((held != sub.alpha[rows]).any(axis=1))
    sub.move(rows[outside], held[outside])
    return len(outside)
