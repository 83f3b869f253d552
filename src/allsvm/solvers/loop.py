"""The main loop: any table, on any backend, a block of rows at a time. It solves the dual

    max Σ α_ij margin_j − ½ Σ_t β_tᵀ G β_t,    β_i = Σ_j α_ij code_j,    G the Gram matrix

over multipliers α within their bounds. With an intercept, also Σ_i β_i = 0. Offsets, a
squared loss and a balance change it as machines/table.py says.
"""

from dataclasses import replace

import numpy as np

from allsvm.backends.base import Backend, Block
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change, State
from allsvm.runtime.deadline import abandoned_once, check_time
from allsvm.solvers.acceleration import Acceleration
from allsvm.solvers.ascent import check_separable, with_finite_costs
from allsvm.solvers.block import GramBlockSolver
from allsvm.solvers.certificate.audit import Audit
from allsvm.solvers.early_stop import BestModel
from allsvm.solvers.intercept.balance import balance
from allsvm.solvers.intercept.masses import sparsely_balanced
from allsvm.solvers.intercept.penalty import Penalty
from allsvm.solvers.precision import Precision
from allsvm.solvers.progress import Reporter, StallWatch
from allsvm.solvers.scores import AuditedScores
from allsvm.solvers.settings import Settings
from allsvm.solvers.working_set import WorkingSet

# Acceleration takes some passes to gather speed, which pays only so many times above the target.
_FAR_FROM_TARGET = 4


