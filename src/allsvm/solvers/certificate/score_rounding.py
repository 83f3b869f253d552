"""The rounding that a backend's scores gather, change after change.

As in kernels/rounding.py, roundings add as independent errors do. All figures here are variances,
in squared roundings of the number 1.
"""

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Scale
from allsvm.kernels.rounding import RowSizes
from allsvm.runtime.compiled import compiled


class ScoreRounding:
    def __init__(self, sizes: RowSizes, scale: Scale, n_working: int) -> None:
        self.sizes, self.scale, self.n_changes = sizes, scale, 0
        # By output: from summing the changes' terms, and the squares of those terms.
        self._of_sums, self._squares = np.zeros((2, n_working))
        self._of_scores = 0.0

    def add(self, rows: ndarray, beta: ndarray, largest_score: float) -> None:
        """These rows' columns, times `beta`, have been added to scores of at most this size."""
        sizes, squares = np.zeros((2, beta.shape[1]))
        _sum_terms(beta, rows, self.sizes.amplitudes, sizes, squares)
        self.n_changes += 1
        self._squares += squares
        # A term meets up to 200 roundings in its chunk's sum, and one for each later chunk of 32 or
        # more. Each has a fifth of a squared rounding as its variance.
        self._of_sums += squares * (200 + len(rows) / 32) / 5
        if self.scale.is_split:  # Then terms of one sign may pile up, in each sum of 64 columns.
            self._of_sums += sizes * sizes * (1 + len(rows) / 64)
        # A score is rounded whenever a sum is added to it, which is once in 256 columns at most.
        self._of_scores += largest_score**2 * (1 + len(rows) / 256)

    def deviations(self, outputs: ndarray) -> ndarray:
        """The standard deviation of each row's error, where `outputs` is (rows, outputs)."""
        of_kernel = self.sizes.growth(self.scale.depth) ** 2 * self._squares.max()
        of_scores = self._of_scores + self.n_changes * largest_by_row(outputs) ** 2
        return self.sizes.amplitudes * np.sqrt(self._of_sums.max() + of_kernel) + np.sqrt(of_scores)


def largest_by_row(values: ndarray) -> ndarray:
    return np.maximum(values.max(axis=1), -values.min(axis=1))


@compiled
def _sum_terms(
    beta: ndarray, rows: ndarray, amplitudes: ndarray, sizes: ndarray, squares: ndarray
) -> None:
    for a in range(rows.size):
        for t in range(beta.shape[1]):
            term = abs(beta[a, t]) * amplitudes[rows[a]]
            sizes[t] += term
            squares[t] += term * term
