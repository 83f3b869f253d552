"""The model and the multipliers of a linear fit so far, and the pass that scores all rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints, beta_of
from allsvm.problem.kkt import FAR, max_violation, squared_violation, sum_violation
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers, tasks
from allsvm.solvers.primal.features import add_rows, own_part, shared_part
from allsvm.solvers.primal.structure import has_separate_outputs
from allsvm.solvers.primal.working import Working, working_set

# The constant feature's square, as a share of a typical ‖x‖². With less the intercept creeps under
# coordinate steps, and with more every step is short.
_CONSTANT_SHARE = 0.05
# A row counts for so many medians at most in what is typical.
_MOST_MEDIANS = 30
# Separate programs get a thread each from this price of a pass. Less is mostly Python.
_PRICE_FOR_THREADS = 2e7
# What the Python around one round costs.
PRICE_OF_CALLS = 2e6


class Iterate:
    """`alpha` and `weights` change in place, and `measure` brings the rest up to date.

    n_programs : 1, or the number of outputs where those are separate. Each has a run of `weights`,
        and `table` and `rows` are as one of them sees those.
    constant : the constant feature's value, which is zero without an intercept
    at_constant : where its weights are, one for each working output
    offsets : (rows or none, working outputs), in the scores: the problem's, and an audit's mending
    scores : (rows, working outputs), without the intercept
    aim : the violation that the scores must be able to show
    unit : about how far gradients are from zero at first, which for classes is the margin of 1
    violations, by_program, violation : each multiplier's, each program's largest, and the largest
    read_price, pass_price : what one score and `measure` cost, in the multiply-adds of a product
    """

    def __init__(
        self, problem: Problem, rows: Rows, alpha: ndarray, aim: float, workers: Workers
    ) -> None:
        self.problem = problem if problem.offsets is None else replace(problem, offsets=None)
        self.alpha, self.workers, self.aim = alpha, workers, aim
        self.largest_norm = float(rows.norms.max())
        program = problem.program
        (n_rows, width), n_outputs = rows.dense.shape, program.n_working
        sizes, costs = np.sort(rows.norms[:: 1 + n_rows // 64]), problem.row_costs
        most = _MOST_MEDIANS * sizes[len(sizes) // 2] or np.inf
        self.typical_norm = float(np.minimum(sizes, most).sum()) / len(sizes) or 1.0
        self.mean_cost = float(costs.sum()) / max(int(np.count_nonzero(costs)), 1) or 1.0
        self.least_cost = float(costs.min(initial=self.mean_cost, where=costs > 0))
        self.unit = _unit_of(problem, self.typical_norm)
        # With a small C, multipliers are too small to move the intercept unless it is large.
        square = max(_CONSTANT_SHARE * self.typical_norm, 0.05 * self.unit / self.mean_cost)
        self.constant = float(rows.dense.dtype.type(square**0.5)) * problem.fit_intercept
        rows.dense[:, rows.constant] = self.constant
        self.n_programs = n_outputs if has_separate_outputs(program) else 1
        self.table, own = program.constraints, n_outputs // self.n_programs
        if self.n_programs > 1:
            self.table = self.table._replace(outputs=0 * self.table.outputs, metric=np.ones(1))
        n_weighted, norms = min(own, self.table.n_weighted), rows.norms + self.constant**2
        self.rows = rows._replace(norms=norms, n_outputs=own, n_weighted=n_weighted)
        pitch = width + rows.n_rare * (self.n_programs > 1)
        self.at_constant = slice(rows.constant, n_outputs * pitch, pitch)
        self.weights = np.zeros(n_outputs * (width + rows.n_rare))
        self.offsets, self.scores = np.empty((0, n_outputs)), np.empty((n_rows, n_outputs))
        if problem.offsets is not None:
            self.offsets = np.ascontiguousarray(program.working_scores(problem.offsets).T)
        self.violations, self.violation = np.empty(alpha.shape, np.float32), np.inf
        self._tasks, n_entries = tasks(n_rows, width + n_outputs), len(rows.values) / n_rows
        self.read_price = 4 * width + 80 + 60 * n_entries
        of_scores = n_outputs * (1.5 * width + 20 * n_entries)
        self.pass_price = n_rows * (of_scores + 100 * alpha.shape[1] + 200) + PRICE_OF_CALLS
        self.has_threads = self.n_programs > 1 and self.pass_price > _PRICE_FOR_THREADS

    @property
    def intercept(self) -> ndarray:
        return self.constant * self.weights[self.at_constant]

    def sums_cancel(self) -> bool:
        """Whether the rounding of Σ β x could show in the scores, as with a clock for a feature."""
        is_exact = self.rows.dense.dtype == np.float64 and not self.rows.n_rare
        return is_exact and 1e-15 * self.largest_norm * float(self.alpha.sum()) > self.aim

    @cached_property
    def largest_features(self) -> ndarray:
        """The size of each dense one, but zero for the constant."""
        dense = self.rows.dense
        is_feature = np.arange(dense.shape[1]) < self.rows.constant
        return np.maximum(dense.max(axis=0), -dense.min(axis=0)) * is_feature

    def add(self, places: ndarray, steps: ndarray) -> None:
        """Add to the weights what these changes of some rows' multipliers add to Σ β x."""
        problem, own = self.problem, self.rows.n_outputs
        beta = beta_of(problem.constraints, problem.labels[places], steps)
        for t, weights in enumerate(self.weights.reshape(self.n_programs, -1)):
            add_rows(self.rows, places, beta[:, t * own : (t + 1) * own].copy(), weights)

    def for_programs(
        self, run: Callable[[int, ndarray], Any], numbers: list[int], chosen: ndarray
    ) -> list[Any]:
        """`run` of each of these programs, and the flat places of its `chosen` multipliers."""
        count, by_program = self.n_programs, chosen.reshape(-1, self.n_programs).T

        def of_one(t: int) -> Any:
            places = by_program[t].nonzero()[0]
            return run(t, places if count == 1 else places * count + t)

        return self.workers.map(of_one, numbers) if self.has_threads else list(map(of_one, numbers))

    def working_set(self, places: ndarray) -> Working:
        return working_set(self.problem, self.alpha, self.offsets, places)

    def measure(self) -> None:
        problem, intercept, weights = self.problem, self.intercept, self._for_products(self.weights)
        of_rows = problem.labels, problem.row_costs, self.alpha, self.scores
        given = problem.constraints, *of_rows, intercept[None]

        def run(span: slice) -> ndarray:
            self._score(*weights, span, self.scores)
            scratch = np.zeros((3, self.alpha.shape[1]))
            _scan(*given, span.start, span.stop, scratch, self.violations)
            return scratch[2]

        worst = reduce(np.maximum, self.workers.map(run, self._tasks))
        self.violation = float(worst.max())
        self.by_program = worst.tolist() if self.n_programs > 1 else [self.violation]

    def scores_of(self, weights: ndarray) -> ndarray:
        scores, given = np.empty_like(self.scores), self._for_products(weights)
        self.workers.map(lambda span: self._score(*given, span, scores), self._tasks)
        return scores

    def _for_products(self, weights: ndarray) -> tuple[ndarray, ndarray]:
        """The dense features' (features, outputs), and the rare ones' in that order, but flat."""
        rows, width, n_outputs = self.rows, self.rows.dense.shape[1], self.scores.shape[1]
        by_output = weights[: self.at_constant.stop].reshape(n_outputs, -1)
        of_dense = by_output[:, : rows.constant]
        if rows.dense.dtype == np.float32:
            size = math.sqrt(np.vecdot(of_dense, of_dense).max() * self.largest_norm)
            of_dense = of_dense.astype(np.float32) if 1e-7 * size < self.aim / 30 else of_dense
        of_rare = (
            by_output[:, width:].T.ravel() if self.n_programs > 1 else weights[by_output.size :]
        )
        return of_dense.T, of_rare

    def _score(self, of_dense: ndarray, of_rare: ndarray, span: slice, scores: ndarray) -> None:
        rows, out = self.rows, scores[span]
        np.matmul(rows.dense[span, : rows.constant], of_dense, out=out)
        if rows.n_rare:
            _add_rare_scores(rows, span.start, of_rare, out)
        if len(self.offsets):
            out += self.offsets[span]