class DualAscent:
    """The multipliers of one fit, and the rounds that improve them.

    block : the rows that the next round solves for, with their scores
    working_set, solver : what chooses blocks, and what solves one
    scores : those of all rows, G @ β, which the backend holds
    penalty : what meets Σβ = 0 by moving the intercept

    A method that may stop short returns why, as in `Solution.stopped_by`.
    """

    def converge(self, aim: float) -> str | None:
        """Go on until Σβ = 0 and no row at all violates by more than `aim`."""
        target, last = 0.9 * aim, np.inf  # Balancing moves the scores a little.
        while not (stopped_by := self._rounds_until(target, aim)):
            if not (is_exact := not self.problem.fit_intercept or self.penalty.is_exact()):
                self._balance()
            if self.block.violation > aim:
                # What the next rounds add to Σβ is mostly far less.
                target /= 2 if self.block.violation > last / 2 else 1
                last = self.block.violation
            elif not (is_exact or self.penalty.is_balanced(self.settings.tol)):
                self.penalty.raise_for_light_classes(target)
            elif self._unshrunk_violation() <= aim:
                break
        return stopped_by

    def _rounds_until(self, ceiling: float, aim: float) -> str | None:
        """Solve a block, apply its change and choose the next, until no active row violates."""
        watch = StallWatch(self.rounds)
        while self._violation() > (target := self.precision.leaving_room(ceiling)):
            is_near = self._violation() <= self.precision.leaving_room(aim)
            if is_near and ceiling >= 0.9 * aim and self.penalty.is_exact():
                break  # No room need be left for balancing.
            if stopped_by := self.settings.limit_reached(self.rounds) or self._unstall(watch):
                return stopped_by
            if watch.is_slow and self._can_accelerate(target):
                self._accelerated_rounds(target)
            else:
                self._round(self.block, target)
        return None

    def _round(self, block: Block, target: float, share: float | None = None) -> Change:
        """`share` is that of an `Acceleration`."""
        imbalance, has_all_free = self.penalty.violation(), self.working_set.holds_all_free(block)
        with abandoned_once(self._may_give_up_round):
            solved = self.solver.solve(block, target, has_all_free, share)
            self.working_set.follow(block, solved)
            change = self.state.update(self.problem, block.rows, solved.alpha)
            self.working_set.grow(len(change.rows))
            self.rounds += 1
            self._apply_and_choose(change, everywhere=share is not None)
        self.penalty.adapt(imbalance, self.block.violation, target)
        self._end_round(change)
        return change

    def __init__(
        self, problem: Problem, backend: Backend, settings: Settings, start: State | None
    ) -> None:
        self.backend, self.settings, self.rounds = backend, settings, 0
        self.best, self._keeps_best = BestModel(problem), settings.has_limit
        self._is_hard, self._accelerates_under = problem.has_hard_margin, np.inf
        with abandoned_once(settings.is_overdue):
            check_time()
            self.precision = Precision(problem, backend, settings)
            if self._is_hard:
                problem = with_finite_costs(problem, self.precision.scale.largest)
            self.problem = problem
            self.state = _first_state(problem, start)
            if self.precision.begins_outgrown(problem, self.state.alpha):
                self.precision.use_float64()
            self.scores = AuditedScores(problem, backend, self.precision)
            self.scores.reset(problem, self.state)
        self.penalty = Penalty(problem, self.state)
        self.reporter = Reporter(problem, self.state, settings)
        self.solver = GramBlockSolver(backend, self.penalty, settings.is_late)
        self.working_set = WorkingSet(problem, self.state.alpha)
        self._apply_and_choose(None)
        self.penalty.learn_unit(self.block.violation)
        if start is not None and self._keeps_best:
            self.best.offer(self.scores.evidence(self.state))

    def _can_accelerate(self, target: float) -> bool:
        is_far = _FAR_FROM_TARGET * target < self.block.violation < self._accelerates_under
        is_local = not (self.backend.is_remote or self.working_set.holds_all_free(self.block))
        return is_far and is_local and self.working_set.is_crowded()

    def _accelerated_rounds(self, target: float) -> None:
        """Until the lagging scores meet `target`, or swing. Plain rounds then settle the others."""
        self._apply_and_choose(None, everywhere=True)
        block, dtype, watch = self.block, self.precision.dtype, StallWatch(self.rounds)
        # If they do no good, they are not tried again from the same place.
        self._accelerates_under = block.violation / 2
        acceleration = Acceleration(self.problem, self.state.alpha, self.backend)
        while block.violation > target and not self.working_set.holds_all_free(block):
            change = self._round(block, target, acceleration.share)
            n_blocks = self.working_set.blocks_of_free_rows()
            # The scores lag by 1 / share passes, so progress shows no sooner.
            watch.note(block.violation, self.rounds, n_blocks / acceleration.share)
            is_cut_short = self.settings.limit_reached(self.rounds) or self.precision.dtype != dtype
            if is_cut_short or watch.swings:
                return
            request = self.working_set.request(self.state.intercept, everywhere=True)
            block = acceleration.step(change, request, n_blocks)

    def _violation(self) -> float:
        return max(self.block.violation, self.penalty.violation())

    def _apply_and_choose(self, change: Change | None, everywhere: bool = False) -> None:
        if change is not None:
            self.reporter.note(change.rows, change.steps)
        everywhere |= self.penalty.intercept_roams
        request = self.working_set.request(self.state.intercept, everywhere)
        self.block = self.scores.step(change, request)

    def _balance(self) -> None:
        rows, alpha = balance(self.problem, self.state.alpha, self.penalty.imbalance)
        if len((change := self.state.update(self.problem, rows, alpha)).rows):
            self.penalty.absorb(change)
            self._apply_and_choose(change)

    def _unshrunk_violation(self) -> float:
        if not self.block.is_complete:
            self._apply_and_choose(None, everywhere=True)
        return self.block.violation

    def _unstall(self, watch: StallWatch) -> str | None:
        """Where rounds have stopped making progress, try something else."""
        rounds_a_pass = 1 + len(self.problem.labels) / self.working_set.size
        watch.note(self._violation(), self.rounds, rounds_a_pass)
        if watch.has_stalled:
            return "stall"
        if watch.swings and len(self.block.rows) < len(self.problem.labels):
            self.solver.damp()
        if watch.doubts_float32 and self.precision.may_use_float64:
            self.switch_to_float64()
        return None

    def _can_offer_model(self) -> bool:
        return self._keeps_best and self.block.is_complete and not self.backend.is_remote

    def _may_give_up_round(self) -> bool:
        """Only if a recent model is kept. With rows set aside, rounds are short."""
        return self._can_offer_model() and self.settings.is_overdue()

    def _end_round(self, change: Change) -> None:
        if self.precision.is_outgrown(change.alpha, self.scores.largest):
            self.switch_to_float64()
        if self._is_hard:
            check_separable(self.problem, self.state.alpha)
        self.reporter.report(self.rounds, self.block)
        if self._can_offer_model() and (self.settings.max_rounds >= 0 or self.best.is_due_an_offer):
            self.best.offer(self.scores.evidence(self.state))

    @property
    def audit(self) -> Audit:
        return self.scores.audit

    @property
    def violation(self) -> float:
        return self.block.violation

    @property
    def negative_curvature(self) -> bool:
        return self.solver.negative_curvature

    @property
    def may_use_float64(self) -> bool:
        return self.precision.may_use_float64

    def all_scores(self) -> np.ndarray:
        return self.scores.of_all_rows()

    def switch_to_float64(self) -> None:
        if self._keeps_best:
            self.best.offer(self.scores.evidence(self.state))
        with abandoned_once(self.settings.is_overdue):
            self.precision.use_float64()
        self._restart()

    def correct_scores(self, errors: np.ndarray) -> None:
        """Take these off the scores that were just measured."""
        self.backend.correct(errors.astype(self.precision.dtype))
        self._apply_and_choose(None, everywhere=True)

    def widen_margins(self, extra: float) -> None:
        """From here on it may take about twice the rounds so far, and keeps no best model."""
        program = self.problem.program.with_wider_margins(extra)
        self.problem = replace(self.problem, program=program)
        self.penalty.problem = replace(self.penalty.problem, program=program)
        if self.settings.max_rounds < 0:
            self.settings = replace(self.settings, max_rounds=3 * self.rounds + 10)
        self._keeps_best = False
        self._restart()

    def _restart(self) -> None:
        with abandoned_once(self.settings.is_overdue):
            self.scores.reset(self.problem, self.state)
        self._apply_and_choose(None)


def _first_state(problem: Problem, start: State | None) -> State:
    state = State.zero(problem) if start is None else start.feasible_for(problem)
    if problem.fit_intercept and start is None and problem.offsets is not None:
        middle = np.median(problem.offsets[problem.row_costs > 0], axis=0)
        state.intercept[:] = problem.program.working_of(-middle)
    if problem.fit_intercept and problem.balance is not None:
        state.alpha = sparsely_balanced(problem, state.alpha)
    return state
