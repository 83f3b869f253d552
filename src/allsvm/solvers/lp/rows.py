"""The rows of a linear program, in a form that does not depend on how they were given.

Such a program may have many optima, and which one HiGHS finds depends on the order of its rows.
"""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.spaces import centre_of
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# The values moved between two looks at the clock.
_VALUES_A_BAND = 2**20


def bands(count: int, values_each: float) -> Iterator[slice]:
    """`range(count)` in slices that are quick to work through, with a look at the clock before."""
    for band in spans(count, max(1, int(_VALUES_A_BAND / max(1, values_each)))):
        check_time()
        yield band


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
        X, given = data.X, data.rows[self._live]
        # Rows that are not numbers are known only by their kernel values.
        by_gram = data.kernel.is_precomputed or X.dtype == object
        if by_gram:
            X, given = self._gram(given), np.arange(len(given))
        firsts, merged_into = self._distinct(X, given, labels[self._live])
        # Sorted by a fixed projection, which neither a shift nor the order of a Gram matrix's
        # columns changes.
        direction, place = np.random.default_rng(0).random(X.shape[1]), np.empty(len(firsts))
        for band, rows in self._in_bands(X, given[firsts]):
            rows = _canonical(np.sort(rows[:, firsts]) if by_gram else rows)
            place[band] = rows @ direction[: rows.shape[1]]
        order = np.lexsort([place, labels[self._live[firsts]]])
        firsts, self._merged_into = firsts[order], np.argsort(order)[merged_into]
        self.firsts = self._live[firsts]
        self.labels = labels[self.firsts]
        self.bounds = np.bincount(self._merged_into, bounds[self._live])
        self._shares = bounds[self._live] / self.bounds[self._merged_into]

        self.features: Any
        if data.kernel.is_linear:
            scales = self._centre_features(X, given[firsts], fit_intercept)
        else:
            self.features = X[np.ix_(firsts, firsts)] if by_gram else self._gram(given[firsts])
            self.centre, scales = np.zeros(len(firsts)), np.abs(self.features).max(axis=0)
        if not scales.max() < np.finfo(np.float64).max ** 0.5:
            raise OverflowError
        self.scales = np.where(scales > 0, scales, 1.0)

    def _in_bands(self, X: Any, rows: np.ndarray) -> Iterator[tuple[slice, Any]]:
        # A sparse matrix's size is its non-zeros. A row costs some time even if it is short.
        for band in bands(len(rows), 30 + X.size / X.shape[0]):
            yield band, X[rows[band]]

    def _distinct(
        self, X: Any, rows: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first of each set of equal rows, in a fixed order, and each row's place in it."""
        digests = []
        for band, some in self._in_bands(X, rows):
            matrix = _canonical(some)
            entries = np.column_stack([matrix.indices, matrix.data])
            for label, (start, stop) in zip(labels[band], pairwise(matrix.indptr), strict=True):
                content = b"%d:%b" % (label, entries[start:stop].tobytes())
                digests.append(hashlib.sha256(content).digest())
        return np.unique(np.array(digests, "S32"), return_index=True, return_inverse=True)[1:]

    def _centre_features(self, X: Any, rows: np.ndarray, fit_intercept: bool) -> np.ndarray:
        """Set `features` and `centre`, and return each column's largest size."""
        pieces = [_canonical(some) for _, some in self._in_bands(X, rows)]
        whole = sparse.vstack(pieces, format="csr")
        self.centre = fit_intercept * centre_of(whole, np.arange(len(rows)))
        centre, scales, pieces = sparse.csr_array(self.centre[None]), np.zeros(X.shape[1]), []
        for _, some in self._in_bands(whole, np.arange(len(rows))):
            piece = some - sparse.csr_array(np.ones((some.shape[0], 1))) @ centre
            np.maximum.at(scales, piece.indices, np.abs(piece.data))
            pieces.append(piece)
        del whole
        self.features = sparse.vstack(pieces, format="csr").tocsc()
        return scales

    def _gram(self, rows: np.ndarray) -> np.ndarray:
        """gram[i, j] = k(row i, vector j)"""
        space = self._data.space(np.dtype(np.float64))
        return gram_matrix(space, space.embed(self._data.X, rows, Workers()), Workers()).T

    def shared_out(self, alpha: np.ndarray) -> np.ndarray:
        """The given rows' multipliers, from the merged rows'."""
        shared = np.zeros((len(self._data.rows), alpha.shape[1]))
        shared[self._live] = alpha[self._merged_into] * self._shares[:, None]
        return shared

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """The program's outputs, less their intercept, at the given rows with any weight."""
        return (self.features @ weights.T)[self._merged_into]


def _canonical(X: Any) -> sparse.csr_array:
    matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
