"""One linear program, solved in rounds on the weights and constraints that matter.

At the optimum few weights are non-zero and most constraints are slack. Each round has HiGHS solve
for a part of both, then takes in those that the answer violates, and leaves a usable model.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.machines import Table
from allsvm.solvers.lp.highs import Program, minimise
from allsvm.solvers.lp.rows import MergedRows, bands

EXACT = 1e-7  # HiGHS's own tolerance, on the program as we scale it.
_NEGLIGIBLE, _ROUNDING = 1e-9, 1e-11
_NEW_WEIGHTS_AN_OUTPUT = 24
_FIRST_CONSTRAINTS = 3000
_NEAR_MARGIN = 0.5


class LinearProgram:
    """Some constraints and the outputs that they name, with the best solution so far.

    Constraint n is that of row `row_of[n]`, and row `kinds[n]` of `codes`.
    """

    def __init__(
        self,
        table: Table,
        codes: sparse.csr_array,
        kinds: np.ndarray,
        row_of: np.ndarray,
        rows: MergedRows,
        fit_intercept: bool,
        penalised: bool,
    ) -> None:
        self.outputs = np.unique(codes[kinds].indices)
        self.codes = codes[kinds][:, self.outputs]
        self.margins = table.margin.ravel()[kinds]
        self.costs = table.cost.ravel()[kinds] * rows.bounds[row_of]
        self.rows, self.row_of, self.is_max = rows, row_of, table.loss == "max"
        self.to_rows = sparse.eye_array(len(rows.labels), format="csc")[:, row_of]
        self.fit_intercept, self.penalty = fit_intercept, float(penalised)
        self.weights = np.zeros((len(self.outputs), rows.features.shape[1]))
        self.intercept, self.alpha = np.zeros(len(self.outputs)), np.zeros(len(kinds))
        self.primal = self._objective(self.weights, self.margins)
        self.dual, self.violation, self.finished = 0.0, 1.0, False

        self.watched = row_of % -(-len(kinds) // _FIRST_CONSTRAINTS) == 0
        self.admitted = np.zeros(self.weights.shape, bool)
        self.admitted[:, :: max(1, self.weights.shape[1] // _NEW_WEIGHTS_AN_OUTPUT)] = True
        self.working_penalty = self.penalty
        if not (penalised or self._few_weights):
            # A few unpenalised columns are fitted with huge weights that rounding ruins, so a
            # slight penalty stays until the columns are chosen.
            self.working_penalty = 1e-5 * float(np.median(self.costs) * rows.scales.max())

    def improve(self, is_late: Callable[[], bool]) -> None:
        """One round: solve for the admitted weights on the watched constraints, and choose anew.

        Raises OutOfTime, and changes nothing, if it is late before HiGHS has the program.
        """
        answer = self._solve_part(is_late)
        if answer is None:
            return
        alpha, weights, intercept = answer
        scores = self.rows.features @ weights.T + intercept
        short = self.margins - self.codes.multiply(scores[self.row_of]).sum(axis=1)
        if not self.penalty and 0 < short.max() < EXACT:
            # Separable but for rounding. A little longer, the weights cost exactly nothing.
            weights, intercept = weights * (1 + 10 * EXACT), intercept * (1 + 10 * EXACT)
            short += 10 * EXACT * (short - self.margins)
        beta = (self.to_rows @ self.codes.multiply(alpha[:, None])).toarray()
        pull = np.abs(self.rows.features.T @ beta).T
        size = np.maximum(np.outer(np.abs(beta).sum(axis=0), self.rows.scales), 1e-300)

        def excess(penalty: float) -> np.ndarray:
            """Each dual constraint's violation, relative to its terms where they are small."""
            return (pull - penalty) / (np.minimum(size, penalty) if penalty else size)

        primal = self._objective(weights, short)
        value = float(alpha @ self.margins - abs(beta.sum(axis=0) @ intercept))
        infeasible = float(excess(self.penalty).max(initial=0.0))
        if self.penalty:
            self.dual = max(self.dual, value / max(1.0, pull.max(initial=0.0)))
        elif infeasible <= _ROUNDING:  # Here no scaling can mend α.
            self.dual = max(self.dual, value - float(np.vdot(pull, np.abs(weights))))

        wanted = excess(self.working_penalty)
        wanted[self.admitted | (wanted <= _NEGLIGIBLE)] = 0
        self.finished = not (wanted.any() or (short[~self.watched] > _NEGLIGIBLE).any())
        progress = primal < 0.999 * self.primal
        if primal <= self.primal * (1 + EXACT * self.finished):
            self.alpha, self.weights, self.intercept = alpha, weights, intercept
            slackness = abs(primal - value) / float(self.costs.sum())
            self.primal, self.violation = primal, max(infeasible, slackness) if primal else 0.0
        if self.finished and self.working_penalty > self.penalty and self.primal > 0:
            self.finished, self.working_penalty = False, self.penalty
        self.dual = min(self.dual, self.primal)

        if progress:  # Dropping at other times could cycle.
            self.watched[:] = False
            self.admitted &= (pull >= 0.9 * self.working_penalty) | self._few_weights
        self.watched |= short > -_NEAR_MARGIN
        self._admit(wanted)

    @property
    def _few_weights(self) -> bool:
        return self.weights.shape[1] < 2 * _NEW_WEIGHTS_AN_OUTPUT

    def _admit(self, wanted: np.ndarray) -> None:
        for admitted, want in zip(self.admitted, wanted, strict=True):
            count = _NEW_WEIGHTS_AN_OUTPUT + np.count_nonzero(admitted) // 2
            worst = np.argsort(-want, kind="stable")[: min(4 * count, np.count_nonzero(want))]
            # Spread over the worst, as neighbouring rows give nearly the same kernel column.
            admitted[worst[:: max(1, len(worst) // count)]] = True

    def _objective(self, weights: np.ndarray, short: np.ndarray) -> float:
        losses = self.costs * np.maximum(0, short)
        if self.is_max:
            losses = self.to_rows.multiply(losses).max(axis=1).toarray()
        return float(self.penalty * np.abs(weights).sum() + losses.sum())

    def _solve_part(
        self, is_late: Callable[[], bool]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """α, from the dual scaled to about 1; its multipliers are the weights and the intercept."""
        alpha, weights = np.zeros_like(self.alpha), np.zeros_like(self.weights)
        intercept = np.zeros_like(self.intercept)
        if not self.watched.any():
            return alpha, weights, intercept
        codes, costs = self.codes[self.watched].tocsc(), self.costs[self.watched]
        to_rows = self.to_rows[:, self.watched]
        unit, scales = float(np.median(costs)), self.rows.scales
        if self.working_penalty:  # At a large C the penalty must not vanish in HiGHS's tolerance.
            unit = float(np.clip(self.working_penalty / scales.max(), 1e-5 * unit, unit))
        reach = self.working_penalty / (unit * scales[np.nonzero(self.admitted)[1]])

        def block(matrix: Any, low: float, high: float) -> tuple[Any, ...]:
            matrix = sparse.csr_array(matrix)
            return low, high, matrix.indptr, matrix.indices, matrix.data

        # Each admitted weight has a row, Σβx less a variable of its own that is within its reach.
        blocks, row = [], 0
        for t, admitted in enumerate(self.admitted):
            signed, columns = to_rows.multiply(codes[:, [t]].T).tocsr(), np.flatnonzero(admitted)
            for band in bands(len(columns), to_rows.shape[0]):
                some = columns[band]
                sums = sparse.csc_array(self.rows.features[:, some] / scales[some]).T @ signed
                own = -sparse.eye_array(len(some), len(reach), k=row, format="csr")
                blocks.append(block(sparse.hstack([sums, own]), 0.0, 0.0))
                row += len(some)
        if self.fit_intercept:
            blocks.append(block(codes.T, 0.0, 0.0))
        if self.is_max:
            blocks.append(block(to_rows.multiply(unit / costs), -np.inf, 1.0))
        program = Program(
            np.append(-self.margins[self.watched], 0 * reach),
            np.append(0 * costs, -reach),
            np.append(costs / unit, reach),
            blocks,
        )
        if (optimum := minimise(program, is_late)) is None:
            self.finished = not is_late()
            return None
        x, multipliers = optimum
        alpha[self.watched] = np.clip(unit * x[: len(costs)], 0, costs)
        weights[self.admitted] = -multipliers[:row]
        if self.fit_intercept:
            intercept = -multipliers[row : row + len(intercept)]
        return alpha, weights / scales, intercept
