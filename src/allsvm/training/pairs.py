"""Two classes, or every pair of many, with no call from Python for each pair.

SMO has the first attempt. A pair that is too large for it, or on which its steps crawl, goes on to
the general solver from where it stands.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.matrices import as_floats, centred
from allsvm.machines.base import EveryPair
from allsvm.model.model import Certificate
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.solvers.precision import needs_float64
from allsvm.solvers.settings import Round, Settings
from allsvm.solvers.smo.batch import Batch, most_places
from allsvm.solvers.smo.pair import SOLVED, TOO_COARSE, WAITING, Pairs
from allsvm.solvers.smo.values import PairValues
from allsvm.training.one_part import SolvedPart, WarmStart, WarmStarts
from allsvm.training.pair_form import PairForm
from allsvm.training.pair_starts import PairStarts, coefficients_of, runs_of
from allsvm.training.plan import Plan
from allsvm.training.solved import Solved, first_cause, joined, stacked
from allsvm.training.user_arrays import row_width

_ONE_PAIR = np.array([[0, 1]])


class PairFit:
    """`pairs` is in SMO's units. What is neither solved nor warm is the zero model."""

    def __init__(self, plan: Plan, form: PairForm, settings: Settings, starts: WarmStarts) -> None:
        self.plan, self.form, self.settings, self.given = plan, form, settings, starts
        self.part, labels = plan.parts[0], plan.targets.labels
        classes = plan.parts.classes if isinstance(plan.parts, EveryPair) else _ONE_PAIR
        self.starts = labels.searchsorted(np.arange(labels[-1] + 2))
        costs = plan.C_of(self.part) * form.squared_code * plan.targets.weights
        has_outputs = len(classes) == 1 and plan.pool.whole is not None
        self.pairs = Pairs(
            classes,
            costs,
            np.zeros((labels[-1], len(labels))),
            np.empty(len(labels) * has_outputs),
            *np.zeros((2, len(classes)), np.int32),
            *np.zeros((5, len(classes))),
        )
        self._is_float64, is_linear = False, plan.data.kernel.is_linear
        self.data = plan.data_at(np.arange(len(labels))) if is_linear else plan.data
        if len(starts):
            self._take_starts()

    def _take_starts(self) -> None:
        given, C = self.given, self.plan.request.C
        if not isinstance(given, PairStarts):
            singles: Mapping[int, WarmStart | None] = dict(enumerate(given))
        elif np.array_equal(given.class_starts, self.starts):
            given.write_to(self.pairs.alpha, C)
            singles = given.others
        else:
            singles = {}
        for number, start in singles.items():
            first, second = self._runs(number)
            if start is not None and start.shape == (len(first) + len(second), 1):
                alpha = start.state_at(C).alpha[:, 0] * self.form.squared_code
                first[:], second[:] = alpha[: len(first)], alpha[len(first) :]

    def _runs(self, number: int) -> tuple[ndarray, ndarray]:
        return runs_of(self.pairs.alpha, self.pairs.classes[number], self.starts)

    def attempt(self) -> dict[int, WarmStart | None]:
        """Returns the numbers of the pairs that are left, with what each may start from."""
        plan, settings, status = self.plan, self.settings, self.pairs.status
        smallest = np.sort(self.starts[1:] - self.starts[:-1])[:2].sum()
        cost = 0 if sparse.issparse(plan.data.X) else min(row_width(plan.data.X), 1024) / 2
        if smallest <= most_places(len(status), cost) and not settings.is_overdue():
            with suppress(OutOfTime), abandoned_once(settings.is_overdue):
                self._solve()
        left = status != SOLVED
        if settings.is_late():  # Only a warm start that has no score yet is still worth a look.
            left = (status == WAITING) & bool(len(self.given))
        return {
            number: self._start_of(number) if status[number] != WAITING else self._given(number)
            for number in np.flatnonzero(left).tolist()
        }

    def _given(self, number: int) -> WarmStart | None:
        return self.given[number] if len(self.given) else None

    def _solve(self) -> None:
        plan, settings, numbers = self.plan, self.settings, np.arange(len(self.pairs.classes))
        if settings.precision != "auto":
            self._solve_in(settings.precision, numbers)
            return
        # No bound on float32 holds for any matrix that a user may give.
        if not (
            self.data.kernel.is_given or needs_float64(self.data, settings.tol, plan.pool.workers)
        ):
            with suppress(OverflowError):
                self._solve_in("float32", numbers)
                numbers = np.flatnonzero(self.pairs.status == TOO_COARSE)
        if len(numbers) and not settings.is_late():
            self._solve_in("float64", numbers)

    def _solve_in(self, precision: str, numbers: ndarray) -> None:
        pool, dtype = self.plan.pool, np.dtype(precision)
        if (values := pool.pair_values.get(precision)) is None:
            values = PairValues(self.data, self.starts, dtype, pool.workers)
            if pool.whole is not None:
                pool.pair_values[precision], values.is_kept = values, len(self.starts) == 3
        self._is_float64 |= precision == "float64"
        on_done = self._report if self.settings.on_round else None
        batch = Batch(values, self.pairs, self.settings, pool.workers, on_done)
        batch.solve(numbers, pool.cache_bytes // (1 if pool.whole is None else 2))

    def _report(self, numbers: ndarray) -> None:
        pairs, settings = self.pairs, self.settings
        assert settings.on_round is not None
        for number in numbers.tolist():
            rounds, violation = int(pairs.rounds[number]), float(pairs.violation[number])
            gap = float(1 - pairs.dual[number] / pairs.primal[number])
            seconds, state = time.monotonic() - settings.began, self._state_of(number)
            now = Round(rounds, seconds, violation, gap, state, number, len(pairs.classes))
            settings.on_round(now)

    def _state_of(self, number: int) -> State:
        alpha = np.concatenate(self._runs(number)) / self.form.squared_code
        return State(alpha[:, None], self.pairs.intercept[number] * self.form.to_working)

    def _start_of(self, number: int, growth: float = 1.0) -> WarmStart:
        return WarmStart.of(self._state_of(number), self.plan.request.C, growth)

    def result(self, later: Mapping[int, SolvedPart]) -> Solved:
        """`later` is what the general solver made of the pairs that were left."""
        pairs, form, part, is_one = self.pairs, self.form, self.part, len(self.pairs.classes) == 1
        to_objective, to_output = (
            part.objective_scale / form.squared_code,
            part.score_scale * form.to_output,
        )
        is_solved, others = pairs.status == SOLVED, dict[int, WarmStart | None]()
        has_curved = bool(np.isnan(pairs.dual.sum()))
        is_converged, cause = bool(is_solved.all()), None
        if not is_converged:
            later = self._take_best(later, to_objective, others)
            if is_one and later:
                return joined([later[0]._replace(rounds=int(pairs.rounds[0]))])
            is_converged = bool(is_solved.sum() + len(later) == len(is_solved))
            cause = first_cause(list(later.values())) if is_converged else "max_time"
            is_converged &= all(each.certificate.converged for each in later.values())

        with np.errstate(divide="ignore", invalid="ignore"):  # See `one_part` for this.
            growth = np.where(is_solved & (pairs.norm > 0), 0.5 + pairs.dual / pairs.norm, 1.0)
        starts: WarmStarts
        if is_one:
            support = np.flatnonzero(pairs.alpha[0])
            signs = np.where(support < self.starts[1], to_output, -to_output)
            coefficients = (signs * pairs.alpha[0, support])[None]
            starts = [others[0] if others else self._start_of(0, growth[0])]
        else:
            support, coefficients = coefficients_of(pairs.alpha, pairs.classes, self.starts)
            model = support, coefficients, pairs.intercept
            starts = PairStarts(
                pairs.classes, self.starts, *model, self.plan.request.C, growth, others
            )
        dual = np.nan if self.plan.data.kernel.is_indefinite else to_objective * pairs.dual.sum()
        is_float64 = self._is_float64 or any(each.precision == "float64" for each in later.values())
        has_outputs = len(pairs.outputs) > 0 and is_converged
        weights, intercept = None, to_output * pairs.intercept
        if self.data.kernel.is_linear:
            weights, intercept = self._linear_model(support, coefficients, intercept, later)
        return Solved(
            support,
            coefficients,
            weights,
            intercept,
            products=(to_output**2 * pairs.norm)[:, None, None],
            certificate=Certificate.of(
                to_objective * pairs.primal.sum(), dual, pairs.violation.max(), is_converged
            ),
            rounds=pairs.rounds,
            precision="float64" if is_float64 else "float32",
            stopped_by=cause,
            negative_curvature=has_curved or any(e.negative_curvature for e in later.values()),
            starts=starts,
            outputs=to_output * pairs.outputs[:, None] if has_outputs else None,
        )

    def _linear_model(
        self,
        support: ndarray,
        coefficients: Any,
        intercept: ndarray,
        later: Mapping[int, SolvedPart],
    ) -> tuple[Any, ndarray]:
        """A `later` pair keeps its own w, which is what was audited."""
        data = self.data
        vectors = centred(as_floats(data.X[data.rows[support]]), data.origin)
        model = data.linear_model(coefficients @ vectors, intercept)
        if not later:
            return model.vectors, model.intercept
        order = np.arange(len(intercept))
        order[list(later)] = len(order) + np.arange(len(later))
        weights = stacked([model.vectors, *(part.weights for part in later.values())])
        intercept = np.concatenate([model.intercept, *(part.intercept for part in later.values())])
        return weights[order], intercept[order]

    def _take_best(
        self,
        later: Mapping[int, SolvedPart],
        to_objective: float,
        others: dict[int, WarmStart | None],
    ) -> dict[int, SolvedPart]:
        """Give each pair that SMO did not solve the best of its model, a `later` one and zero.

        Returns the later ones that were taken. Their warm starts go to `others`, and so do those
        that are no longer their pair's coefficients.
        """
        pairs, taken = self.pairs, {}
        at_zero = np.add.reduceat(pairs.costs, self.starts[:-1])[pairs.classes].sum(axis=1)
        is_waiting = pairs.status == WAITING
        pairs.primal[is_waiting], pairs.violation[is_waiting] = at_zero[is_waiting], 1.0
        may_be_warm = is_waiting & bool(len(self.given))
        for number in np.flatnonzero((pairs.status != SOLVED) & ~is_waiting | may_be_warm).tolist():
            others[number] = self._given(number) if is_waiting[number] else self._start_of(number)
            if is_waiting[number] or pairs.primal[number] > at_zero[number]:
                for run in self._runs(number):
                    run[:] = 0
                pairs.intercept[number] = pairs.norm[number] = 0
                pairs.primal[number], pairs.violation[number] = at_zero[number], 1.0
        for number, part in later.items():
            proof, others[number] = part.certificate, part.start
            pairs.rounds[number] += part.rounds
            if (
                proof.converged
                or is_waiting[number]
                or proof.primal < to_objective * pairs.primal[number]
            ):
                taken[number] = part
                if len(pairs.classes) > 1:
                    self._take(number, part)
        return taken

    def _take(self, number: int, part: SolvedPart) -> None:
        pairs, proof, amounts = self.pairs, part.certificate, part.coefficients[0]
        first, second = pairs.classes[number]
        for run in self._runs(number):
            run[:] = 0
        pairs.alpha[np.where(amounts > 0, second - 1, first), part.support] = abs(amounts)
        pairs.intercept[number], pairs.norm[number] = part.intercept[0], part.products[0, 0]
        pairs.primal[number], pairs.dual[number] = proof.primal, proof.dual
        pairs.violation[number] = proof.violation
