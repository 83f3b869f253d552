"""Picks the candidate rows whose span, in the kernel's space, holds most of a function w.

This is orthogonal matching pursuit: a Cholesky factorisation of the candidates' Gram matrix that
takes as its next pivot the one that adds most of w.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.linalg import solve_triangular

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.spaces import Points, as_floats
from allsvm.runtime.threads import Workers, spans
from allsvm.training.nystroem import LEAST_PIVOT, points_of

# Picks are made among the best few, and only then are all candidates brought up to date.
_FINALISTS, _PICKS = 192, 48
# A candidate that is nearly in the span adds its part of w only with a huge coefficient.
_SOFTENING = 0.05
_ROWS_A_TILE, _TILES_A_WAVE = 128, 8


class Pursuit:
    """`candidates` are places among the rows.

    Each has a part outside the span: `lengths` is its square, and `products` its product with w.
    Once `is_late`, the work is cut short and its result is of no use.
    """

    def __init__(
        self, data: TrainingRows, candidates: ndarray, is_late: Callable[[], bool]
    ) -> None:
        self.data, self.candidates, self.is_late = data, candidates, is_late
        self.space, self.points = points_of(data, candidates, np.float64)
        pieces = (self.points[span] for span in spans(len(candidates), _ROWS_A_TILE))
        self.lengths = np.concatenate([self._tile(few, few).diagonal() for few in pieces])
        self.least = 10 * LEAST_PIVOT * max(float(self.lengths.max()), 0.0)

    def _tile(self, vectors: Points, rows: Points) -> ndarray:
        tile = np.empty((len(vectors), len(rows)))
        self.space.tile(vectors, rows, tile)
        return tile

    def values_of(self, weights: ndarray, workers: Workers) -> ndarray:
        """Σ_i weights_i k(x_i, ·) at the candidates."""
        support = np.flatnonzero(weights.any(axis=1))

        def values_from(span: slice) -> ndarray:
            places = support[span]
            X = as_floats(self.data.X[self.data.rows[places]])
            rows = self.space.embed(X, np.arange(len(places)), Workers())
            return self._tile(self.points, rows) @ weights[places]

        tiles = spans(len(support), _ROWS_A_TILE)
        values = np.zeros((len(self.points), weights.shape[1]))
        for wave in spans(len(tiles), _TILES_A_WAVE):
            if self.is_late():
                break
            values = sum(workers.map(values_from, tiles[wave]), values)
        if not (np.isfinite(values).all() and np.isfinite(self.lengths).all()):
            raise OverflowError
        return values

    def choose(self, count: int, values: ndarray) -> ndarray:
        """Up to `count` candidates, ascending, for the w that has these values at them."""
        self.products, self.picked = values.copy(), np.empty(0, np.int64)
        self.factor = np.empty((count, len(values)))
        while len(self.picked) < count and not self.is_late() and len(picks := self._next_picks()):
            self._take(picks)
        return np.sort(self.candidates[self.picked])

    def _gains(self, products: ndarray, lengths: ndarray) -> ndarray:
        """Once w is all in the span, the longest candidates are the best."""
        softened = np.maximum(lengths, self.least) + _SOFTENING * max(self.lengths.mean(), 1e-300)
        gains = ((products / np.sqrt(softened)[:, None]) ** 2).sum(axis=1) + 1e-30 * lengths
        return np.where(lengths > self.least, gains, -1.0)

    def _next_picks(self) -> ndarray:
        done, gains = self.factor[: len(self.picked)], self._gains(self.products, self.lengths)
        best = np.argsort(-gains, kind="stable")[: min(_FINALISTS, np.count_nonzero(gains >= 0))]
        if not len(best):
            return best
        points, within = self.points[best], done[:, best]
        gram, products = self._tile(points, points) - within.T @ within, self.products[best]
        picks: list[int] = []
        for _ in range(min(_PICKS, len(self.factor) - len(done))):
            gains = self._gains(products, gram.diagonal())
            if gains[pick := int(gains.argmax())] < 0:
                break
            shares = gram[pick] / gram[pick, pick]
            products = products - np.outer(shares, products[pick])
            gram = gram - np.outer(shares, gram[pick])
            picks.append(pick)
        return best[picks]

    def _take(self, picks: ndarray) -> None:
        done = self.factor[: len(self.picked)]
        lines = self._tile(self.points[picks], self.points) - done[:, picks].T @ done
        corner = np.linalg.cholesky(lines[:, picks])
        lines = solve_triangular(corner, lines, lower=True)
        self.products -= lines.T @ solve_triangular(corner, self.products[picks], lower=True)
        self.lengths -= (lines * lines).sum(axis=0)
        self.lengths[picks], self.factor[len(done) :][: len(picks)] = 0.0, lines
        self.picked = np.append(self.picked, picks)
