"""Nesterov's acceleration across rounds, as in Fercoq and Richtárik's APPROX.

Where thousands of multipliers are free, each block moves a short way along directions that the
kernel hardly sees, and the next pass moves on the same way. So blocks take the kernel for a share
of what it is, which makes their steps too long, and read *lagging* scores, which follow by that
share and then drift after the true ones. The multipliers stay within their bounds throughout.
Extrapolating them instead would need clipping, which throws the scores far off.
"""

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest
from allsvm.backends.scored_rows import ScoredRows
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change

# The share falls no lower. Less goes further on the hardest problems, and overshoots on others.
_LEAST_SHARE = 0.2


class Acceleration:
    """It holds the lagging scores. The backend's stay true, so a fit can stop at any round."""

    def __init__(self, problem: Problem, alpha: np.ndarray, backend: Backend) -> None:
        self.share, self._backend, self._last = 1.0, backend, backend.all_scores().copy()
        self._lagging = ScoredRows(np.arange(len(alpha)), problem, alpha.T, self._last.copy())

    def step(self, change: Change, request: BlockRequest, n_blocks: float) -> Block:
        """The next block, once the backend has applied the change. A pass takes `n_blocks`."""
        lagging, scores, drift = self._lagging, self._backend.all_scores(), self.share / n_blocks
        lagging.take_multipliers(change)
        lagging.scores += self.share * (scores - self._last)
        lagging.scores += drift * (scores - lagging.scores)
        self._last[:] = scores
        self.share = max(self.share * (1 - drift / 2), _LEAST_SHARE)
        lagging.scan(request.intercept, self._backend.workers)
        return lagging.block(request)
