"""The linear kernel: scores come from w itself, so there is no Gram matrix and no cache."""

from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.cpu.shard import Shard
from allsvm.backends.rows import TrainingRows, combine
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.spaces import Features
from allsvm.problem.kkt import weights_of
from allsvm.problem.program import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers, spans

_VALUES_A_TASK, _FEATURES_A_TASK = 2**19, 4096


class LinearBackend(Backend):
    """See `Backend`. Features may be float32 in a float64 space, and are then taken as exact."""

    def __init__(self, data: TrainingRows, workers: Workers) -> None:
        self.data, self.workers = data, workers
        self._dtype: np.dtype | None = None

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._dtype is None or self._dtype != dtype:
            # Frees the features before others are made.
            for name in ("points", "shard", "_by_feature"):
                self.__dict__.pop(name, None)
            self._dtype = dtype
            self.space, self.points = self.data.linear_points(dtype, self.workers)
            if self.points.rare is not None:
                self.points.rare = _own_features_merged(self.points.rare)
                by_feature = sparse.csr_array(self.points.rare.T)
                tasks = spans(by_feature.shape[0], _FEATURES_A_TASK)
                self._by_feature = [(span, by_feature[span]) for span in tasks]
            self._rows_a_task = max(64, _VALUES_A_TASK // (self.points.dense.shape[1] + 128))
        return Scale.of(self.space, self.points, is_split=False)

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        program, n_rows = problem.program, len(problem.labels)
        weights = np.zeros((n_rows, program.n_working))
        self.shard = Shard(
            self.space,
            program.constraints,
            np.arange(n_rows),
            self.points,
            problem.labels,
            problem.bounds,
            alpha.T,
            np.zeros((program.n_working, n_rows), self.space.dtype),
            ColumnCache(np.empty(0, self.space.dtype), n_rows, 0),
        )
        weights_of(program.packed, problem.labels, alpha, weights)
        support = np.flatnonzero(weights.any(axis=1))
        if len(support):
            self._add(support, weights[support])

    def _combine(self, rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ x_i weights_iᵀ over these rows, for the dense features and for the rare ones.

        The dense sums are in float64: large multipliers mostly cancel in them.
        """
        of_dense, rare = combine(self.points.dense, rows, weights, self.workers), self.points.rare
        if rare is None:
            return of_dense, of_dense[:0]
        of_rows, of_rare = (np.zeros((n, weights.shape[1]), self.space.dtype) for n in rare.shape)
        of_rows[rows] = weights

        def run(task: tuple[slice, Any]) -> None:
            span, features = task
            of_rare[span] = features @ of_rows

        self.workers.map(run, self._by_feature)
        return of_dense, of_rare

    def _add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        dtype = self.space.dtype
        moves = [move.astype(dtype, copy=False) for move in self._combine(rows, weights)]

        def run(span: slice) -> None:
            tile: Any = self.shard.tile(span)
            self.shard.scores[:, span] += _products(tile, *moves).T

        self.workers.map(run, spans(len(self.points), self._rows_a_task))

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        if change is not None and len(change.rows):
            self.shard.take_multipliers(change)
            self._add(change.rows, change.weights)
        violation, slackness = self.shard.scan(request.intercept, self.workers)
        rows = self.shard.worst(request.keep, request.size, violation)
        return Block(rows, self.shard.scores.take(rows, axis=1), violation, slackness, True)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        points = self.points[rows]
        points.dense = points.dense.astype(self.space.dtype, copy=False)
        return gram_matrix(self.space, points, self.workers)

    def measure(self) -> np.ndarray:
        return self.shard.scores

    def correct(self, errors: np.ndarray) -> None:
        self.shard.scores -= errors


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
