"""Solve one block of rows, with all others held still."""

import time
from typing import NamedTuple

import numpy as np

from allsvm.backends.base import Block, Change
from allsvm.backends.program import Problem
from allsvm.kernels.spaces import Features
from allsvm.solvers.certificate import gradients
from allsvm.solvers.gram_steps import ascend_on_gram
from allsvm.solvers.interior_point import solve_interior
from allsvm.solvers.linear_steps import ascend_on_features
from allsvm.solvers.live import Live, count_free, live_multipliers
from allsvm.solvers.newton import solve_face
from allsvm.solvers.quadratic import most_urgent, quadratic_of
from allsvm.solvers.state import State, weights_for
from allsvm.solvers.steps import DRIFT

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
# ρ as a share of the centred kernel's diagonal.
_RHO = 0.15
# Far more rows share the work of meeting Σβ = 0 in a block of the linear kernel.
_LINEAR_RHO = 0.2
_ROWS_FOR_CENTRE = 64
# Σβ as a share of the multipliers: one that no certificate notices, and one that rounding leaves.
_ROUGH_BALANCE, _ROUNDING = 1e-3, 1e-11
# Multiply-adds in about a third of a second, after which Python regains control.
_LONGEST, _PRICE_OF_A_STAGE = 2e9, 5e5
_MOST_FOR_NEWTON, _NEWTON_TRIES, _FEWEST_FOR_INTERIOR = 2500, 12, 200
_PATIENCE, _AFTER_STALL = 1.5, 0.2


class _Task(NamedTuple):
    """One block's data. `alpha` and `scores` change as it is solved."""

    rows: np.ndarray
    labels: np.ndarray
    bounds: np.ndarray
    alpha: np.ndarray
    scores: np.ndarray


