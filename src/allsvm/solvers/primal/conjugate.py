"""Newton's direction by conjugate gradients, where a factor would cost more."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.threads import Workers, spans
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.moves import Moves, add_product
from allsvm.solvers.settings import Settings

# They end once as many again, at the last one's gain, would add under this share of the gain.
_WORTH_GOING_ON, _MOST_ITERATIONS = 0.1, 1000
# A product of less work than this is not worth a second thread.
_WORK_FOR_A_THREAD = 1e7


class ConjugateGradients:
    def __init__(self, table: Constraints, rows: Rows, workers: Workers) -> None:
        self.table, self.rows, self.workers = table, rows, workers

    @cached_property
    def _mean_squares(self) -> ndarray:
        """Each weight's feature's, which make features of any unit alike."""
        rows = self.rows
        dense = np.einsum("ik,ik->k", rows.dense, rows.dense, dtype=float)
        rare = np.bincount(rows.columns, rows.values**2, rows.n_rare)
        return np.r_[np.tile(dense, rows.n_outputs), rare.repeat(rows.n_outputs)] / len(rows.dense)

    def solve(self, moves: Moves, now: Any, vector: ndarray, settings: Settings) -> int:
        """vector ← about Hessian⁻¹ vector. Returns the iterations that it took."""
        rows, count, width = self.rows, int(now["n_moves"]), self.rows.dense.shape[1]
        n_entries, sigma = int(moves.starts[count]), min(now["sigma"], now["most_sigma"])
        work = 2 * n_entries * now["read_price"]
        n_shares = 1 + (work > _WORK_FOR_A_THREAD) + int(work / WORK_BETWEEN_CHECKS)
        shares, own = spans(count, 1 + count // n_shares), np.ones(len(vector))
        own[rows.constant : rows.n_outputs * width : width] = now["damping"]
        inverse = 1 / (own + sigma * n_entries / rows.n_outputs * self._mean_squares)

        def of_share(share: slice) -> ndarray:
            total = np.zeros(len(vector))
            add_product(rows, moves, share.start, share.stop, search, total)
            return total

        residual, search, gained, turn = vector.copy(), inverse * vector, 0.0, 0
        squares, vector[:] = residual @ search, 0
        while turn < _MOST_ITERATIONS and not settings.is_late():
            product, turn = sum(self.workers.map(of_share, shares), own * search), turn + 1
            make_canonical(self.table, rows, product)
            if not (curvature := search @ product) > 0:
                break
            length = squares / curvature
            vector += length * search
            gained += length * squares
            if turn * length * squares < _WORTH_GOING_ON * gained:
                break
            residual -= length * product
            scaled = inverse * residual
            before, squares = squares, residual @ scaled
            search *= squares / before
            search += scaled
        make_canonical(self.table, rows, vector)
        return turn
