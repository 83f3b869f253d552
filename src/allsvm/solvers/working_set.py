"""The working-set solver: any table, on any backend.

Each round takes the rows that violate their optimality conditions most, solves for them alone, and
has the backend apply the change to every row's scores.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest
from allsvm.backends.linear import LinearBackend
from allsvm.errors import NotSeparableError
from allsvm.kernels.expansion import places_of_largest, pseudo_random
from allsvm.problem.program import Problem
from allsvm.problem.state import Change, State
from allsvm.runtime.deadline import abandoned_once, check_time
from allsvm.solvers.audit import Audit, Reading
from allsvm.solvers.best import Best
from allsvm.solvers.block.penalty import Penalty
from allsvm.solvers.block.solver import BlockSolver
from allsvm.solvers.finish import feasible_start
from allsvm.solvers.intercept import balance
from allsvm.solvers.precision import Precision
from allsvm.solvers.settings import Round, Settings

_FIRST_BLOCK_ROWS, BLOCK_ROWS, _MOST_BLOCK_ROWS = 256, 1024, 2048
_SHARE_TO_KEEP, _NEAR_THE_END = 0.35, 30
# A hard margin narrower than 10⁻⁵ of the data's radius is lost in rounding.
_HARD_BOUND = 1e11
_NO_ROWS = np.empty(0, np.int64)


class Descent:
    """The multipliers of one fit, and the rounds that improve them."""

    def __init__(
        self, problem: Problem, backend: Backend, settings: Settings, start: State | None
    ) -> None:
        self.backend, self.settings, self.best = backend, settings, Best(problem)
        self.hard_margin = bool(problem.bounds.max() == np.inf)
        with abandoned_once(settings.is_overdue):
            check_time()
            self.precision = Precision(backend, settings, len(problem.labels), self.hard_margin)
            if self.hard_margin:
                cap = _HARD_BOUND / (self.precision.scale.largest or 1.0)
                problem = replace(problem, bounds=np.minimum(problem.bounds, cap))
            self.problem, self.audit = problem, Audit(problem, backend)
            self.state = State.zero(problem) if start is None else feasible_start(problem, start)
            if start is not None and self.precision.is_outgrown(self.state.alpha, 0.0):
                self.precision.double()
            self._reset()
        self.penalty = Penalty(problem, self.state)
        self.blocks = BlockSolver(self.penalty, settings.deadline)
        self._alpha_by_margins = 0.0 if start is None else self._by_margins(..., self.state.alpha)
        self.rounds, self.kept = 0, _NO_ROWS
        self._may_stop_early = settings.max_rounds >= 0 or settings.deadline < np.inf
        # Small first blocks spare a cold start the columns of rows that it will not need.
        self.size = _FIRST_BLOCK_ROWS if start is None else BLOCK_ROWS
        # Steps on w alone would take for ever to show that there is no hard margin.
        self.features = None
        if isinstance(backend, LinearBackend) and not self.hard_margin:
            self.features = backend
            work_a_row = (backend.points.dense.shape[1] + 300) * problem.program.n_constraints
            self.size = max(BLOCK_ROWS, int(1e9 / work_a_row))
        self._step(None)
        if start is not None and self._may_stop_early:
            self.best.meet(self.first_reading())

    def reach(self, enough: float) -> str | None:
        """Go on until Σβ = 0 and no row violates by more than `enough`, or say why not."""
        target = 0.9 * enough
        while not (stopped_by := self._descend_to(target)):
            if self.problem.fit_intercept:
                self._balance()
                if self.block.violation > enough:
                    target *= 0.5
                    continue
                if not self.penalty.is_balanced(self.settings.tol):
                    self.penalty.heed_light_classes(target)
                    continue
            if not self.block.complete:
                self._step(None, everywhere=True)
            if self.block.violation <= enough:
                break
        return stopped_by

    def first_reading(self) -> Reading:
        return self.audit.first_reading(self.state, self.backend.measure())

    def correct(self, errors: np.ndarray) -> None:
        """Take these off the scores that were just measured."""
        self.backend.correct(errors)
        self._step(None, everywhere=True)

    def widen_margins(self, extra: float) -> None:
        """From here on it may take about twice the rounds so far."""
        self.problem = replace(self.problem, program=self.problem.program.with_wider_margins(extra))
        self.penalty.problem = self.blocks.problem = self.problem
        if self.settings.max_rounds < 0:
            self.settings = replace(self.settings, max_rounds=3 * self.rounds + 10)
        self._may_stop_early = False
        self._restart()

    def _descend_to(self, target: float) -> str | None:
        """Run rounds until no active row violates by more than `target`, or say why not."""
        best, best_round, has_left_room = np.inf, self.rounds, False
        while (worst := max(self.block.violation, self.penalty.drift())) > target:
            if not has_left_room and (worst < _NEAR_THE_END * target or not self.rounds):
                room = self.settings.tol - self.precision.likely_error(self.state.alpha)
                target, has_left_room = min(target, room), self.rounds > 0
            if worst < 0.9 * best:
                best, best_round = worst, self.rounds
            # Rounds without a new best violation, counted in passes over the rows.
            idle = (self.rounds - best_round) / (1 + len(self.problem.labels) / self.size)
            if limit := self.settings.limit_reached(self.rounds):
                return limit
            if idle > 100 and self.rounds > 3 * best_round:
                return "stall"
            if idle > 20 and self.precision.can_double:
                self.double_precision()
            if idle > 3 and self.features is not None:
                # Only a block's Gram matrix lets the interior point take over.
                self.features, self.size = None, BLOCK_ROWS
                self._step(None)
            before = self.penalty.drift()
            self._round_in_time(target)
            self.penalty.adapt(before, self.block.violation, target, self.rounds)
        return None

    def _round_in_time(self, target: float) -> None:
        """A round is given up only if a recent model is kept. Other rounds are short."""
        keeps_best = self._may_stop_early and not self.backend.is_remote
        is_kept = keeps_best and self.block.complete and (self.best.has_met or not self.rounds)
        with abandoned_once(self.settings.is_overdue if is_kept else lambda: False):
            self._round(target)
        if (
            keeps_best
            and self.block.complete
            and (self.settings.max_rounds >= 0 or self.best.is_due)
        ):
            self.best.meet(self.first_reading())

    def _round(self, target: float) -> None:
        block = self.block
        if self.features is not None:
            alpha = self.blocks.on_features(block, self.features.points, target)
        else:
            # A backend returns more rows, or fewer, when they are all that matter.
            covers = len(block.rows) != self.size
            alpha = self.blocks.on_gram(block, self.backend.gram(block.rows), target, covers)
        change = self.state.update(self.problem, block.rows, alpha)
        self.rounds += 1
        self._grow_block(len(change.rows))
        self.kept = self._rows_to_keep(block)
        self._step(change)
        if self.features is None and self.precision.is_outgrown(change.alpha, self._largest_score):
            self.double_precision()
        if self.hard_margin and self.state.alpha.max() >= 0.1 * self.problem.bounds.max():
            raise NotSeparableError(
                "With C=inf every row must meet its margin, and with this kernel they cannot: "
                "the classes overlap, or one row has two labels. Use a finite C."
            )
        if self.settings.on_round is not None:
            self.settings.on_round(self._report())

    def _grow_block(self, n_changed: int) -> None:
        """Larger blocks need fewer passes over many rows, but only if their rows are used."""
        if self.features is None:
            most = min(max(BLOCK_ROWS, len(self.problem.labels) // 16), _MOST_BLOCK_ROWS)
            most = BLOCK_ROWS if self.blocks.has_few_free() else most
            # The lines of the Gram matrix are then whole vectors.
            self.size = max(self.size, min(most, 3 * n_changed) // 32 * 32)

    def _step(self, change: Change | None, everywhere: bool = False) -> None:
        if change is not None and self.settings.on_round is not None:
            self._alpha_by_margins += self._by_margins(change.rows, change.steps)
        everywhere |= self.penalty.is_loose
        request = BlockRequest(self.state.intercept, self.kept, self.size, everywhere)
        self.block: Block = self.backend.step(change, request)
        self._largest_score = float(np.abs(self.block.scores).max())
        if not self._largest_score < np.inf:
            raise OverflowError
        if change is not None:
            self.audit.note(change.rows, change.weights, self._largest_score)

    def _rows_to_keep(self, block: Block) -> np.ndarray:
        """Some of the block's rows that lie on their margins, newcomers first.

        The worst violators mostly pull one way. Under Σβ = 0 they need these rows to trade with.
        """
        if len(block.rows) == len(self.problem.labels):
            return _NO_ROWS
        nearness = np.minimum(self.blocks.violations, 0.0)
        is_new = np.ones(len(self.problem.labels), bool)
        is_new[self.kept] = False
        merit = 1 + pseudo_random(block.rows**2) + is_new[block.rows]
        merit = np.where(nearness < 0, nearness, merit + 2 * self.blocks.is_free)
        count = int(_SHARE_TO_KEEP * self.size)
        if self.blocks.has_few_free():
            count = max(count, min(int(self.blocks.is_free.sum()), 2 * count))
        return block.rows[places_of_largest(merit, count)]

    def _balance(self) -> None:
        rows, alpha = balance(self.problem, self.state.alpha, self.penalty.imbalance)
        change = self.state.update(self.problem, rows, alpha)
        if len(change.rows):
            self.penalty.absorb(change)
            self._step(change)

    def double_precision(self) -> None:
        if self._may_stop_early:
            self.best.meet(self.first_reading())
        with abandoned_once(self.settings.is_overdue):
            self.precision.double()
        self._restart()

    def _reset(self) -> None:
        self.backend.reset(self.problem, self.state.alpha)
        self.audit.begin(self.precision.dtype, self.precision.scale, self.state)

    def _restart(self) -> None:
        with abandoned_once(self.settings.is_overdue):
            self._reset()
        self._step(None)

    def _by_margins(self, rows: Any, amounts: Any) -> float:
        margins = self.problem.program.constraints.margins
        return float(np.vdot(amounts, margins.take(self.problem.labels[rows], axis=0)))

    def _report(self) -> Round:
        # At the optimum the objective lies between half of this sum and all of it.
        objective = max(0.0, 0.75 * self._alpha_by_margins)
        slackness = max(self.block.slackness, 1e-300)
        seconds = time.monotonic() - self.settings.began
        gap = slackness / (objective + slackness)
        return Round(self.rounds, seconds, self.block.violation, gap, self.state)
