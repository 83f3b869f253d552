"""Checks the model that a fit would return, on every row.

The solver's own scores carry the rounding of every round. A row counts as optimal only if a bound
on that, and on the model's own rounding, cannot change the verdict. Each other row is scored by the
model, and if that does not settle it, in float64. A linear model is cheap, and scores all rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Backend, Scale
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.model.model import Model
from allsvm.problem.kkt import scan, scratch_for_scan
from allsvm.problem.program import Problem
from allsvm.problem.state import State
from allsvm.runtime.compiled import compiled
from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.solvers.settings import Settings

_FLOAT64 = np.dtype(np.float64)
# Errors may widen the gap by this many times the limit.
_SHARE_OF_GAP = 4
# A solver in float32 takes a multiplier within 10⁻⁶ of its bound to be at it.
_NEARLY = {"float32": 1 - 2e-6, "float64": 1.0}


@dataclass(eq=False)
class Reading:
    """A state, and what is known of its model's outputs less their intercept.

    coefficients, outputs : (rows, outputs)
    errors : (rows,), bounds how far an output is from the exact one, and from any that is predicted
    precision : that in which the model must predict
    weights : the w_t of a linear kernel
    vectors : the support vectors, if they have been fetched
    """

    state: State
    coefficients: ndarray
    outputs: ndarray
    errors: ndarray
    precision: str
    weights: Any = None
    vectors: Any = None
    violation: float = np.inf
    # The part of `violation` that more rounds cannot remove.
    allowance: float = 0.0


class Audit:
    """One fit's. It hears of all that is added to the backend's scores."""

    def __init__(self, problem: Problem, backend: Backend) -> None:
        self.problem, self.backend, self.data = problem, backend, backend.data
        self.is_linear = self.data.kernel.is_linear
        self._last: Reading | None = None

    def begin(self, dtype: np.dtype, scale: Scale, state: State) -> None:
        """The backend has made its scores afresh, in this precision."""
        self.dtype, self.scale = dtype, scale
        self._n_additions, self._history = 0, np.zeros((2, self.problem.program.n_working))
        self._of_scores = 0.0
        if not self.is_linear:
            self._sizes = self.data.sizes(self.backend.workers)
            if state.alpha.any():
                self.note(np.arange(len(state.alpha)), state.weights(self.problem), 0.0)

    def note(self, rows: ndarray, weights: ndarray, largest_score: float) -> None:
        """These rows' columns have been added, with these weights."""
        if not self.is_linear:
            self._n_additions += 1
            self._of_scores += largest_score**2 * (1 + len(rows) / 256)
            totals, amplitudes = np.zeros((2, weights.shape[1])), self._sizes.amplitudes
            _add_history(weights, rows, amplitudes, self.scale.is_split, totals, self._history)

    def first_reading(self, state: State, scores: ndarray) -> Reading:
        """From the backend's working scores. Its intercept is the one that a model would have."""
        program = self.problem.program
        intercept = program.code_span @ (program.outputs_of(state.intercept) @ program.code_span)
        state = State(state.alpha, program.working_of(intercept))
        coefficients = program.outputs_of(state.weights(self.problem))
        outputs = program.outputs_of(scores.astype(np.float64).T)
        errors = np.zeros(len(outputs))
        if not self.is_linear:
            of_sums, squares = self._history.max(axis=1)
            of_kernel = self._sizes.growth(self.scale.depth) ** 2 * squares
            of_scores = self._of_scores + self._n_additions * _largest_by_row(outputs) ** 2
            roundings = self._sizes.amplitudes * np.sqrt(of_sums + of_kernel) + np.sqrt(of_scores)
            errors = bound_of(roundings, self.dtype)
        return Reading(state, coefficients, outputs, errors, self.dtype.name)

    def settle(self, reading: Reading, limit: float, settings: Settings) -> None:
        """Sharpen a first reading wherever its errors could take a violation past `limit`.

        Once the fit is overdue, it keeps the errors that it has.
        """
        self._reading, self._violations = reading, np.empty(len(reading.outputs))
        every = np.arange(len(reading.outputs))
        if self.is_linear:
            self._settle_linear(every)
        else:
            self._take(every, None, reading.errors)
            # A user's kernel may be unsymmetric or round coarsely, which no bound of ours covers.
            checks_all = self.data.kernel.is_given and settings.returns_model
            reading.precision = self.dtype.name  # It may have been read in an earlier one.
            try:
                with abandoned_once(settings.is_overdue):
                    self._settle_kernel(every, limit, checks_all)
            except OutOfTime:
                reading.errors += limit * checks_all
        allowances = self.problem.program.sensitivity * reading.errors
        worst = int(np.argmax(self._violations + allowances))
        reading.violation = max(0.0, float(self._violations[worst] + allowances[worst]))
        reading.allowance = float(allowances[worst])

    def _settle_linear(self, every: ndarray) -> None:
        """w grows by what has changed, so that rounds after a failed check mend its rounding."""
        reading, data, last, workers = self._reading, self.data, self._last, self.backend.workers
        if last is None:
            reading.weights = data.linear_weights(reading.coefficients, workers)
        else:
            change = reading.coefficients - last.coefficients
            reading.weights = last.weights + data.linear_weights(change, workers)
        intercept = self.problem.program.outputs_of(reading.state.intercept)
        model = data.linear_model(reading.weights, intercept)
        outputs = self.backend.evaluate(model, every) - intercept
        self._take(every, outputs, data.linear_errors(reading.weights, self.scale.largest, workers))
        reading.precision, self._last = "float64", reading

    def _settle_kernel(self, rows: ndarray, limit: float, checks_all: bool) -> None:
        """Each stage costs more than the last, and takes only the rows that are still in doubt."""
        reading, alpha = self._reading, self._reading.state.alpha
        # In float64 it mostly suffices to suppose that all the terms err alike.
        at_worst = reading.errors * 3 * math.sqrt(len(rows) * self._n_additions)
        if not at_worst.any() or (at_worst.max() < 1e-6 * limit and not checks_all):
            reading.errors = at_worst
            return
        self._terms = Terms(self._sizes, reading.coefficients)
        self._of_totals = self._terms.of_totals(_largest_by_row(reading.outputs))
        self._amounts = alpha @ np.ones(alpha.shape[1])
        self._costs = self.problem.bounds * np.count_nonzero(alpha, axis=1)
        # The solver's products may be exact where the model's are not, and both round.
        depth = self.scale.depth or self.data.space(self.dtype).depth
        reading.errors += math.sqrt(2) * self._errors_of_one_pass(rows, depth)
        if not (checks_all or len(rows := self._in_doubt(rows, limit))):
            return
        model = self._make_model(len(rows))
        if not checks_all:
            self._sum_known_values(model, rows)
            rows = self._in_doubt(rows, limit)
        if len(rows):
            self._score_by_model(model, rows)
            rows = rows[self._could_violate(limit)[rows]]
        if len(rows) and self.dtype != _FLOAT64:
            model = replace(model, precision="float64")
            self._score_in_float64(model, rows, limit)
        if checks_all:
            reading.errors += bound_of(self._terms.deviations(0.0), self._sizes.precision)

    def _errors_of_one_pass(
        self, rows: ndarray, depth: float, squares: ndarray | None = None, sums_round: bool = True
    ) -> ndarray:
        """`squares` has each row's Σ β² k by output, if those are known."""
        program, terms = self.problem.program, self._terms
        # Each output's sums round on their own, so their errors partly cancel in a code.
        share = min(1.0, math.sqrt(program.constraints.norms.max()) / (program.sensitivity or 1.0))
        near = 1.0 if squares is None or not squares.size else terms.nearness(squares.max(axis=1))
        deviations = (
            terms.deviations(depth, share * sums_round)[rows] * near
            + self._of_totals[rows] * sums_round
        )
        return bound_of(deviations, self.dtype)

    def _make_model(self, n_rows: int) -> Model:
        """With further outputs that tell how near each row's vectors are, if those will pay."""
        check_time()
        coefficients = self._reading.coefficients
        if self.data.kernel.is_radial and n_rows > coefficients.shape[1]:
            coefficients = np.hstack([coefficients, coefficients**2])
        model = self.data.kernel_model(coefficients, self.dtype.name, self.backend.workers)
        self._reading.vectors = model.vectors
        return model

    def _sum_known_values(self, model: Model, rows: ndarray) -> None:
        support = np.flatnonzero(self._reading.coefficients.any(axis=1))
        weights = np.ascontiguousarray(model.coefficients.T)
        if (sums := self.backend.known_sums(support, weights, rows)) is not None:
            outputs, squares = np.hsplit(sums, [self.problem.program.n_outputs])
            of_kernel = self._errors_of_one_pass(rows, self.scale.depth, squares, sums_round=False)
            # Only on a lattice may the model's space differ, and asking has a cost.
            of_model = self._errors_of_one_pass(rows, self.scale.depth or model.depth, squares)
            self._take(rows, outputs, np.hypot(of_kernel, of_model))

    def _score_by_model(self, model: Model, rows: ndarray) -> None:
        depth, n_outputs = max(self.scale.depth, model.depth), self.problem.program.n_outputs
        outputs, squares = np.hsplit(self.backend.evaluate(model, rows), [n_outputs])
        self._take(rows, outputs, self._errors_of_one_pass(rows, depth, squares))

    def _score_in_float64(self, model: Model, rows: ndarray, limit: float) -> None:
        """Where float32 is then seen to be too coarse, the model must predict in float64."""
        reading, program = self._reading, self.problem.program
        exact = self.backend.evaluate(model, rows)[:, : program.n_outputs]
        # Twice the largest difference, as BLAS rounds a row differently in another batch.
        errors = np.minimum(reading.errors[rows], 2 * np.abs(exact - reading.outputs[rows]).max())
        in_float64 = reading.errors[rows] * float(np.finfo(_FLOAT64).eps / np.finfo(self.dtype).eps)
        self._take(rows, exact, errors + in_float64)
        if (program.sensitivity * errors[self._could_violate(limit)[rows]] > limit / 2).any():
            reading.precision, reading.errors[rows] = "float64", in_float64

    def _could_violate(self, limit: float) -> ndarray:
        return self._violations + self.problem.program.sensitivity * self._reading.errors > limit

    def _in_doubt(self, rows: ndarray, limit: float) -> ndarray:
        """Those that could violate by over `limit`, and support vectors that widen the gap much."""
        errors, amounts = self.problem.program.sensitivity * self._reading.errors, self._amounts
        in_doubt = self._could_violate(limit)
        # The objective is between half of Σα and all of it, and a row's loss errs by cost × error.
        if errors @ (self._costs + amounts) > _SHARE_OF_GAP * limit * amounts.sum():
            in_doubt |= amounts > 0
        return rows[in_doubt[rows]]

    def _take(self, rows: ndarray, outputs: ndarray | None, errors: Any) -> None:
        """Better outputs and errors for some rows, and so their violations."""
        reading, problem = self._reading, self.problem
        picked = slice(None) if len(rows) == len(reading.errors) else rows
        reading.errors[picked] = errors
        if outputs is not None:
            reading.outputs[picked] = outputs
        violations = np.empty(len(rows))
        scan(
            problem.program.packed,
            problem.labels[picked],
            problem.bounds[picked] * _NEARLY[self.dtype.name],
            np.ascontiguousarray(reading.state.alpha[picked].T),
            problem.program.working_scores(reading.outputs[picked]),
            reading.state.intercept,
            0,
            len(rows),
            violations,
            scratch_for_scan(_FLOAT64),
        )
        self._violations[picked] = violations


def _largest_by_row(values: ndarray) -> ndarray:
    return np.maximum(values.max(axis=1), -values.min(axis=1))


@compiled
def _add_history(
    weights: ndarray,
    rows: ndarray,
    amplitudes: ndarray,
    is_split: bool,
    totals: ndarray,
    history: ndarray,
) -> None:
    """By output, the squared roundings of a change's sums, and the squares of its terms.

    Terms of both signs are mixed in a sum. If it `is_split`, those of one sign may pile up first.
    A term meets up to 200 roundings in a chunk's sum and one for each later chunk of 32 or more;
    each has a fifth of a rounding's square as its variance.
    """
    for a in range(rows.size):
        for t in range(weights.shape[1]):
            term = abs(weights[a, t]) * amplitudes[rows[a]]
            totals[0, t] += term
            totals[1, t] += term * term
    for t in range(weights.shape[1]):
        history[0, t] += totals[1, t] * (40 + rows.size / 160)
        history[0, t] += totals[0, t] ** 2 * (1 + rows.size / 64) * is_split
        history[1, t] += totals[1, t]
