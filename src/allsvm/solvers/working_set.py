"""Which rows a round solves for: the worst violators, and some of the last block's.

The worst violators mostly pull one way, and Σβ = 0 would hold them still. So each block keeps some
rows that lie on their margins, for them to trade with.
"""

import numpy as np
from numpy import ndarray

from allsvm.backends.base import MOST_BLOCK_ROWS, Block, BlockRequest
from allsvm.kernels.ordering import places_of_largest, pseudo_random
from allsvm.problem.problem import Problem
from allsvm.solvers.subproblem import Subproblem

# A larger block needs fewer rounds, and longer to solve. A cold start begins with a quarter of it,
# which spares the columns of rows that it will not need.
_BLOCK_ROWS = 1024
# Keeping more leaves less room for violators.
_SHARE_TO_KEEP = 0.35
# So many free multipliers can all be kept, from block to block.
_FEW_FREE = 400


class WorkingSet:
    def __init__(self, problem: Problem, alpha: ndarray) -> None:
        self.problem, self.size = problem, _BLOCK_ROWS if alpha.any() else _BLOCK_ROWS // 4
        self._kept = np.empty(0, np.int64)
        self._free_by_row = np.count_nonzero(problem.free_mask(alpha), axis=1)

    def request(self, intercept: ndarray, everywhere: bool) -> BlockRequest:
        return BlockRequest(intercept, self._kept, self.size, everywhere)

    def holds_all_free(self, block: Block) -> bool:
        """They may be few. Also, a backend gives another number of rows if no others matter."""
        return len(block.rows) != self.size or self._has_few_free()

    def blocks_of_free_rows(self) -> float:
        """How many the rows with a free multiplier would fill."""
        return max(1.0, np.count_nonzero(self._free_by_row) / self.size)

    def is_crowded(self) -> bool:
        """Whether free multipliers outnumber the rows, and fill several blocks."""
        return self._free_by_row.sum() > len(self._free_by_row) and self.blocks_of_free_rows() >= 2

    def _has_few_free(self) -> bool:
        return self._free_by_row.sum() < _FEW_FREE

    def follow(self, block: Block, solved: Subproblem) -> None:
        """Choose the rows to keep from a block that has just been solved."""
        if len(block.rows) == len(self.problem.labels):
            return
        n_free = np.count_nonzero(solved.problem.free_mask(solved.alpha), axis=1)
        self._free_by_row[block.rows], count = n_free, int(_SHARE_TO_KEEP * self.size)
        if self._has_few_free():
            count = max(count, min(int(np.count_nonzero(n_free)), 2 * count))
        # Free rows come first, then others that violate, then the nearest to violating. Among
        # equals, newcomers go first, so that the kept rows change.
        is_new = np.ones(len(self.problem.labels), bool)
        is_new[self._kept] = False
        merit = 1 + pseudo_random(block.rows**2) + is_new[block.rows] + 2 * (n_free > 0)
        merit = np.where(solved.violations < 0, solved.violations, merit)
        self._kept = block.rows[places_of_largest(merit, count)]

    def grow(self, n_changed: int) -> None:
        """Over many rows, larger blocks need fewer passes, but only if their rows are used."""
        n_blocks = 8 if self.is_crowded() else 16
        most = min(max(_BLOCK_ROWS, len(self.problem.labels) // n_blocks), MOST_BLOCK_ROWS)
        wanted = min(3 * n_changed, _BLOCK_ROWS if self._has_few_free() else most)
        self.size = max(self.size, wanted // 32 * 32)  # Lines are then whole vectors.
