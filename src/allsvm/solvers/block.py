"""A block solved on its Gram matrix: by coordinate steps, and Newton's where those crawl."""

import math
from collections.abc import Callable

import numpy as np

from allsvm.backends.base import Backend, Block
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.lanes import aligned
from allsvm.solvers.coordinate.stages import Pace, Task, ascend
from allsvm.solvers.intercept.penalty import Penalty
from allsvm.solvers.newton.methods import NewtonMethods, price_of_newton
from allsvm.solvers.subproblem import Subproblem

# The share of the violation that is left in a block with only some of the free multipliers, as
# later blocks would undo finer work, and in one with all of them. Acceleration undoes still more.
_ROUGHLY, _CLOSELY, _WHEN_ACCELERATED = 0.2, 0.04, 0.35
# A rough solve also goes this much too far, as later blocks mostly push the same way.
_OVERSHOOT = 1.2
# Steps get this share of the price of Newton's method before it takes over, and less once it has.
_PATIENCE, _PATIENCE_ONCE_CRAWLING = 3.0, 0.2
# ρ is tripled at most so often, as steps become shorter.
_MOST_DAMPINGS = 3
# Less work than this is mostly the setting up of a stage.
_LEAST_WORK = 1e7


class GramBlockSolver:
    def __init__(self, backend: Backend, penalty: Penalty, is_late: Callable[[], bool]) -> None:
        self.backend, self.penalty, self._is_late = backend, penalty, is_late
        self._newton = NewtonMethods(is_late)
        self._steps_crawl = self._has_negative_diagonal = False
        self._spent = 0.0  # On steps, since a block was last solved or given to Newton's method.
        self._pace, self._to_centre = Pace(0.0, 0.0, 0.0, 0), np.empty(0)
        self._overshoot, self._n_dampings = _OVERSHOOT, 0
        self._lines = np.empty(0)  # Kept, as fresh pages cost more than gathering into them.

    @property
    def negative_curvature(self) -> bool:
        return self._has_negative_diagonal or self._newton.negative_curvature

    def solve(
        self, block: Block, target: float, has_all_free: bool, share: float | None = None
    ) -> Subproblem:
        """It moves the state's intercept, and keeps Σβ current in the `Penalty`.

        `target` is the whole fit's. `has_all_free`: no free multiplier is outside the block.
        Otherwise an `Acceleration` may give the `share` of the kernel that steps are to see.
        """
        if not len(block.rows) == len(self._to_centre) == len(self.penalty.problem.labels):
            self._to_centre, self._pace = np.zeros(len(block.rows)), self._pace._replace(own=0.0)
        sub = Subproblem.of(self.penalty, block, self.backend.gram(block.rows), self._to_centre)
        roughly, overshoot = _ROUGHLY, self._overshoot
        if share is not None:
            roughly, overshoot = _WHEN_ACCELERATED, 1.0
            np.multiply(sub.gram, share, out=sub.gram)
        if self._lines.dtype != sub.gram.dtype or len(self._lines) < sub.gram.size:
            [self._lines] = aligned(sub.gram.dtype, sub.gram.size)
        if sub.is_whole or has_all_free or self._steps_crawl:
            self._solve_closely(sub, target, sub.is_whole or has_all_free)
        else:
            budget = min(_PATIENCE * price_of_newton(sub, len(sub.alpha)), WORK_BETWEEN_CHECKS)
            left, goal, _ = self._take_steps(sub, roughly, target / 2, budget, overshoot, 0.0)
            self._steps_crawl = left > goal
        self._look_at_diagonal(sub)
        return sub

    def damp(self) -> None:
        """For blocks that throw Σβ back and forth: first no overshoot, then a larger ρ."""
        if 0 < self._n_dampings <= _MOST_DAMPINGS:
            self.penalty.least_rho = 3 * self.penalty.rho
        self._overshoot, self._n_dampings = 1.0, self._n_dampings + 1

    def _look_at_diagonal(self, sub: Subproblem) -> None:
        diagonal = sub.gram.diagonal()
        if (least := (diagonal - 2 * sub.to_centre).min() + self.penalty.mean_kernel) < 0:
            self._has_negative_diagonal |= bool(least < -1e-4 * np.abs(diagonal).max())

    def _solve_closely(self, sub: Subproblem, target: float, has_all_free: bool) -> None:
        """Steps, with Newton's method whenever they have cost as much as it would.

        It ends at `goal`, or leaves the rest to the next round: after the interior point, or when
        it has run for long.
        """
        attempts, allowed, goal = 0, WORK_BETWEEN_CHECKS, 0.8 * target
        share, closes_at = 0.0 if sub.is_whole else _CLOSELY, goal * has_all_free
        patience = self._patience(sub, _count_free(sub) or len(sub.alpha))
        while True:
            budget = min(max(patience, _LEAST_WORK), allowed)
            worst, goal, spent = self._take_steps(sub, share, goal, budget, 1.0, closes_at)
            self._spent, allowed, share = self._spent + spent, allowed - spent, 0.0
            if worst <= goal:
                self._spent, self._steps_crawl = 0.0, attempts > 0
                return
            if not math.isfinite(worst) or self._is_late():
                return
            n_free = _count_free(sub)
            if self._patience(sub, n_free) <= 0:
                self._steps_crawl, self._spent, attempts = True, 0.0, attempts + 1
                if attempts == 1 and self._newton.try_active_set(sub, n_free, worst, goal):
                    pass
                elif self._is_late():
                    return
                elif not self._newton.try_face(sub, n_free, worst, attempts):
                    self._newton.interior_point(sub, n_free, worst, target)
                    return
            elif allowed <= 0:
                return
            patience = self._patience(sub, n_free)

    def _patience(self, sub: Subproblem, n_free: int) -> float:
        share = _PATIENCE_ONCE_CRAWLING if self._steps_crawl else _PATIENCE
        return share * price_of_newton(sub, n_free) - self._spent

    def _take_steps(self, sub: Subproblem, *aims: float) -> tuple[float, float, float]:
        """`aims` are the first fields of `Task`. Returns the violation, the goal and the work."""
        penalty, problem = self.penalty, sub.problem
        share, goal, budget, overshoot, closes_at = map(float, aims)
        task = Task(
            share,
            goal,
            budget,
            overshoot,
            closes_at,
            self._spent,
            sub.is_whole,
            bool(problem.fit_intercept),
            penalty.unit,
            penalty.mean_cost,
            penalty.floor,
            max(problem.program.sensitivity, 2.0),
        )
        pace = self._pace._replace(rho=penalty.rho)
        left, goal, spent, fields = ascend(
            problem.constraints, sub.arrays(), task, pace, self._lines
        )
        self._pace = Pace._make(fields)
        penalty.rho, penalty.mean_kernel = self._pace.rho, self._pace.own
        return left, goal, spent


def _count_free(sub: Subproblem) -> int:
    return int(np.count_nonzero(sub.problem.free_mask(sub.alpha)))
