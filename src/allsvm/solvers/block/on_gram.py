"""A block solved on its Gram matrix: by coordinate steps, and Newton's where those crawl."""

import math
import time

import numpy as np

from allsvm.backends.base import Backend, Block
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.solvers.block.base import STAGE, BlockSolution, BlockSolver
from allsvm.solvers.coordinate.active import REACH, active_multipliers
from allsvm.solvers.coordinate.on_gram import ascend_on_gram
from allsvm.solvers.intercept.penalty import Penalty, trust_radius
from allsvm.solvers.newton.methods import NewtonMethods, price_of_newton
from allsvm.solvers.subproblem import Subproblem

# The share of the violation that is left in a block with only some of the free multipliers, as
# later blocks would undo finer work, and in one with all of them.
_ROUGHLY, _CLOSELY = 0.2, 0.04
# A rough solve also goes this much too far, as later blocks mostly push the same way.
_OVERSHOOT = 1.2
# Steps get this share of the price of Newton's method before it takes over, and less once it has.
_PATIENCE, _PATIENCE_ONCE_CRAWLING = 0.8, 0.2
# Beyond this violation a block's rows all pull one way. With the usual ρ they would run up a Σβ
# that harms other rows more than the block helps, so ρ is this many times the kernel's diagonal.
_FAR_OFF, _FAR_RHO = 4.0, 2.0


class GramBlockSolver(BlockSolver):
    def __init__(self, backend: Backend, penalty: Penalty, deadline: float) -> None:
        self.backend, self.penalty, self.deadline = backend, penalty, deadline
        self._newton = NewtonMethods(deadline)
        self._steps_crawl = self._has_negative_diagonal = False
        self._spent = 0.0  # On steps, since a block was last solved or given to Newton's method.
        self._mean_diagonal = 0.0  # The largest of any block's centred kernel.
        self._violations = np.empty(0)  # Of the block's rows, after the last steps.

    @property
    def negative_curvature(self) -> bool:
        return self._has_negative_diagonal or self._newton.negative_curvature

    def solve(self, block: Block, target: float, has_all_free: bool) -> BlockSolution:
        sub = Subproblem.of(self.penalty, block, self.backend.gram(block.rows))
        self._learn_scale(sub)
        self._violations = np.zeros(len(block.rows))
        worst = max(block.violation, self.penalty.violation())
        is_whole = len(block.rows) == len(self.penalty.problem.labels)
        if worst > _FAR_OFF and self.penalty.rho and not is_whole:
            is_near_enough = self._approach(sub, worst)
            if is_near_enough:
                return BlockSolution(sub.alpha, self._violations)
        if is_whole or has_all_free or self._steps_crawl:
            goal = max(0.0 if is_whole else _CLOSELY * worst, 0.9 * target)
            self._solve_closely(sub, worst, goal, target, is_whole)
        else:
            self._solve_roughly(sub, worst, max(_ROUGHLY * worst, target / 2))
        return BlockSolution(sub.alpha, self._violations)

    def _learn_scale(self, sub: Subproblem) -> None:
        diagonal = sub.gram.diagonal()
        if diagonal.min() < 0:
            rounding = 1e-4 * np.abs(sub.gram.matrix.diagonal()).max()
            self._has_negative_diagonal |= bool(diagonal.min() < -rounding)
        self.penalty.choose_rho(diagonal)
        self.penalty.mean_kernel = sub.gram.own
        self._mean_diagonal = max(
            self._mean_diagonal, float(np.abs(diagonal).sum()) / len(diagonal)
        )

    def _approach(self, sub: Subproblem, worst: float) -> bool:
        """Solve a far block roughly, with a large ρ. Returns False if steps crawl there."""
        usual, goal = self.penalty.rho, _ROUGHLY * worst
        self.penalty.rho = max(usual, _FAR_RHO * self._mean_diagonal)
        left, _ = self._take_steps(sub, worst, goal, WORK_BETWEEN_CHECKS / 10)
        self.penalty.rho = usual
        return not left > goal

    def _solve_roughly(self, sub: Subproblem, worst: float, goal: float) -> None:
        price = price_of_newton(sub, max(_count_free(sub), len(sub.alpha)))
        budget = min(_PATIENCE * price, WORK_BETWEEN_CHECKS)
        # Far from the optimum, later blocks are more likely to undo a step than to extend it.
        left, _ = self._take_steps(sub, worst, goal, budget, 1 / _OVERSHOOT if worst < 1 else 1.0)
        self._steps_crawl = left > goal

    def _solve_closely(
        self, sub: Subproblem, worst: float, goal: float, target: float, is_whole: bool
    ) -> None:
        """Stages of steps, with Newton's method whenever they have cost as much as it would.

        It ends at `goal`, or leaves the rest to the next round: after the interior point, or when
        it has run for long. `is_whole` says that the block has all the problem's rows.
        """
        attempts, allowed = 0, WORK_BETWEEN_CHECKS
        while True:
            n_free = _count_free(sub)
            share = _PATIENCE_ONCE_CRAWLING if self._steps_crawl else _PATIENCE
            patience = share * price_of_newton(sub, n_free) - self._spent
            if patience <= 0:
                self._steps_crawl, self._spent, attempts = True, 0.0, attempts + 1
                if attempts == 1 and self._newton.try_active_set(sub, n_free, worst, goal):
                    worst = goal
                elif time.monotonic() > self.deadline:
                    return
                elif not self._newton.try_face(sub, n_free, worst, attempts):
                    self._newton.interior_point(sub, n_free, worst, target)
                    return
                continue

            stage, before = (
                goal if STAGE * worst < 3 * goal else STAGE * worst,
                sub.intercept.copy(),
            )
            left, spent = self._take_steps(sub, worst, stage, min(patience, allowed))
            self._spent, allowed = self._spent + spent, allowed - spent
            # Inactive multipliers may be in the way of an intercept that has moved far. If the
            # block has all the rows, looking again here is quicker than another round.
            went_far = np.abs(sub.intercept - before).max() > REACH * worst
            if left <= goal and not (is_whole and (went_far or self.penalty.violation() > goal)):
                self._spent, self._steps_crawl = 0.0, attempts > 0
                return
            if not math.isfinite(left) or allowed <= 0 or time.monotonic() > self.deadline:
                return
            if max(left, stage) > goal:  # Or the stage is repeated, on as many multipliers.
                worst = max(left, stage)

    def _take_steps(
        self, sub: Subproblem, worst: float, goal: float, budget: float, curvature: float = 1.0
    ) -> tuple[float, float]:
        """Returns the violation that is left, and the multiply-adds spent."""
        active = active_multipliers(sub.problem, sub.alpha, sub.gradients(), worst)
        travel = 2 * trust_radius(worst)
        left, spent = ascend_on_gram(sub, active, goal, travel, budget, self.deadline, curvature)
        self._violations = active.violations
        return left, spent + price_of_newton(sub, 0) / 25  # The calls from Python have a price too.


def _count_free(sub: Subproblem) -> int:
    return int(np.count_nonzero(sub.problem.free_mask(sub.alpha)))
