"""A problem small enough to be one block: the whole Gram matrix, and no selection or cache."""

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.rows import TrainingRows
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.expansion import Lines
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.picking import COST_OF_PICKING, picked_sums
from allsvm.kernels.stored import add_stored
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers


class FullGramBackend(Backend):
    """See `Backend`. The Gram matrix outlives a `reset`."""

    def __init__(self, data: TrainingRows, workers: Workers) -> None:
        self.data, self.workers = data, workers
        self._all, self._gram = np.arange(len(data.rows)), np.empty(0)

    def prepare(self, dtype: np.dtype) -> Scale:
        if not self._gram.size or self._gram.dtype != dtype:
            self._gram = np.empty(0)  # Frees one matrix before the other is made.
            space, points = self.data.fastest_points(dtype, self.workers)
            self._gram = gram_matrix(space, points, self.workers)
            self._scale, self._cost = Scale.of(space, points, is_split=False), space.cost
        return self._scale

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.alpha = problem, alpha
        self._scores = problem.first_scores(self._gram.dtype)
        if alpha.any():
            add_stored(self._gram, self._all, problem.beta(alpha), self._scores, self.workers)

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        if change is not None:
            add_stored(self._gram, change.rows, change.beta, self._scores, self.workers)
        scored = ScoredRows(self._all, self.problem, self.alpha.T, self._scores)
        scored.scan(request.intercept, self.workers)
        return Block(self._all, self._scores.copy(), scored.violation, scored.slackness, True)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        return self._gram

    def sums_from_memory(
        self, vectors: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        if self._cost < COST_OF_PICKING:
            return None
        return picked_sums(Lines(vectors, self._gram), rows, weights, self.workers)

    def all_scores(self) -> np.ndarray:
        return self._scores

    def correct(self, errors: np.ndarray) -> None:
        self._scores -= errors
