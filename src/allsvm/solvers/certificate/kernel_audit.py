"""The audit of a kernel model, for which scoring every row again would cost as much as the fit.

A row is cleared if a bound on its rounding cannot change the verdict. The others are summed afresh
from kernel values in memory, if those are dear. Those still in doubt are scored by the model
itself, and at last by the model in float64.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Scale
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.model.model import Model
from allsvm.problem.state import Change, State
from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.solvers.certificate.audit import Audit
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.certificate.score_rounding import ScoreRounding, largest_by_row
from allsvm.solvers.settings import Settings

# Errors may widen the relative gap by this many times the limit. Less means more rows to rescore.
_SHARE_OF_GAP = 4


class KernelAudit(Audit):
    def note_reset(self, dtype: np.dtype, scale: Scale, state: State) -> None:
        super().note_reset(dtype, scale, state)
        self.sizes = self.data.sizes(self.backend.workers)
        self.rounding = ScoreRounding(self.sizes, scale, self.problem.program.n_working)
        if state.alpha.any() or self.problem.offsets is not None:
            self.rounding.add(np.arange(len(state.alpha)), self.problem.beta(state.alpha), 0.0)

    def note_change(self, change: Change, largest_score: float) -> None:
        self.rounding.add(change.rows, change.beta, largest_score)

    def _errors_of(self, outputs: ndarray) -> ndarray:
        if self.problem.offsets is not None:  # They are rounded with the scores.
            outputs = np.abs(outputs) + np.abs(self.problem.offsets)
        return bound_of(self.rounding.deviations(outputs), self.dtype)

    def _rescore(self, evidence: Evidence, limit: float, settings: Settings) -> ndarray:
        """Once the fit is overdue, the evidence keeps the errors that it has."""
        stages = _Stages(self, evidence, limit)
        evidence.precision = self.dtype.name  # It may have been gathered in an earlier one.
        # A user's kernel may be unsymmetric or round coarsely, which no bound of ours covers.
        checks_all = self.data.kernel.is_given and settings.returns_model
        with suppress(OutOfTime), abandoned_once(settings.is_overdue):
            stages.run(checks_all)
            return stages.violations
        evidence.errors += limit * checks_all
        return stages.violations


class _Stages:
    """One pass of them over one `Evidence`. `violations` is by row, without the errors."""

    def __init__(self, audit: KernelAudit, evidence: Evidence, limit: float) -> None:
        self.audit, self.evidence, self.limit = audit, evidence, limit
        self.program, self.dtype, self.depth = audit.problem.program, audit.dtype, audit.scale.depth
        self.violations = evidence.row_violations(audit.problem, slice(None))

    def run(self, checks_all: bool) -> None:
        audit, evidence, rows = self.audit, self.evidence, np.arange(len(self.violations))
        # In float64 it mostly suffices to suppose that all the terms err alike.
        at_worst = evidence.errors * 3 * math.sqrt(len(rows) * audit.rounding.n_changes)
        if not at_worst.any() or (at_worst.max() < 1e-6 * self.limit and not checks_all):
            evidence.errors = at_worst
            return
        self._terms = Terms(audit.sizes, evidence.coefficients)
        self._of_totals = self._terms.of_totals(largest_by_row(evidence.outputs))
        # The solver's products may be exact where the model's are not, and both round.
        depth = self.depth or audit.data.space(self.dtype).depth
        evidence.errors += math.sqrt(2) * self._errors_of_one_pass(rows, depth)
        if not (checks_all or len(rows := self._in_doubt())):
            return
        weights = self._weights(len(rows))
        model = self._model(weights)
        if self.dtype != np.float64 and not checks_all:
            rows = self._left_after_summing_afresh(model, weights, rows)
        if len(rows):
            self._take_sums(audit.backend.evaluate(model, rows), rows, model, 1.0)
        rows = rows[self._could_violate()[rows]]
        if len(rows) and self.dtype != np.float64:
            self._score_in_float64(replace(model, precision="float64"), rows)
        if checks_all:
            evidence.errors += bound_of(self._terms.deviations(0.0), audit.sizes.precision)

    def _could_violate(self) -> ndarray:
        return self.violations + self.program.sensitivity * self.evidence.errors > self.limit

    def _in_doubt(self) -> ndarray:
        """Those that could violate, and all support vectors if their errors widen the gap much."""
        alpha, in_doubt = self.evidence.state.alpha, self._could_violate()
        amounts = alpha @ np.ones(alpha.shape[1])
        costs = self.audit.problem.row_costs * np.count_nonzero(alpha, axis=1)
        # The objective is between half of Σα and all of it, and a row's loss errs by cost × error.
        widening = self.program.sensitivity * self.evidence.errors @ (costs + amounts)
        if widening > _SHARE_OF_GAP * self.limit * amounts.sum():
            in_doubt |= amounts > 0
        return np.flatnonzero(in_doubt)

    def _weights(self, n_rows: int) -> ndarray:
        """A kernel of distances gets further outputs, Σ β² k, which give a sharper bound."""
        coefficients = self.evidence.coefficients
        if self.audit.data.kernel.is_distance and n_rows > coefficients.shape[1]:
            return np.hstack([coefficients, coefficients**2])
        return coefficients

    def _model(self, weights: ndarray) -> Model:
        check_time()
        model = self.audit.data.kernel_model(weights, self.dtype.name, self.audit.backend.workers)
        self.evidence.vectors = model.vectors
        return model

    def _left_after_summing_afresh(self, model: Model, weights: ndarray, rows: ndarray) -> ndarray:
        """That sheds the rounding of all the rounds. Returns the rows that are still in doubt."""
        vectors = np.flatnonzero(weights.any(axis=1))
        if (sums := self.audit.backend.sums_from_memory(vectors, weights[vectors], rows)) is None:
            return rows
        self._take_sums(sums, rows, model, math.sqrt(2))  # These values round, and the model's too.
        return rows[self._could_violate()[rows]]

    def _take_sums(self, sums: ndarray, rows: ndarray, model: Model, factor: float) -> None:
        """They are of `_weights`, and err by `factor` times as much as one pass of the model."""
        outputs, squares = np.hsplit(sums, [self.program.n_outputs])
        errors = self._errors_of_one_pass(rows, max(self.depth, model.depth), squares)
        self._replace(rows, outputs, factor * errors)

    def _score_in_float64(self, model: Model, rows: ndarray) -> None:
        """Where float32 is then seen to be too coarse, the model must predict in float64."""
        evidence, errors = self.evidence, self.evidence.errors[rows]
        exact = self.audit.backend.evaluate(model, rows)[:, : self.program.n_outputs]
        in_float64 = errors * float(np.finfo(np.float64).eps / np.finfo(self.dtype).eps)
        # Twice the largest difference, as BLAS rounds a row differently in another batch.
        errors = np.minimum(errors, 2 * np.abs(exact - evidence.outputs[rows]).max())
        self._replace(rows, exact, errors + in_float64)
        if (self.program.sensitivity * errors[self._could_violate()[rows]] > self.limit / 2).any():
            evidence.precision, evidence.errors[rows] = "float64", in_float64

    def _errors_of_one_pass(
        self, rows: ndarray, depth: float, squares: ndarray | None = None
    ) -> ndarray:
        """Bounds for one evaluation of the model. `squares` has each row's Σ β² k by output."""
        program, terms = self.program, self._terms
        # Each output's sums round on their own, so their errors partly cancel in a code.
        share = min(1.0, math.sqrt(program.constraints.norms.max()) / (program.sensitivity or 1.0))
        near = 1.0 if squares is None or not squares.size else terms.nearness(squares.max(axis=1))
        of_terms = terms.deviations(depth, share)[rows] * near
        return bound_of(of_terms + self._of_totals[rows], self.dtype)

    def _replace(self, rows: ndarray, outputs: ndarray, errors: ndarray) -> None:
        self.evidence.outputs[rows], self.evidence.errors[rows] = outputs, errors
        self.violations[rows] = self.evidence.row_violations(self.audit.problem, rows)
