"""Which second-order method a block gets: the quickest first, the surest last."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray

from allsvm.problem.moves import NONE, Moves
from allsvm.solvers.intercept.penalty import trust_radius
from allsvm.solvers.newton.active_set import solve_by_active_set
from allsvm.solvers.newton.face import solve_face
from allsvm.solvers.newton.interior_point import solve_interior
from allsvm.solvers.newton.quadratic import MOST_MULTIPLIERS, RHO_FACTOR, Quadratic
from allsvm.solvers.subproblem import Subproblem

# After this many faces on one block, the interior point's dozens of factorisations are cheaper.
_FACES_TO_TRY = 12


def price_of_newton(sub: Subproblem, n_free: int) -> float:
    """What one attempt costs, in the multiply-adds of coordinate steps: a fit to timings."""
    n = min(n_free, 2 * MOST_MULTIPLIERS)
    return 0.25 * n**3 + 120 * n**2 + 18 * n * len(sub.alpha) + 500 * sub.alpha.size + 1.2e7


class NewtonMethods:
    """One fit's attempts. Once the active set has circled, only the other two are used."""

    def __init__(self, is_late: Callable[[], bool]) -> None:
        self._is_late = is_late
        self.has_circled = self.negative_curvature = False

    def try_active_set(self, sub: Subproblem, n_free: int, worst: float, goal: float) -> bool:
        """Returns whether it met `goal`. If not, the block is as it was."""
        if self.has_circled or n_free > MOST_MULTIPLIERS:
            return False
        self.has_circled = not solve_by_active_set(sub, worst, goal, self._is_late)
        return not self.has_circled

    def try_face(self, sub: Subproblem, n_free: int, worst: float, attempt: int) -> bool:
        """Settle the free multipliers. Returns whether it could."""
        if attempt > _FACES_TO_TRY or n_free > MOST_MULTIPLIERS:
            return False
        chosen = np.flatnonzero(sub.problem.free_mask(sub.alpha))
        return _improve(sub, chosen, sub.gradients(), partial(solve_face, self._is_late), worst)

    def interior_point(self, sub: Subproblem, n_free: int, worst: float, target: float) -> None:
        """Solve for the free multipliers, and some of those that violate most."""
        gradient, problem = sub.gradients(), sub.problem
        priority = problem.violations(sub.alpha, gradient) + 1e-12 * (sub.alpha > 0)
        priority += 1e6 * problem.free_mask(sub.alpha)
        count = min(max(200, int(1.3 * n_free)), MOST_MULTIPLIERS)
        chosen = np.sort(np.argsort(-priority.ravel(), kind="stable")[:count])
        chosen = chosen[problem.upper_bounds().flat[chosen] > 0]
        method = partial(solve_interior, target=target, is_late=self._is_late)
        self.negative_curvature |= not _improve(sub, chosen, gradient, method, worst)
        if self.negative_curvature and sub.penalty.violation() > target:
            sub.penalty.raise_for_negative_curvature(float(np.abs(sub.gram).max()))


def _improve(
    sub: Subproblem,
    chosen: ndarray,
    gradient: ndarray,
    method: Callable[[Quadratic], ndarray | None],
    worst: float,
) -> bool:
    """`chosen` are flat places in `sub.alpha`. Returns False if their program is not convex."""
    program, rho = sub.problem.program, RHO_FACTOR * sub.penalty.rho
    of_centring = np.zeros_like(sub.intercept)
    if len(chosen):
        rows, columns = np.divmod(chosen, sub.alpha.shape[1])
        moves = Moves(rows, columns, np.full(len(chosen), NONE))
        quadratic = Quadratic.of(sub, moves, gradient, rho)
        if (new := method(quadratic)) is None:
            return False
        if quadratic.gain(new) > 0:
            moved, places = np.unique(rows, return_inverse=True)
            alpha = sub.alpha[moved]
            alpha[places, columns] = new
            of_centring = program.canonical(sub.to_centre[moved] @ sub.move(moved, alpha))
    # Multipliers left out here may come free once the intercept has moved a little.
    shift = rho * program.canonical(sub.penalty.imbalance) + of_centring
    share = min(1.0, trust_radius(worst, sub.penalty.unit) / (np.abs(shift).max() + 1e-300))
    sub.intercept[:] += share * shift - of_centring
    return True
