"""Cholesky's method with greedy pivots on a Gram matrix: Gram–Schmidt in the kernel's space.

Let z_a be the part of point a outside the span of the pivots so far, and call ‖z_a‖² its residual.
Each step takes the point of the largest gain. That is its residual, or, to pursue a function w,
⟨z_a, w⟩² / ‖z_a‖²: what it adds to the part of w that the span holds (matching pursuit).

LAPACK has only the first rule, and cannot be interrupted, so it gets a block of points at a time.
"""

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import ROWS_A_TILE
from allsvm.kernels.matrices import as_floats
from allsvm.kernels.spaces import Points
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# The side of a matrix product. BLAS is slow on smaller ones, and larger ones delay Ctrl-C.
BLOCK_SIZE = 256
# A point that adds less than this share of the largest kernel value only amplifies rounding.
_LEAST_RESIDUAL = 1e-10
# Updating every point after each step is slow, so steps are taken on a shortlist, while its best
# gain is this share of the best that was left out. A smaller share is faster and picks worse.
_THRESHOLD = 0.8


class Basis:
    """The functions k(x_a, ·), for the rows x_a at these places of `data`."""

    def __init__(self, data: TrainingRows, places: ndarray, dtype: DTypeLike) -> None:
        self.data, self.space = data, data.space(np.dtype(dtype))
        self.points = self.embed(places)

    def embed(self, places: ndarray) -> Points:
        """Only these rows are read, as X may be a memory-mapped file of any real type."""
        X, rows = self.data.X, self.data.rows[places]
        if not self.data.kernel.is_precomputed:
            X, rows = as_floats(X[rows]), np.arange(len(rows))
        return self.space.embed(X, rows, Workers())

    def tile(self, vectors: Points, rows: Points) -> ndarray:
        """k(vector, row), of shape (vectors, rows)."""
        values = np.empty((len(vectors), len(rows)), self.space.dtype)
        self.space.tile(vectors, rows, values)
        if not np.isfinite(values).all():
            raise OverflowError
        return values


def pivoted_cholesky(
    basis: Basis, max_rank: int, workers: Workers, w: ndarray | None = None
) -> tuple[ndarray, ndarray]:
    """The pivots, as places among the basis's points, and R (rank, points) with RᵀR ≈ their Gram.

    `w` (points, outputs) are the values of the function to pursue.
    """
    points, blocks = basis.points, spans(len(basis.points), BLOCK_SIZE)
    residuals = np.concatenate([basis.tile(points[b], points[b]).diagonal() for b in blocks])
    least = _LEAST_RESIDUAL * max(residuals.max(), 0.0)
    correlations = np.empty((len(points), 0)) if w is None else w.copy()  # ⟨z_a, w⟩
    factor, pivots = np.empty((max_rank, len(points))), np.empty(0, np.int64)
    while len(pivots) < max_rank and residuals.max() > least:
        check_time()
        old, gains = factor[: len(pivots)], _gains(residuals, correlations, least)
        shortlist, others = np.split(np.argsort(-gains, kind="stable"), [BLOCK_SIZE])
        listed, known = points[shortlist], old[:, shortlist]
        gram = basis.tile(listed, listed) - known.T @ known
        least_gain = _THRESHOLD * gains[others].max(initial=0.0)
        taken, corner = _greedy_steps(gram, correlations[shortlist], least, least_gain)
        if not (rank := min(len(taken), max_rank - len(pivots))):
            break
        picks, corner = shortlist[taken[:rank]], corner[:rank, :rank]
        new, inverse = factor[len(pivots) : len(pivots) + rank], _inverse(corner)
        _fill_rows(new, old, basis, picks, inverse, workers)
        new[:, picks] = corner
        correlations -= new.T @ (inverse.T @ correlations[picks])
        residuals -= np.einsum("ij,ij->j", new, new)
        residuals[picks], pivots = 0.0, np.append(pivots, picks)
    return pivots, factor[: len(pivots)]


def _gains(residuals: ndarray, correlations: ndarray, least: float) -> ndarray:
    """−1 for the points whose residual is no more than `least`."""
    gains = residuals
    if correlations.size:
        gains = np.vecdot(correlations, correlations) / np.maximum(residuals, least)
    return np.where(residuals > least, gains, -1.0)


def _greedy_steps(
    gram: ndarray, correlations: ndarray, least: float, least_gain: float
) -> tuple[list[int], ndarray]:
    """The points that are taken, in order, and the upper Cholesky factor of `gram` among them."""
    if not correlations.size:
        upper, order, rank, _ = lapack.dpstrf(gram, tol=max(least, least_gain))
        return list(order[:rank] - 1), np.triu(upper[:rank, :rank])
    factor, residuals, taken = np.empty_like(gram), gram.diagonal().copy(), list[int]()
    for step, row in enumerate(factor):
        gains = _gains(residuals, correlations, least)
        if not gains[best := int(gains.argmax())] >= least_gain:
            break
        length = np.sqrt(residuals[best])
        row[:] = (gram[best] - factor[:step, best] @ factor[:step]) / length
        correlations = correlations - row[:, None] * (correlations[best] / length)
        residuals -= row**2
        residuals[best] = 0.0
        taken.append(best)
    return taken, np.triu(factor[: len(taken), taken])


def _fill_rows(
    new: ndarray, old: ndarray, basis: Basis, picks: ndarray, inverse: ndarray, workers: Workers
) -> None:
    """The `new` rows of R, of the pivots `picks`. `inverse` is that of their own triangle."""
    vectors, known = basis.points[picks], old[:, picks]

    def fill(block: slice) -> None:
        values = basis.tile(vectors, basis.points[block])
        new[:, block] = inverse.T @ (values - known.T @ old[:, block])

    workers.map(fill, spans(len(basis.points), ROWS_A_TILE))


def inverse_at(pivots: ndarray, factor: ndarray) -> ndarray:
    """The inverse of the upper triangle factor[:, pivots], a block at a time."""
    inverse = np.zeros((len(pivots), len(pivots)))
    for new in spans(len(pivots), BLOCK_SIZE):
        columns = factor[: new.stop, pivots[new]]
        inverse[new, new] = _inverse(columns[new])
        above = columns[: new.start] @ inverse[new, new]
        for old in spans(new.start, BLOCK_SIZE):
            check_time()
            inverse[old, new] = -inverse[old, old.start : new.start] @ above[old.start :]
    return inverse


def _inverse(upper: ndarray) -> ndarray:
    return np.triu(lapack.dtrtri(upper)[0])
