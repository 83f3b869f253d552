"""A problem small enough to be one block: the whole Gram matrix, and no selection or cache."""

from collections import deque

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.known import add_known, sums_in_float64
from allsvm.problem.kkt import scan, scratch_for_scan, weights_of
from allsvm.problem.program import Problem, Program
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

_FITS_TO_REMEMBER = 10


class FullGramBackend(Backend):
    """See `Backend`. The Gram matrix outlives a `reset`.

    So do the last few fits' scores, as a search starts each fold from a multiple of its last fit.
    `memory` is room for the matrix in float64.
    """

    def __init__(
        self, data: TrainingRows, workers: Workers, memory: np.ndarray | None = None
    ) -> None:
        self.data, self.workers, self._memory = data, workers, memory
        self._all = np.arange(len(data.rows))
        self._gram: np.ndarray | None = None
        self._ended: deque[tuple[Program, np.ndarray, np.ndarray]] = deque(maxlen=_FITS_TO_REMEMBER)

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._gram is None or self._gram.dtype != dtype:
            self._gram = None  # Frees one matrix before the other is made.
            self._ended.clear()
            space, points = self.data.fastest_points(dtype, self.workers)
            self._gram = gram_matrix(space, points, self.workers, memory=self._memory)
            self._scale = Scale.of(space, points, is_split=False)
        return self._scale

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.alpha = problem, alpha
        known = self._remembered_scores(alpha)
        shape, dtype = (problem.program.n_working, len(alpha)), self.gram(self._all).dtype
        self._scores = np.zeros(shape, dtype) if known is None else known
        if known is None and alpha.any():
            self._add(self._all, self._weights())
        self._ended.append(
            (problem.program, alpha, self._scores)
        )  # Both are kept current from here on.

    def _remembered_scores(self, alpha: np.ndarray) -> np.ndarray | None:
        largest = alpha.argmax()
        for program, old, scores in self._ended:
            if program is self.problem.program and np.array_equal(old > 0, alpha > 0):
                factor = float(alpha.flat[largest] / (old.flat[largest] or 1.0))
                if np.allclose(alpha, factor * old, rtol=1e-15, atol=0):
                    return factor * scores
        return None

    def _weights(self) -> np.ndarray:
        weights = np.zeros(self._scores.shape[::-1])
        weights_of(self.problem.program.packed, self.problem.labels, self.alpha, weights)
        return weights

    def _add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        add_known(self.gram(self._all), rows, weights, self._scores, self.workers)

    def step(self, change: Change | None, request: BlockRequest) -> Block:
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

    def known_sums(
        self, vectors: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        if self._gram is None:  # The time ran out while it was being made.
            return None
        return sums_in_float64(self._gram, vectors, rows, weights, self.workers)

    def correct(self, errors: np.ndarray) -> None:
        self._scores -= errors
