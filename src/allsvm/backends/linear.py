"""The linear kernel: scores come from w itself, so there is no Gram matrix and no cache."""

from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.rows import TrainingRows, combine
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.features import Features
from allsvm.kernels.gram import gram_matrix
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers, tasks

# To size tasks: what a row's outputs and rare features count as, in dense features.
_WIDTH_OF_THE_REST = 128


class LinearBackend(Backend):
    """See `Backend`. Features may be float32 in a float64 space, and are then taken as exact."""

    def __init__(self, data: TrainingRows, workers: Workers) -> None:
        self.data, self.workers = data, workers
        self._dtype: np.dtype | None = None
        self._tiles: list[tuple[slice, Features]] = []
        self._by_feature: list[tuple[slice, sparse.csr_array]] = []

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._dtype is None or self._dtype != dtype:
            # Frees the features before others are made.
            self.features, self._tiles, self._by_feature = None, [], []
            for name in ("points", "scored"):
                self.__dict__.pop(name, None)
            self._dtype = dtype
            self.space, self.points = self.data.linear_points(dtype, self.workers)
            self.features = points = self.points
            width = points.dense.shape[1] + _WIDTH_OF_THE_REST
            if points.rare is not None:
                points.rare = _own_features_merged(points.rare)
                by_feature = sparse.csr_array(points.rare.T)
                spans = tasks(by_feature.shape[0], _WIDTH_OF_THE_REST)
                self._by_feature = [(span, by_feature[span]) for span in spans]
            # Kept, as slicing sparse rows copies them.
            self._tiles = [(span, points[span]) for span in tasks(len(points), width)]
        return Scale.of(self.space, self.points, is_split=False)

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        scores = np.zeros((problem.program.n_working, len(alpha)), self.space.dtype)
        self.scored = ScoredRows(np.arange(len(alpha)), problem, alpha.T, scores)
        if len(support := np.flatnonzero(alpha.any(axis=1))):
            self._add(support, problem.beta(alpha[support], support))

    def _combine(self, rows: np.ndarray, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ x_i beta_iᵀ over these rows, for the dense features and for the rare ones.

        The dense sums are in float64: large multipliers mostly cancel in them.
        """
        of_dense, rare = combine(self.points.dense, rows, beta, self.workers), self.points.rare
        if rare is None:
            return of_dense, of_dense[:0]
        of_rows, of_rare = (np.zeros((n, beta.shape[1]), self.space.dtype) for n in rare.shape)
        of_rows[rows] = beta

        def run(task: tuple[slice, Any]) -> None:
            span, features = task
            of_rare[span] = features @ of_rows

        self.workers.map(run, self._by_feature)
        return of_dense, of_rare

    def _add(self, rows: np.ndarray, beta: np.ndarray) -> None:
        dtype = self.space.dtype
        moves = [move.astype(dtype, copy=False) for move in self._combine(rows, beta)]

        def run(task: tuple[slice, Features]) -> None:
            span, tile = task
            self.scored.scores[:, span] += _products(tile, *moves).T

        self.workers.map(run, self._tiles)

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        if change is not None and len(change.rows):
            self.scored.take_multipliers(change)
            self._add(change.rows, change.beta)
        self.scored.scan(request.intercept, self.workers)
        return self.scored.block(request)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        points = self.points[rows]
        points.dense = points.dense.astype(self.space.dtype, copy=False)
        return gram_matrix(self.space, points, self.workers)

    def all_scores(self) -> np.ndarray:
        return self.scored.scores

    def correct(self, errors: np.ndarray) -> None:
        self.scored.scores -= errors


def _own_features_merged(X: sparse.csr_array) -> sparse.csr_array:
    """Rows with the same products, in which the features that only one row has are one for each.

    Most of the words and word pairs of a text are such, and w is too large for any cache with them.
    """
    counts = np.diff(X.tocsc().indptr)
    own = np.sqrt(X[:, counts == 1].power(2).sum(axis=1))
    merged = sparse.diags_array(own, format="csr")[:, own > 0]
    return sparse.hstack([X[:, counts > 1], merged], format="csr")


def _products(points: Features, of_dense: np.ndarray, of_rare: np.ndarray) -> np.ndarray:
    products = points.dense @ of_dense
    return products if points.rare is None else products + points.rare @ of_rare