def _unit_of(problem: Problem, typical_norm: float) -> float:
    if problem.offsets is None and problem.balance is None:
        return 1.0
    unit = float(np.abs(problem.constraints.margins).max())
    if (offsets := problem.offsets) is not None:
        unit += float(np.abs(offsets - problem.fit_intercept * offsets.mean(axis=0)).mean())
    if not unit and problem.balance is not None:  # Multipliers of this mass mostly cancel in w.
        unit = 0.01 * typical_norm * float(np.abs(problem.balance).max())
    return unit or 1.0


@compiled
def _add_rare_scores(rows: Rows, first: int, weights: ndarray, scores: ndarray) -> None:
    stride = np.uint64(scores.shape[1])
    for i in range(len(scores)):
        line = scores[i]
        for entry in range(rows.starts[first + i], rows.starts[first + i + 1]):
            value, of_feature = rows.values[entry], weights[rows.columns[entry] * stride :]
            if line.size == 1:  # The loop would take longer to begin.
                line[0] += value * of_feature[0]
                continue
            for t in range(line.size):
                line[t] += value * of_feature[t]


@compiled
def _scan(
    table: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    scores: ndarray,
    intercept: ndarray,
    first: int,
    last: int,
    scratch: ndarray,
    violations: ndarray,
) -> None:
    """Fill in the violations of these rows. The last line of `scratch` gets each column's worst.

    `intercept` is a matrix of one row, like that of `scores`.
    """
    y, n_columns = np.uint64(len(table.margins)), np.uint64(alpha.shape[1])
    margins, each, worst = scratch[0], scratch[1], scratch[2]
    for i in range(np.uint64(first), np.uint64(last)):
        if np.uint64(labels[i]) != y:
            y = np.uint64(labels[i])
            for j in range(n_columns):
                of_intercept = shared_part(table, y, intercept, 0) + own_part(
                    table, y, j, intercept, 0
                )
                margins[j] = table.margins[y, j] - of_intercept
        shared = shared_part(table, y, scores, i)
        if table.is_max:
            for j in range(n_columns):
                gradient = margins[j] - shared - own_part(table, y, j, scores, i)
                each[j] = gradient if table.costs[y, j] else -FAR
            worst[0] = max(worst[0], max_violation(each, alpha[i], row_costs[i], each))
            for j in range(n_columns):
                violations[i, j] = each[j]
            continue
        for j in range(n_columns):
            gradient = margins[j] - shared - own_part(table, y, j, scores, i)
            cost = row_costs[i] * table.costs[y, j]
            if table.is_squared:
                violation = squared_violation(gradient, alpha[i, j], cost)
            else:
                violation = sum_violation(gradient, alpha[i, j], cost)
            violations[i, j], worst[j] = violation, max(worst[j], violation)
