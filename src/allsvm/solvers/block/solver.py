"""Solve one block of rows, with all others held still."""

import math
import time

import numpy as np

from allsvm.backends.base import Block
from allsvm.kernels.spaces import Features
from allsvm.problem.program import Problem
from allsvm.solvers.block.penalty import Penalty, trusted
from allsvm.solvers.block.task import Task
from allsvm.solvers.certificate import gradients
from allsvm.solvers.coordinate.gram_steps import ascend_on_gram
from allsvm.solvers.coordinate.linear_steps import ascend_on_features
from allsvm.solvers.coordinate.live import Live, count_free, live_multipliers
from allsvm.solvers.newton.second_order import SecondOrder, price_of

# A block that holds only some of the free multipliers is solved roughly, as later blocks undo fine
# work: to this share of the violation, in all but a share of its rows. Its steps also overshoot.
_ROUGHLY, _STRAGGLERS, _OVERSHOOT = 0.2, 0.25, 1.2
# One that holds them all is solved to this share.
_CLOSELY = 0.04
_FEW_FREE = 400
# Beyond this violation a block's rows all pull one way and lie far from the rest. Then a small ρ
# would let them run up a Σβ that does more harm, to other rows, than the block did good.
_FAR_OFF, _FAR_RHO = 4.0, 2.0
# A stage cuts the violation to this share, on multipliers within this share of it of moving.
_STAGE, _REACH = 0.1, 0.3
# Far more rows share the work of meeting Σβ = 0 in a block of the linear kernel.
_LINEAR_RHO = 0.2
# Multiply-adds in about a third of a second, after which Python regains control.
_LONGEST, _PRICE_OF_A_STAGE, _PRICE_OF_A_STEP = 2e9, 5e5, 2200
# Steps get about the time of a second-order method, and less once one has been needed.
_PATIENCE, _AFTER_STALL, _SHARE_BETWEEN_FORECASTS = 1.5, 0.2, 0.5
# A large block of all rows is narrowed, below this violation, to the rows this near to moving.
_NARROW_FROM_ROWS, _NARROW_BELOW, _NARROW_REACH = 1000, 0.5, 0.7
# Copying a line of the Gram matrix costs as much as this many steps on it.
_STEPS_TO_COPY = 7


