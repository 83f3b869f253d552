"""Column and constraint generation: a linear program solved in rounds, on the parts that matter.

At the optimum few weights are non-zero and most terms cost nothing. Each round solves for a working
set of both, adds to it what the answer violates, and leaves a usable model. HiGHS gets the dual:

    max Σ_n α_n r_n     with   0 ≤ α_n ≤ cost_n
                               |Σ_i β_it x_ik| ≤ penalty          for each working weight w_tk
                               Σ_i β_i = 0                        with an intercept
                               Σ_{n of row i} α_n / cost_n ≤ 1    if a row pays only for its worst

The weights are the multipliers of the second line, and the intercept those of the third.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import tasks
from allsvm.solvers.lp.highs import TOLERANCE, LinearProgram, RowRange, minimise
from allsvm.solvers.lp.terms import HingeTerms, MergedRows

# A relative violation that is not worth a round, and one that is rounding alone.
_NEGLIGIBLE, _ROUNDING = 1e-9, 1e-11
# The terms of the first round, and the weights that a round adds to each output. With more there
# are fewer rounds, and each takes longer.
_FIRST_TERMS, _NEW_WEIGHTS = 3000, 24
# The working set keeps what is within this share of binding. More saves rounds, and slows each.
_NEAR = 0.2
# The least penalty, beside a typical cost, that does not vanish in HiGHS's tolerance.
_SLIGHT_PENALTY = 1e-5


class Iterate(NamedTuple):
    alpha: np.ndarray  # (terms,)
    weights: np.ndarray  # (outputs, columns)
    intercept: np.ndarray  # (outputs,)


class Generation:
    """The program of some terms, on the `outputs` that they read.

    best, primal, violation : the iterate of the lowest objective so far, that objective, and its
        largest KKT violation
    dual : the highest lower bound so far
    """

    def __init__(
        self, terms: HingeTerms, rows: MergedRows, fit_intercept: bool, penalised: bool
    ) -> None:
        self.outputs = np.unique(terms.codes.indices)
        self.terms = replace(terms, codes=terms.codes[:, self.outputs])
        self._rows, self._fit_intercept, self.penalty = rows, fit_intercept, float(penalised)
        shape = len(self.outputs), len(rows.scales)
        self.best = Iterate(np.zeros(len(terms.rows)), np.zeros(shape), np.zeros(len(self.outputs)))
        self.primal, self.dual, self.violation = terms.loss(terms.margins), 0.0, 1.0
        self.finished = False

        self._working_terms = terms.rows % -(-len(terms.rows) // _FIRST_TERMS) == 0
        self._working_weights = np.zeros(shape, bool)
        self._working_weights[:, :: max(1, len(rows.scales) // _NEW_WEIGHTS)] = True
        self._has_all_weights = bool(self._working_weights.all())
        self._working_penalty = self.penalty
        if not (penalised or self._has_all_weights):
            # A few unpenalised columns would be fitted with huge weights that rounding ruins, so a
            # slight penalty stays until the columns are chosen.
            self._working_penalty = _SLIGHT_PENALTY * np.median(terms.costs) * rows.scales.max()

    def improve(self, is_late: Callable[[], bool]) -> None:
        """One round. If it is late before HiGHS begins, it raises OutOfTime and has no effect."""
        if (iterate := self._solve_working_set(is_late)) is None:
            self.finished = not is_late()
            return
        shortfalls = self._shortfalls(iterate)
        if not self.penalty and 0 < shortfalls.max() < TOLERANCE:
            # Separable but for rounding. A little longer, the weights cost exactly nothing.
            longer = 1 + 10 * TOLERANCE
            iterate = Iterate(iterate.alpha, longer * iterate.weights, longer * iterate.intercept)
            shortfalls = self._shortfalls(iterate)
        beta = self.terms.beta(iterate.alpha)
        correlations = np.abs(self._rows.features.T @ beta).T  # |Σ_i β_it x_ik|, shaped as weights
        missing = self._excess(correlations, beta, self._working_penalty)
        missing[self._working_weights | (missing <= _NEGLIGIBLE)] = 0
        missing_terms = (shortfalls > _NEGLIGIBLE) & ~self._working_terms
        self.finished = not (missing.any() or missing_terms.any())

        before = self.primal
        self._update_bounds(iterate, shortfalls, beta, correlations)
        if self.finished and self._working_penalty > self.penalty and self.primal > 0:
            self.finished, self._working_penalty = False, self.penalty

        # What is far from binding is dropped, but only after progress, or the rounds could cycle.
        if self.primal < (1 - TOLERANCE) * before:
            self._working_terms[:] = False
            if not self._has_all_weights:
                self._working_weights &= correlations >= (1 - _NEAR) * self._working_penalty
        self._working_terms |= shortfalls > -_NEAR
        for working, excess in zip(self._working_weights, missing, strict=True):
            worst = np.argsort(-excess, kind="stable")[:_NEW_WEIGHTS]
            working[worst] |= excess[worst] > 0

    def _solve_working_set(self, is_late: Callable[[], bool]) -> Iterate | None:
        """All other multipliers and weights are zero. None as for `minimise`."""
        terms, rows, penalty = self.terms[self._working_terms], self._rows, self._working_penalty
        alpha, weights, intercept = map(np.zeros_like, self.best)
        if not len(terms.rows):
            return Iterate(alpha, weights, intercept)
        # HiGHS's tolerances are absolute, so α is measured in `unit`, and each column in its scale.
        unit = float(np.median(terms.costs))
        if penalty:
            unit = float(np.clip(penalty / rows.scales.max(), _SLIGHT_PENALTY * unit, unit))

        ranges, codes = [], terms.codes.T.tocsr()
        for output, columns in enumerate(map(np.flatnonzero, self._working_weights)):
            to_beta = terms.by_row(codes[[output]].toarray()[0])
            for some in (columns[task] for task in tasks(len(columns), terms.n_rows)):
                check_time()
                sums = sparse.csc_array(rows.features[:, some] / rows.scales[some]).T @ to_beta
                limits = penalty / (unit * rows.scales[some])
                ranges.append(RowRange.of(-limits, sums, limits))
        if self._fit_intercept:
            ranges.append(RowRange.of(0.0, codes, 0.0))
        if terms.is_max:
            ranges.append(RowRange.of(-np.inf, terms.by_row(unit / terms.costs), 1.0))
        optimum = minimise(LinearProgram(-terms.margins, terms.costs / unit, ranges), is_late)
        if optimum is None:
            return None

        n_weights = np.count_nonzero(self._working_weights)
        weights[self._working_weights], others = np.split(-optimum.multipliers, [n_weights])
        if self._fit_intercept:
            intercept = others[: len(intercept)]
        alpha[self._working_terms] = np.clip(unit * optimum.x, 0, terms.costs)
        return Iterate(alpha, weights / rows.scales, intercept)

    def _shortfalls(self, iterate: Iterate) -> np.ndarray:
        return self.terms.shortfalls(self._rows.features @ iterate.weights.T + iterate.intercept)

    def _excess(self, correlations: np.ndarray, beta: np.ndarray, penalty: float) -> np.ndarray:
        """How far each weight's dual constraint is violated, relative to its sum or its limit."""
        sizes = np.outer(np.abs(beta).sum(axis=0), self._rows.scales)
        return (correlations - penalty) / sizes.clip(1e-300, penalty or np.inf)

    def _update_bounds(
        self, iterate: Iterate, shortfalls: np.ndarray, beta: np.ndarray, correlations: np.ndarray
    ) -> None:
        alpha, weights, intercept = iterate
        primal = self.penalty * float(np.abs(weights).sum()) + self.terms.loss(shortfalls)
        dual = float(alpha @ self.terms.margins - abs(beta.sum(axis=0) @ intercept))
        infeasibility = float(self._excess(correlations, beta, self.penalty).max(initial=0.0))
        if self.penalty:  # Scaled down, any α is feasible.
            self.dual = max(self.dual, dual / correlations.max(initial=1.0))
        elif infeasibility <= _ROUNDING:
            self.dual = max(self.dual, dual - float(np.vdot(correlations, np.abs(weights))))
        # The last iterate wins a tie, as its α is the optimal one.
        if primal <= self.primal * (1 + TOLERANCE * self.finished):
            slackness = abs(primal - dual) / float(self.terms.costs.sum())
            self.best, self.primal = iterate, primal
            self.violation = max(infeasibility, slackness) if primal else 0.0
        self.dual = min(self.dual, self.primal)