class BlockSolver:
    """Coordinate ascent; Newton's step where that crawls; the interior point where both stall.

    It moves the state's intercept, and keeps `imbalance`, Σβ, current. `violations` and `is_free`
    describe the last block's rows when it was done.
    """

    def __init__(self, problem: Problem, state: State, deadline: float) -> None:
        self.problem, self.state, self.deadline = problem, state, deadline
        self.imbalance = state.weights(problem).sum(axis=0)
        self.violations, self.is_free = np.empty(0), np.empty(0, bool)
        self.negative_curvature = self._crawls = False
        self._rho = self._spent = self._mean_kernel = self._spread = 0.0
        self._stiffness = 20.0
        self._free = count_free(problem.program, problem.labels, problem.bounds, state.alpha)

    def drift(self) -> float:
        """Σβ, on the scale of a violation."""
        return DRIFT * self._rho * self._excess()

    def _excess(self) -> float:
        return float(np.abs(self.problem.program.outputs_of(self.imbalance)).max())

    def is_balanced(self, tol: float) -> bool:
        """Whether Σβ is small beside each output's own multipliers, however small those are."""
        program = self.problem.program
        excess = np.abs(program.outputs_of(self.imbalance))
        bounds = self.problem.bounds
        least = min(bounds.min(initial=np.inf, where=bounds > 0), 1.0)
        if excess.max() <= _ROUNDING * max(self.state.alpha.max(), least):
            return True
        mass = np.abs(program.outputs_of(self.state.weights(self.problem))).sum(axis=0)
        return bool((excess <= max(tol, _ROUGH_BALANCE) * mass + _ROUNDING * mass.max()).all())

    def stiffen(self, drift: float) -> None:
        """Raise ρ until Σβ counts as this large a violation."""
        self._rho = max(self._rho, drift / (DRIFT * self._excess()))

    def has_few_free(self) -> bool:
        """Whether one block can keep all free multipliers, with room to spare."""
        return bool(self._free.sum() < _FEW_FREE)

    def absorb(self, change: Change) -> None:
        """Take note of a change made elsewhere, and offset what it adds to all scores alike."""
        added = change.weights.sum(axis=0)
        self.imbalance += added
        self.state.intercept -= self._mean_kernel * added

    def on_gram(self, block: Block, gram: np.ndarray, target: float, covers: bool) -> np.ndarray:
        """The block's new multipliers, from its Gram matrix. `target` is the whole fit's.

        `covers` says that the block has every row that violates or nearly does.
        """
        task, (pull, centre) = self._task(block), self._centre(gram)
        worst = max(block.violation, self.drift())
        whole = len(block.rows) == len(self.problem.labels)
        cautious = worst > _FAR_OFF and self._rho > 0 and not whole
        if cautious and self._approach(task, (gram, pull, centre, 1.0), worst):
            return task.alpha
        rough = not (covers or whole or self._crawls or self.has_few_free())
        goal = (_ROUGHLY if rough else 0.0 if whole else _CLOSELY) * worst
        goal = max(goal, (0.5 if rough else 0.9) * target)
        # Far from the optimum, later blocks are more likely to undo a step than to extend it.
        kernel = (gram, pull, centre, _OVERSHOOT if rough and worst < 1 else 1.0)

        n_free, tries = int(self._free[block.rows].sum()), 0
        while True:
            # Steps get about the time that Newton's would take, and less once that has been needed.
            patience = _AFTER_STALL if self._crawls else _PATIENCE
            allowed = patience * _price_of_newton(n_free, task.alpha.size)
            budget = min(max(allowed - self._spent, 0.2 * allowed), _LONGEST)
            solved, worst = self._steps(task, kernel, worst, goal, rough, budget)
            n_free = self._count_free(task)
            self._spent = 0.0 if solved else self._spent + budget
            if solved or not np.isfinite(task.scores).all():
                self._crawls &= tries > 0
                return task.alpha
            if self._spent > 0.9 * patience * _price_of_newton(n_free, task.alpha.size):
                self._crawls, self._spent, tries = True, 0.0, tries + 1
                if rough:  # Its scores have not followed steps that overshoot.
                    return task.alpha
                last = tries > _NEWTON_TRIES or n_free > _MOST_FOR_NEWTON
                if last or not self._second_order(task, kernel, None, worst, target):
                    self._interior(task, kernel, n_free, worst, target)
                    return task.alpha
                n_free = self._count_free(task)
            if budget == _LONGEST or time.monotonic() > self.deadline:
                return task.alpha

    def _approach(self, task: _Task, kernel: tuple, worst: float) -> bool:
        """Solve a far block roughly, with a large ρ. Returns False if steps crawl there."""
        usual, self._rho = self._rho, max(self._rho, _FAR_RHO * self._spread)
        solved = self._steps(task, kernel, worst, _ROUGHLY * worst, True, _LONGEST / 10)[0]
        self._rho = usual
        self._count_free(task)
        return solved or not np.isfinite(task.scores).all()

    def _task(self, block: Block) -> _Task:
        problem, rows = self.problem, block.rows
        labels, bounds = problem.labels[rows], problem.bounds[rows]
        return _Task(rows, labels, bounds, self.state.alpha[rows], block.scores)

    def _count_free(self, task: _Task) -> int:
        counts = count_free(self.problem.program, task.labels, task.bounds, task.alpha)
        self._free[task.rows], self.is_free = counts, counts > 0
        return int(counts.sum())

    def _centre(self, gram: np.ndarray) -> tuple[np.ndarray, float]:
        """Each row's product with a point amid the block, and that point's with itself."""
        own, pull, centre = gram.diagonal().astype(np.float64), np.zeros(len(gram)), 0.0
        if self.problem.fit_intercept:
            step = -(-len(gram) // _ROWS_FOR_CENTRE)
            pull = gram[::step].sum(axis=0, dtype=np.float64) / len(gram[::step])
            centre = float(pull[::step].sum()) / len(gram[::step])
        spread = own - 2 * pull + centre
        if spread.min() < 0:
            self.negative_curvature |= bool(spread.min() < -1e-4 * np.abs(own).max())
        self._choose_rho(spread)
        self._spread = max(self._spread, float(np.abs(spread).mean()))
        self._mean_kernel = centre
        return pull, centre

    def _choose_rho(self, spread: np.ndarray) -> None:
        if self.problem.fit_intercept and not self._rho:
            bounds = self.problem.bounds
            # With a small C, multipliers are too small to move the intercept unless ρ is large.
            least = 0.05 * np.count_nonzero(bounds) / float(bounds.sum())
            self._rho = max(_RHO * float(np.abs(spread).sum()) / len(spread), least)

    def _live(self, task: _Task, reach: float, from_gradients: bool = False) -> Live:
        program = self.problem.program
        gradient = gradients(program, task.labels, task.scores, self.state.intercept)
        live = live_multipliers(
            program, task.labels, task.bounds, task.alpha, gradient, reach, from_gradients
        )
        self.violations = live.violations
        return live

    def _steps(
        self, task: _Task, kernel: tuple, worst: float, goal: float, rough: bool, budget: float
    ) -> tuple[bool, float]:
        """Coordinate steps in stages. Returns whether they met `goal`, and the violation left."""
        closing = len(task.rows) == len(self.problem.labels)
        while True:
            stage = goal if _STAGE * worst < 3 * goal else _STAGE * worst
            live, before = self._live(task, _REACH * worst), self.state.intercept.copy()
            left, budget = ascend_on_gram(
                self.problem.program,
                live,
                kernel,
                task.scores,
                (self.state.intercept, self.imbalance, self._rho, 2 * _trusted(worst)),
                stage,
                _STRAGGLERS if rough else 0.0,
                float(budget),
            )
            live.write_to(task.alpha)
            if not left <= stage or budget < 0:
                return False, left
            if stage > goal:
                worst = stage
                continue
            # Multipliers left out may be in the way of an intercept that has moved far.
            went_far = np.abs(self.state.intercept - before).max() > _REACH * worst
            if not (closing and (went_far or self.drift() > goal)):
                return True, left
            budget -= _PRICE_OF_A_STAGE

    def _interior(
        self, task: _Task, kernel: tuple, n_free: int, worst: float, target: float
    ) -> None:
        count = min(max(_FEWEST_FOR_INTERIOR, int(1.3 * n_free)), _MOST_FOR_NEWTON)
        self.negative_curvature |= not self._second_order(task, kernel, count, worst, target)
        self._count_free(task)
        if self.negative_curvature and self.drift() > target:
            # The method of multipliers circles unless ρ outweighs the curvature.
            self._rho = min(4 * self._rho, 1e3 * float(np.abs(kernel[0]).max()) + self._rho / 1e3)

    def _second_order(
        self, task: _Task, kernel: tuple, count: int | None, worst: float, target: float
    ) -> bool:
        """Newton's step on the free multipliers, or the interior point on `count` of them.

        Returns False if their program is not convex.
        """
        program, intercept = self.problem.program, self.state.intercept
        gram, pull, offset = kernel[0], kernel[1], np.zeros_like(intercept)
        rho, drift = self._stiffness * self._rho, self.drift()
        data = (task.labels, task.bounds, task.alpha)
        gradient = gradients(program, task.labels, task.scores, intercept)
        chosen = most_urgent(program, *data, gradient, count)
        if len(chosen[0]):
            quadratic = quadratic_of(program, gram, *data, gradient, chosen, self.imbalance, rho)
            if count is None:
                new = solve_face(quadratic)
            else:
                new = solve_interior(quadratic, target, self.deadline)
            if new is None:
                return False
            if quadratic.gain(new) > 0:
                steps = np.zeros_like(task.alpha)
                steps[chosen], task.alpha[chosen] = new - quadratic.old, new
                moved = np.unique(chosen[0])
                weights = weights_for(self.problem, task.labels[moved], steps[moved])
                task.scores[:] += weights.T @ gram[moved]
                self.imbalance += weights.sum(axis=0)
                offset = program.canonical(pull[moved] @ weights)
        # Multipliers left out here may come free once the intercept has moved a little.
        shift = rho * program.canonical(self.imbalance) + offset
        intercept += shift * min(1.0, _trusted(worst) / (np.abs(shift).max() + 1e-300)) - offset
        # A small Σβ that no free multiplier can take up would leave the intercept creeping.
        creeps = drift / 2 < self.drift() and self._stiffness * self.drift() < 0.01
        self._stiffness = 5 * self._stiffness if creeps and self.drift() > target / 4 else 20.0
        return True

    def on_features(self, block: Block, points: Features, target: float) -> np.ndarray:
        """The block's new multipliers for a linear kernel, from all rows' centred features."""
        task, own = self._task(block), 2 * points.norms[block.rows].astype(np.float64)
        self._choose_rho(_LINEAR_RHO * own)
        worst, program = max(block.violation, self.drift()), self.problem.program
        live = self._live(task, _REACH * worst, from_gradients=True)
        goal = max(_STAGE * worst, 0.5 * target)
        self.state.intercept += ascend_on_features(
            program, live, points, block.rows, self.imbalance, self._rho, goal, self.deadline
        )
        live.write_to(task.alpha)
        self._count_free(task)
        return task.alpha


def _trusted(violation: float) -> float:
    """How far the intercept may move on the word of only some of the multipliers."""
    return min(max(violation, 0.02), 2.0)


def _price_of_newton(n_free: int, n_multipliers: int) -> float:
    """About what Newton's step costs, in the multiply-adds of coordinate steps."""
    n_free = min(n_free, 2 * _MOST_FOR_NEWTON)
    return 0.3 * n_free**3 + 60 * n_free**2 + 1e7 + 500 * n_multipliers
