"""What to do with a block on which coordinate steps crawl: three methods, the quickest first."""

import numpy as np

from allsvm.solvers.block.penalty import FIRM, trusted
from allsvm.solvers.block.task import Task
from allsvm.solvers.newton.active_set import MOST_FREE, solve_by_active_set
from allsvm.solvers.newton.face import solve_face
from allsvm.solvers.newton.interior_point import solve_interior
from allsvm.solvers.newton.quadratic import most_urgent, quadratic_of

_FACES_TO_TRY, _FEWEST_FOR_INTERIOR = 12, 200


def price_of(task: Task, n_free: int) -> float:
    """About what one attempt costs, in the multiply-adds of coordinate steps."""
    n = min(n_free, 2 * MOST_FREE)
    return 0.25 * n**3 + 120 * n**2 + 18 * n * len(task.gram) + 1.2e7 + 500 * task.alpha.size


class SecondOrder:
    """One fit's attempts. Once the active set has circled, only the safe methods are used."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.has_circled = self.negative_curvature = False
        self._stiffness = FIRM

    def solve(self, task: Task, n_free: int, worst: float, goal: float) -> bool:
        """Returns whether the active set met `goal`. If not, the task is as it was."""
        if self.has_circled or n_free > MOST_FREE:
            return False
        self.has_circled = not solve_by_active_set(task, worst, goal, self.deadline)
        return not self.has_circled

    def improve(self, task: Task, n_free: int, tries: int, worst: float, target: float) -> bool:
        """Newton's step on the free multipliers. Returns False if it took the interior point."""
        if tries <= _FACES_TO_TRY and n_free <= MOST_FREE and self._step(task, None, worst, target):
            return True
        count = min(max(_FEWEST_FOR_INTERIOR, int(1.3 * n_free)), MOST_FREE)
        self.negative_curvature |= not self._step(task, count, worst, target)
        if self.negative_curvature and task.penalty.drift() > target:
            task.penalty.outweigh(float(np.abs(task.gram).max()))
        return False

    def _step(self, task: Task, count: int | None, worst: float, target: float) -> bool:
        """On the free multipliers, or on `count` of all. Returns False if that is not convex."""
        penalty, program = task.penalty, task.problem.program
        data = (task.problem.labels, task.problem.bounds, task.alpha, task.gradient())
        chosen, offset = most_urgent(program, *data, count), np.zeros_like(task.intercept)
        rho, drift = self._stiffness * penalty.rho, penalty.drift()
        if len(chosen[0]):
            quadratic = quadratic_of(program, task.gram, *data, chosen, penalty.imbalance, rho)
            if count is None:
                new = solve_face(quadratic)
            else:
                new = solve_interior(quadratic, target, self.deadline)
            if new is None:
                return False
            if quadratic.gain(new) > 0:
                moved, places = np.unique(chosen[0], return_inverse=True)
                alpha = task.alpha[moved]
                alpha[places, chosen[1]] = new
                weights = task.move(moved, alpha)
                offset = program.canonical(task.pull[moved] @ weights)
        # Multipliers left out here may come free once the intercept has moved a little.
        shift = rho * program.canonical(penalty.imbalance) + offset
        share = min(1.0, trusted(worst) / (np.abs(shift).max() + 1e-300))
        task.intercept[:] += share * shift - offset
        # A small Σβ that no free multiplier can take up would leave the intercept creeping.
        creeps = max(drift / 2, target / 4) < penalty.drift() < 0.01 / self._stiffness
        self._stiffness = 5 * self._stiffness if creeps else FIRM
        return True
