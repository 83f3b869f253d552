"""Cholesky's method with pivoting on a Gram matrix G, which is Gram–Schmidt in the kernel's space.

LAPACK's own cannot be interrupted, takes minutes at the largest `n_components`, and has one rule
for choosing pivots. Here the caller chooses them, a block at a time.
"""

import numpy as np
from scipy.linalg import lapack

from allsvm.kernels.spaces import Points
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans
from allsvm.training.nystroem.basis import Basis

# The side of a matrix product. BLAS is slow on smaller ones, and larger ones delay Ctrl-C.
BLOCK_SIZE = 256
# A point that adds less than this share of the largest kernel value only amplifies rounding.
_LEAST_RESIDUAL = 1e-10


class PivotedCholesky:
    """G = RᵀR + S on the points of a basis. R has a row for each pivot, and S is what they miss.

    pivots : (rank,), places among the points, in the order in which they were added
    residuals : (points,), the diagonal of S: each point's squared distance from the pivots' span
    least_residual : a point whose residual is no larger counts as inside that span
    """

    def __init__(self, basis: Basis, max_rank: int, workers: Workers) -> None:
        self._basis, self._workers = basis, workers
        self._blocks = spans(len(basis.points), BLOCK_SIZE)
        self._points_by_block = [basis.points[block] for block in self._blocks]
        self._factor = np.empty((max_rank, len(basis.points)))
        self.pivots = np.empty(0, np.int64)
        diagonals = workers.map(lambda p: self._gram(p, p).diagonal().copy(), self._points_by_block)
        self.residuals = np.concatenate(diagonals)
        self.least_residual = _LEAST_RESIDUAL * max(self.residuals.max(), 0.0)

    def shortlist(self, merits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A block of the points outside the span with the highest `merits`, and S among them."""
        check_time()
        outside = np.flatnonzero(self.residuals > self.least_residual)
        best = outside[np.argsort(-merits[outside], kind="stable")[:BLOCK_SIZE]]
        points, known = self._basis.points[best], self._factor[: len(self.pivots), best]
        return best, self._gram(points, points) - known.T @ known

    def is_complete(self) -> bool:
        """Whether the rank is at its limit, or all points are inside the span."""
        return len(self.pivots) == len(self._factor) or self.residuals.max() <= self.least_residual

    def add(self, pivots: np.ndarray, corner: np.ndarray) -> np.ndarray:
        """Returns the new rows of R. `corner` is the upper Cholesky factor of S at `pivots`."""
        old, new = np.split(self._factor[: len(self.pivots) + len(pivots)], [len(self.pivots)])
        points, known, inverse = self._basis.points[pivots], old[:, pivots], _inverse(corner)

        def fill(number: int) -> None:
            block, others = self._blocks[number], self._points_by_block[number]
            new[:, block] = inverse.T @ (self._gram(points, others) - known.T @ old[:, block])

        self._workers.map(fill, range(len(self._blocks)))
        new[:, pivots] = corner
        self.residuals -= np.einsum("ij,ij->j", new, new)
        self.residuals[pivots] = 0.0
        self.pivots = np.append(self.pivots, pivots)
        return new

    def inverse(self) -> np.ndarray:
        """U⁻¹, of shape (rank, rank), where the triangle U is R at the pivots' own columns."""
        inverse = np.zeros((len(self.pivots), len(self.pivots)))
        for new in spans(len(inverse), BLOCK_SIZE):
            columns = self._factor[: new.stop, self.pivots[new]]
            inverse[new, new] = _inverse(columns[new])
            above = columns[: new.start] @ inverse[new, new]
            for old in spans(new.start, BLOCK_SIZE):
                check_time()
                inverse[old, new] = -inverse[old, old.start : new.start] @ above[old.start :]
        return inverse

    def _gram(self, vectors: Points, rows: Points) -> np.ndarray:
        values = self._basis.tile(vectors, rows)
        if not np.isfinite(values).all():
            raise OverflowError
        return values


def _inverse(upper: np.ndarray) -> np.ndarray:
    return np.triu(lapack.dtrtri(upper)[0])
