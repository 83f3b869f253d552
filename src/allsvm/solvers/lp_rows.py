"""The rows of a linear program, in a form that does not depend on how they were given.

Such a program may have many optima, and which one HiGHS finds depends on the order of its rows.
"""

from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.cpu import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.spaces import centre_of
from allsvm.resources import Workers


class MergedRows:
    """The rows with any weight, equal ones merged, sorted by class and content.

    firsts : for each merged row, one of the given rows that it stands for
    features : (merged rows, columns), the centred features in CSC, or the Gram matrix
    scales : (columns,), each column's largest size
    centre : (columns,), what was taken off the features
    """

    def __init__(
        self, data: TrainingRows, labels: np.ndarray, bounds: np.ndarray, fit_intercept: bool
    ) -> None:
        self._data, self._live = data, np.flatnonzero(bounds > 0)
        given, precomputed = data.rows[self._live], data.kernel.name == "precomputed"
        content = data.X[np.ix_(given, given)] if precomputed else data.X[given]
        firsts, self._merged_into = _distinct(content, labels[self._live])
        # Sorted by a fixed projection, which neither a shift nor the order of a precomputed
        # kernel's columns changes.
        content = np.sort(content[np.ix_(firsts, firsts)]) if precomputed else content[firsts]
        content = _canonical(content)
        place = content @ np.random.default_rng(0).random(content.shape[1])
        order = np.lexsort([place, labels[self._live[firsts]]])
        firsts, self._merged_into = firsts[order], np.argsort(order)[self._merged_into]
        self.firsts = self._live[firsts]
        self.labels = labels[self.firsts]
        self.bounds = np.bincount(self._merged_into, bounds[self._live])
        self._shares = bounds[self._live] / self.bounds[self._merged_into]

        self.features: Any
        if data.kernel.name == "linear":
            features = content[order]
            self.centre = fit_intercept * centre_of(features, np.arange(len(firsts)))
            ones = sparse.csr_array(np.ones((len(firsts), 1)))
            self.features = (features - ones @ sparse.csr_array(self.centre[None])).tocsc()
            scales = abs(self.features).max(axis=0).toarray()
        else:
            merged = TrainingRows(data.kernel, data.X, data.rows[self.firsts])
            space = merged.space(np.dtype(np.float64))
            self.features = gram_matrix(
                space, space.embed(data.X, merged.rows, Workers()), Workers()
            )
            self.features = self.features.T  # A tile has a row for each vector.
            self.centre, scales = np.zeros(len(firsts)), np.abs(self.features).max(axis=0)
        if not scales.max() < np.finfo(np.float64).max ** 0.5:
            raise OverflowError
        self.scales = np.where(scales > 0, scales, 1.0).ravel()

    def shared_out(self, alpha: np.ndarray) -> np.ndarray:
        """The given rows' multipliers, from the merged rows'."""
        shared = np.zeros((len(self._data.rows), alpha.shape[1]))
        shared[self._live] = alpha[self._merged_into] * self._shares[:, None]
        return shared

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Outputs less their intercept at all the given rows, those of weight zero too."""
        data = self._data
        if data.kernel.name == "linear":
            return data.X[data.rows] @ weights.T - weights @ self.centre
        coefficients = np.zeros((len(data.rows), len(weights)))
        coefficients[self.firsts] = weights.T
        return data.exact_scores(np.arange(len(data.rows)), coefficients, Workers()).T


def _canonical(X: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _distinct(X: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, in sorted order, and each row's place among them."""
    matrix = _canonical(X)
    columns = matrix.indices.astype(np.int64)
    keys = np.empty(len(labels), object)
    for i, (start, stop) in enumerate(zip(matrix.indptr, matrix.indptr[1:], strict=False)):
        keys[i] = (int(labels[i]), columns[start:stop].tobytes(), matrix.data[start:stop].tobytes())
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
