"""Checks the model that a fit would return, on every row.

The solver's own scores carry the rounding of every round, so they prove nothing alone. An audit
turns them into `Evidence`: outputs, each with a bound on its error, and so one on the violation.
"""

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Scale
from allsvm.backends.linear import AnyBackend
from allsvm.backends.weighted_sums import rounding_of_sums
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change, State
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.settings import Settings


class Audit:
    """One fit's. It is told of all that is added to the backend's scores."""

    def __init__(self, problem: Problem, backend: AnyBackend) -> None:
        self.problem, self.backend, self.data = problem, backend, backend.data

    def note_reset(self, dtype: np.dtype, scale: Scale, state: State) -> None:
        """The backend has made its scores afresh, in this precision."""
        self.dtype, self.scale = dtype, scale

    def note_change(self, change: Change, largest_score: float) -> None:
        """The backend has added this change to its scores."""

    def evidence_from(self, state: State, scores: ndarray) -> Evidence:
        """From the backend's scores alone. Its intercept is the one that a model would have."""
        program = self.problem.program
        intercept = program.code_span @ (program.outputs_of(state.intercept) @ program.code_span)
        state = State(state.alpha, program.working_of(intercept))
        coefficients = program.outputs_of(self.problem.beta(state.alpha))
        outputs = program.outputs_of(scores.astype(np.float64).T)
        return Evidence(state, coefficients, outputs, self._errors_of(outputs), self.dtype.name)

    def verify(self, evidence: Evidence, limit: float, settings: Settings) -> None:
        """Set `evidence.violation`, after rescoring rows that errors could take past `limit`."""
        violations = self._rescore(evidence, limit, settings)
        allowances = self.problem.program.sensitivity * evidence.errors
        worst = int(np.argmax(violations + allowances))
        evidence.violation = max(0.0, float(violations[worst] + allowances[worst]))
        evidence.allowance = float(allowances[worst])

    def _errors_of(self, outputs: ndarray) -> ndarray:
        """A bound for each row, where these are the backend's scores."""
        raise NotImplementedError

    def _rescore(self, evidence: Evidence, limit: float, settings: Settings) -> ndarray:
        """Improve its outputs and errors. Returns each row's violation by those outputs."""
        raise NotImplementedError


class LinearAudit(Audit):
    """A linear model is cheap to evaluate, so it scores every row itself."""

    _last: Evidence | None = None
    # The solver's own w, and the largest size of each feature, where Σ β x cancels most digits.
    suggested: tuple[ndarray, ndarray] | None = None

    def _errors_of(self, outputs: ndarray) -> ndarray:
        return np.zeros(len(outputs))  # All are replaced before any is trusted.

    def _rescore(self, evidence: Evidence, limit: float, settings: Settings) -> ndarray:
        data, last, workers = self.data, self._last, self.backend.workers
        if last is None:
            evidence.weights = data.linear_weights(evidence.coefficients, workers)
        else:  # w grows by what has changed, so that rounds after a failed audit mend its rounding.
            change = evidence.coefficients - last.coefficients
            evidence.weights = last.weights + data.linear_weights(change, workers)
        of_norm = self._take_suggested(evidence)
        intercept = self.problem.program.outputs_of(evidence.state.intercept)
        model = data.linear_model(evidence.weights, intercept)
        evidence.outputs[:] = self.backend.evaluate(model, np.arange(len(data.rows))) - intercept
        evidence.errors[:] = data.linear_errors(evidence.weights, self.scale.largest, workers)
        evidence.errors += of_norm
        evidence.norm_error = data.norm_error(model, workers)
        if self.problem.program.centred:  # The codes cannot see what rounding leaves of their mean.
            evidence.errors += np.abs(evidence.outputs.mean(axis=1))
        evidence.precision, self._last = "float64", evidence
        return evidence.row_violations(self.problem, slice(None))

    def _take_suggested(self, evidence: Evidence) -> float:
        """Take those of its weights that are the sums but for rounding, as they score far better.

        Returns an error for every output that covers what this could hide in the multipliers' ‖w‖².
        """
        if self.suggested is None:
            return 0.0
        weights, largest = self.suggested
        rounding = rounding_of_sums(evidence.coefficients, largest)
        is_near = np.abs(weights - evidence.weights) <= rounding
        evidence.weights = np.where(is_near, weights, evidence.weights)
        return float(4 * np.vdot(rounding, rounding) / (evidence.state.alpha.sum() or 1.0))
