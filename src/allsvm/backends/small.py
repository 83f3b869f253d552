"""A problem small enough to be one block: the whole Gram matrix, and no selection or cache."""

import numpy as np

from allsvm.backends.base import Block, Change, Request, Scale
from allsvm.backends.cpu import TrainingRows
from allsvm.backends.program import Problem
from allsvm.backends.scan import scan, scratch_for_scan, weights_of
from allsvm.kernels.expansion import add_known, gram_matrix, mixed
from allsvm.resources import Workers


class SmallBackend:
    """See `Backend`. The Gram matrix outlives a `reset`."""

    def __init__(self, data: TrainingRows, workers: Workers) -> None:
        self.data, self.workers = data, workers
        self._all = np.arange(len(data.rows))
        self._gram: np.ndarray | None = None

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._gram is None or self._gram.dtype != dtype:
            space = self.data.fastest_space(dtype, self.workers)
            points = space.embed(self.data.X, self.data.rows, self.workers)
            self._gram = gram_matrix(space, points, self.workers)
            self._scale = Scale(space.largest(points), space.rounding(points))
        return self._scale

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.alpha = problem, alpha
        self._scores = np.zeros((problem.program.n_working, len(alpha)), self.gram(self._all).dtype)
        if alpha.any():
            self._add(self._all, self._weights())

    def _weights(self) -> np.ndarray:
        weights = np.zeros(self._scores.shape[::-1])
        weights_of(self.problem.program.packed, self.problem.labels, self.alpha, weights)
        return weights

    def _add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        order = mixed(len(rows))
        add_known(self.gram(self._all), rows[order], weights, order, self._scores, self.workers)

    def step(self, change: Change | None, request: Request) -> Block:
        if change is not None:
            self._add(change.rows, change.weights)
        problem, dtype = self.problem, self._scores.dtype
        violations = np.empty(len(self._all), dtype)
        slackness = scan(
            problem.program.packed,
            problem.labels,
            problem.bounds.astype(dtype, copy=False),
            np.ascontiguousarray(self.alpha.T, dtype),
            self._scores,
            request.intercept,
            0,
            len(violations),
            violations,
            scratch_for_scan(dtype),
        )
        worst = max(0.0, float(violations.max()))
        return Block(self._all, self._scores.copy(), worst, slackness, True)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        assert self._gram is not None
        return self._gram

    def measure(self) -> np.ndarray:
        return self._scores

    def recompute(self, rows: np.ndarray) -> np.ndarray:
        return self.data.exact_scores(rows, self._weights(), self.workers)