class BlockSolver:
    """Coordinate ascent, and second-order methods where that crawls.

    It moves the state's intercept, and keeps Σβ current. `violations` and `is_free` describe the
    last block's rows when it was done.
    """

    def __init__(self, penalty: Penalty, deadline: float) -> None:
        self.penalty, self.deadline = penalty, deadline
        self.problem, self.state = penalty.problem, penalty.state
        self.violations, self.is_free = np.empty(0), np.empty(0, bool)
        self._second_order = SecondOrder(deadline)
        self._crawls = self._has_negative_spread = False
        self._spent = self._spread = 0.0
        self._free = count_free(self.problem, self.state.alpha)
        self._n_free = int(self._free.sum())

    @property
    def negative_curvature(self) -> bool:
        return self._has_negative_spread or self._second_order.negative_curvature

    def has_few_free(self) -> bool:
        """Whether one block can keep all free multipliers, with room to spare."""
        return self._n_free < _FEW_FREE

    def on_gram(self, block: Block, gram: np.ndarray, target: float, covers: bool) -> np.ndarray:
        """The block's new multipliers, from its Gram matrix. `target` is the whole fit's.

        `covers` says that the block has every row that violates or nearly does.
        """
        task = Task.of(self.penalty, block.rows, block.scores, gram)
        self._learn_scale(task)
        self.violations = np.zeros(len(gram))
        worst = max(block.violation, self.penalty.drift())
        whole = len(block.rows) == len(self.problem.labels)
        cautious = worst > _FAR_OFF and self.penalty.rho > 0 and not whole
        if not (cautious and self._approach(task, worst)):
            rough = not (covers or whole or self._crawls or self.has_few_free())
            goal = (_ROUGHLY if rough else 0.0 if whole else _CLOSELY) * worst
            goal = max(goal, (0.5 if rough else 0.9) * target)
            if rough:
                self._roughly(task, worst, goal, int(self._free[block.rows].sum()))
            else:
                self._closely(task, worst, goal, target, whole)
        self._count_free(block.rows, task.problem, task.alpha)
        return task.alpha

    def _learn_scale(self, task: Task) -> None:
        spread = task.spread
        if spread.min() < 0:
            largest = np.abs(task.gram.diagonal()).max()
            self._has_negative_spread |= bool(spread.min() < -1e-4 * largest)
        self.penalty.begin(spread)
        self.penalty.mean_kernel = task.centre
        self._spread = max(self._spread, float(np.abs(spread).sum()) / len(spread))

    def _count_free(self, rows: np.ndarray, problem: Problem, alpha: np.ndarray) -> None:
        counts = count_free(problem, alpha)
        self._n_free += int((counts - self._free[rows]).sum())
        self._free[rows], self.is_free = counts, counts > 0

    def _approach(self, task: Task, worst: float) -> bool:
        """Solve a far block roughly, with a large ρ. Returns False if steps crawl there."""
        usual = self.penalty.rho
        self.penalty.rho = max(usual, _FAR_RHO * self._spread)
        live, goal = self._live(task, _REACH * worst), _ROUGHLY * worst
        left, _ = self._ascend(task, live, worst, goal, _LONGEST / 10, _STRAGGLERS)
        self.penalty.rho = usual
        return not left > goal

    def _roughly(self, task: Task, worst: float, goal: float, n_free: int) -> None:
        # Far from the optimum, later blocks are more likely to undo a step than to extend it.
        overshoot = _OVERSHOOT if worst < 1 else 1.0
        budget = min(_PATIENCE * price_of(task, max(n_free, len(task.gram))), _LONGEST)
        live = self._live(task, _REACH * worst)
        left, _ = self._ascend(task, live, worst, goal, budget, _STRAGGLERS, overshoot)
        self._crawls = left > goal

    def _closely(self, task: Task, worst: float, goal: float, target: float, whole: bool) -> None:
        """Stages of steps, until a second-order method is cheaper or a smaller block will do."""
        second_order, tries, allowed = self._second_order, 0, _LONGEST
        while True:
            live = self._live(task, _REACH * worst)
            n_free, n_steps = _forecast(task, live, worst / goal)
            price = price_of(task, n_free)
            patience = (_AFTER_STALL if self._crawls else _PATIENCE) * price - self._spent
            # A step passes over two outputs of the rows that narrowing would leave.
            will_crawl = n_steps * (2 * min(len(task.gram), 2 * n_free) + _PRICE_OF_A_STEP) > price
            is_due = patience <= 0 or (will_crawl and worst <= _FAR_OFF)
            if is_due and not tries and second_order.solve(task, n_free, worst, goal):
                self._crawls, self._spent, tries, worst = True, 0.0, 1, goal
                continue
            if time.monotonic() > self.deadline and (tries or patience <= 0):
                return
            if patience <= 0:
                self._crawls, self._spent, tries = True, 0.0, tries + 1
                if second_order.improve(task, n_free, tries, worst, target):
                    continue
                return
            if whole and (rows := self._narrowed(task, live, worst, n_steps)) is not None:
                near = task.at(rows)
                self._closely(near, worst, goal, target, whole=False)
                task.alpha[rows] = near.alpha
                return

            stage = goal if _STAGE * worst < 3 * goal else _STAGE * worst
            budget = min(patience, _SHARE_BETWEEN_FORECASTS * price, allowed)
            before = self.state.intercept.copy()
            left, spent = self._ascend(task, live, worst, stage, budget)
            self._spent, allowed = self._spent + spent, allowed - spent
            # Multipliers left out may be in the way of an intercept that has moved far.
            went_far = np.abs(self.state.intercept - before).max() > _REACH * worst
            if left <= goal and not (whole and (went_far or self.penalty.drift() > goal)):
                self._spent, self._crawls = 0.0, self._crawls and tries > 0
                return
            if not math.isfinite(left) or allowed <= 0 or time.monotonic() > self.deadline:
                return
            worst = left if left > stage else stage if stage > goal else worst

    def _narrowed(self, task: Task, live: Live, worst: float, n_steps: float) -> np.ndarray | None:
        """The rows to go on with, if copying their Gram matrix pays. The next round checks all."""
        n_rows = len(task.gram)
        if n_rows <= _NARROW_FROM_ROWS or worst > _NARROW_BELOW:
            return None

        def pays(rows: np.ndarray) -> bool:
            steps_saved = n_steps * (1 - len(rows) / n_rows)
            return 0 < len(rows) < min(n_rows / 2, steps_saved / _STEPS_TO_COPY)

        if not pays(live.rows()):
            return None
        rows = self._live(task, _NARROW_REACH * worst).rows()
        return rows if pays(rows) else None

    def _live(self, task: Task, reach: float) -> Live:
        return live_multipliers(task.problem, task.alpha, task.gradient(), reach, False)

    def _ascend(
        self,
        task: Task,
        live: Live,
        worst: float,
        goal: float,
        budget: float,
        stragglers: float = 0.0,
        overshoot: float = 1.0,
    ) -> tuple[float, float]:
        """Returns the violation that is left, and the multiply-adds spent."""
        left, unspent = ascend_on_gram(
            self.problem.program,
            live,
            (task.gram, task.pull, task.centre, overshoot),
            task.scores,
            (self.state.intercept, self.penalty.imbalance, self.penalty.rho, 2 * trusted(worst)),
            goal,
            stragglers,
            float(budget),
            self.deadline,
        )
        live.write_to(task.alpha)
        self.violations = live.violations
        return left, budget - unspent + _PRICE_OF_A_STAGE

    def on_features(self, block: Block, points: Features, target: float) -> np.ndarray:
        """The block's new multipliers for a linear kernel, from all rows' centred features."""
        problem, alpha = self.problem.at(block.rows), self.state.alpha.take(block.rows, axis=0)
        penalty, program = self.penalty, problem.program
        penalty.begin(_LINEAR_RHO * 2 * points.norms[block.rows].astype(np.float64))
        worst = max(block.violation, penalty.drift())
        gradient = gradients(program, problem.labels, block.scores, self.state.intercept)
        live = live_multipliers(problem, alpha, gradient, _REACH * worst, True)
        self.violations, goal = live.violations, max(_STAGE * worst, 0.5 * target)
        self.state.intercept += ascend_on_features(
            program, live, points, block.rows, penalty.imbalance, penalty.rho, goal, self.deadline
        )
        live.write_to(alpha)
        self._count_free(block.rows, problem, alpha)
        return alpha


def _forecast(task: Task, live: Live, cut: float) -> tuple[int, float]:
    """How many multipliers are free, and about how many steps would cut the violation `cut` times.

    A step moves one by its gradient over its curvature, so large ones on a curved kernel take many.
    """
    n_free, stiffness = live.weigh_free(task.curvatures)
    return n_free, (n_free + stiffness) * math.log(max(cut, 1.0))
