"""The rounds of a linear fit. Each improves a working set of multipliers, and then scores all rows.

Coordinate steps come first, as they need no matrix and often finish in a few sweeps. Where they
crawl, Newton's method takes over, which a large C or features of unlike units hardly slow.
"""

import time
from dataclasses import replace

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Scale
from allsvm.backends.linear import LinearBackend
from allsvm.problem.loss import total_loss
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.runtime.deadline import abandoned_once, check_time
from allsvm.solvers.ascent import check_separable, with_finite_costs
from allsvm.solvers.certificate.audit import LinearAudit
from allsvm.solvers.early_stop import BestModel
from allsvm.solvers.primal.coordinate import CoordinateRounds
from allsvm.solvers.primal.explicit_audit import ExplicitAudit
from allsvm.solvers.primal.iterate import Iterate
from allsvm.solvers.primal.newton import NewtonRounds
from allsvm.solvers.primal.structure import with_fewest_outputs
from allsvm.solvers.settings import Round, Settings

# Coordinate steps may cost as much as this many Newton steps, of the thirty that a fit takes, or
# as the second figure if they are likely to finish, as within so many times the aim.
_STEPS, _STEPS_IF_HOPEFUL, _NEAR = 2.5, 15, 30
# A squared loss needs only a few Newton steps, so that sweeps cannot beat those of this price.
_PASSES_OF_A_CHEAP_STEP = 4
# Newton's method needs about ten. After so many, only rounding is left.
_MOST_NEWTON_ROUNDS = 200
# Keeping the best model costs as much as a round, so only so many before `max_iter` do it.
_ROUNDS_OFFERED = 50


class PrimalAscent:
    """See `Ascent`. Its sums are in float64 throughout."""

    negative_curvature = may_use_float64 = False

    def __init__(
        self, problem: Problem, backend: LinearBackend, settings: Settings, start: State | None
    ) -> None:
        self.settings, self.rounds = settings, 0
        self.best, self._keeps_best = BestModel(problem), settings.has_limit
        self._is_hard = problem.has_hard_margin
        with abandoned_once(settings.is_overdue):
            check_time()
            may_round = backend.rounds_within(settings.tol / 3, problem.row_costs)
            rows = backend.prepare(may_round and settings.precision != "float64")
            scale = Scale(float(rows.norms.max()), 0.0, rows.constant, is_split=True)
            self.problem = with_finite_costs(problem, scale.largest) if self._is_hard else problem
            self.state = State.zero(problem) if start is None else start.feasible_for(self.problem)
            kind = LinearAudit if backend.data.kernel.is_linear else ExplicitAudit
            self.audit = kind(self.problem, backend)
            self.audit.note_reset(np.dtype(float), scale, self.state)
            self._reduction = with_fewest_outputs(self.problem)
            reduced, alpha = self._reduction.problem, self.state.alpha
            self._iterate = Iterate(reduced, rows, alpha, settings.tol, backend.workers)
            self._first_offsets = self._iterate.offsets
            centre = self._take_start(is_cold=start is None)
            self._iterate.measure()
        self._sweeps: CoordinateRounds | None = CoordinateRounds(self._iterate, centre)
        self._newton = NewtonRounds(self._iterate)
        self._has_model_of_alpha = True
        if start is not None and self._keeps_best:
            self._offer()

    def _take_start(self, is_cold: bool) -> ndarray:
        """Returns the `centre` of coordinate steps."""
        iterate, state, problem = self._iterate, self.state, self.problem
        if not is_cold:
            support = np.flatnonzero(state.alpha.any(axis=1))
            iterate.add(support, state.alpha[support])
        elif problem.offsets is not None and problem.fit_intercept:
            state.intercept[:] = problem.program.working_of(-np.median(problem.offsets, axis=0))
        of_constant = self._reduction.reduce(state.intercept) / (iterate.constant or 1.0)
        imbalance = iterate.weights[iterate.at_constant]
        if problem.balance is not None:
            imbalance = imbalance - iterate.constant * problem.balance
        centre = of_constant - imbalance
        iterate.weights[iterate.at_constant] = of_constant
        return centre

    @property
    def violation(self) -> float:
        return self._iterate.violation

    def converge(self, aim: float) -> str | None:
        self._iterate.aim = aim
        target = 0.9 * aim  # Balancing moves the scores a little.
        while sweeps := self._sweeps:
            if sweeps.violation <= target:
                if not sweeps.balance():
                    self._begin_newton()
                elif self.violation <= aim:
                    return None
                target /= 2
            elif stopped_by := self.settings.limit_reached(self.rounds):
                return stopped_by
            elif (allowed := self._work_left_for(sweeps, target)) > 0:
                sweeps.improve(target, allowed, self.settings)
                self._end_round()
            else:
                self._begin_newton()
        for _ in range(_MOST_NEWTON_ROUNDS):
            if stopped_by := self.settings.limit_reached(self.rounds):
                return stopped_by
            settings = self.settings
            is_half_time = 2 * time.monotonic() > settings.began + settings.deadline
            may_stop = self._keeps_best and (is_half_time or self._is_near_max_rounds())
            self._has_model_of_alpha = self._newton.improve(0.8 * aim, settings, may_stop)
            self._end_round()
            if self._has_model_of_alpha and self.violation <= aim:
                self._suggest_weights()
                return None
        return "stall"

    def _suggest_weights(self) -> None:
        iterate, audit = self._iterate, self.audit
        if isinstance(audit, LinearAudit) and isinstance(audit.data.X, ndarray):
            audit.suggested, n_features = None, iterate.rows.constant
            if iterate.sums_cancel():
                weights = iterate.weights.reshape(iterate.scores.shape[1], -1)[:, :n_features]
                weights = self.problem.program.outputs_of(self._reduction.expand(weights).T).T
                audit.suggested = weights, iterate.largest_features[:n_features]

    def _work_left_for(self, sweeps: CoordinateRounds, target: float) -> float:
        iterate, n_free = self._iterate, self.state.alpha.size
        if self.rounds:
            n_free = int(np.count_nonzero(iterate.problem.free_mask(iterate.alpha)))
        # Steps crawl where free rows are nearly dependent, which few among many weights are not.
        is_hopeful = sweeps.violation < _NEAR * target or 2 * n_free < len(iterate.weights)
        steps = _STEPS_IF_HOPEFUL if is_hopeful else _STEPS
        price = self._newton.price_of_a_step(n_free)
        if self.problem.program.is_squared and price < _PASSES_OF_A_CHEAP_STEP * iterate.pass_price:
            return 0.0
        return steps * price - sweeps.spent

    def _begin_newton(self) -> None:
        self._sweeps = None
        self._newton.begin()

    def _end_round(self) -> None:
        settings, self.rounds = self.settings, self.rounds + 1
        self._iterate.measure()
        self.state.intercept[:] = self._reduction.expand(self._iterate.intercept)
        if self._is_hard:
            check_separable(self.problem, self.state.alpha)
        if settings.on_round is not None:
            seconds = time.monotonic() - settings.began
            settings.on_round(Round(self.rounds, seconds, self.violation, self._gap(), self.state))
        is_due = settings.deadline < np.inf and self.best.is_due_an_offer
        if self._keeps_best and (is_due or self._is_near_max_rounds()):
            self._offer()

    def _is_near_max_rounds(self) -> bool:
        return 0 <= self.settings.max_rounds < self.rounds + _ROUNDS_OFFERED

    def _gap(self) -> float:
        """An estimate, which takes the weights to be those of the multipliers."""
        iterate, problem = self._iterate, self._iterate.problem
        gradient = problem.gradients(np.ascontiguousarray(iterate.scores.T), iterate.intercept)
        loss = total_loss(problem.constraints, problem.labels, problem.row_costs, gradient)
        of_constant = iterate.weights[iterate.at_constant]
        norm = max(iterate.weights @ iterate.weights - of_constant @ of_constant, 0.0)
        slackness = max(loss - np.vdot(iterate.alpha, gradient), 1e-300)
        return float(slackness / max(norm / 2 + loss, slackness))

    def _offer(self) -> None:
        self.best.offer(self.audit.evidence_from(self.state, self.all_scores()))

    def all_scores(self) -> ndarray:
        iterate = self._iterate
        scores = iterate.scores
        if not self._has_model_of_alpha:
            scores = iterate.scores_of(self._newton.of_alpha)
        scores = self._reduction.expand(scores.T.copy())
        if self.problem.offsets is not None:
            scores -= self._reduction.expand(self._first_offsets.T)
        return scores

    def correct_scores(self, errors: ndarray) -> None:
        iterate, offsets = self._iterate, np.negative(self._reduction.reduce(errors).T, order="C")
        iterate.offsets = iterate.offsets + offsets if len(iterate.offsets) else offsets
        iterate.measure()

    def switch_to_float64(self) -> None:
        """There is nothing to switch from."""

    def widen_margins(self, extra: float) -> None:
        iterate = self._iterate
        self.problem, iterate.problem = (
            replace(each, program=each.program.with_wider_margins(extra))
            for each in (self.problem, iterate.problem)
        )
        if self.settings.max_rounds < 0:
            self.settings = replace(self.settings, max_rounds=3 * self.rounds + 10)
        self._keeps_best = False
        iterate.measure()
