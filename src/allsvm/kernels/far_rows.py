"""The space of a distance kernel where some rows are beyond `FAR_SIZE`.

Two far rows may be near each other, and scaling has rounded their difference away. Such pairs are
compared again as they were given, in float64.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels import loops
from allsvm.kernels.features import Features, FeatureSpace
from allsvm.kernels.rounding import sizes_of
from allsvm.kernels.termwise import dense_loop
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, tasks


@dataclass(eq=False)
class FarFeatures(Features):
    """With the rows as they were `given`, and which of them `are_far`."""

    given: Any
    are_far: ndarray

    def __getitem__(self, rows: slice | ndarray) -> "FarFeatures":
        some = super().__getitem__(rows)
        return FarFeatures(some.dense, some.rare, some.norms, self.given[rows], self.are_far[rows])


class FarRowSpace(FeatureSpace):
    def _can_fuse(self) -> bool:
        return False

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> FarFeatures:
        points, given = super().embed(X, rows, workers), X[rows].astype(np.float64, copy=False)
        if self.frequent is not None:
            given = sparse.csr_array(given)
        elif sparse.issparse(given):
            given = given.toarray()
        are_far = sizes_of(self.kernel, X, rows, self.centre, workers).are_far
        return FarFeatures(points.dense, points.rare, points.norms, given, are_far)

    def tile(self, vectors: Any, rows: Any, out: ndarray) -> None:
        self.sum_features(vectors, rows, out)
        down, across = np.flatnonzero(vectors.are_far), np.flatnonzero(rows.are_far)
        norms = vectors.norms[down, None] + rows.norms[across]
        # 2 to the power −100 is nothing, and the sums lose far fewer than a thousand roundings.
        least = norms * (1 - 1e3 * np.finfo(self.dtype).eps) - 100
        first, second = np.nonzero(out[np.ix_(down, across)] > least)
        loops.radial(out, vectors.norms, rows.norms)
        if 8 * len(first) > norms.size and self.frequent is None:  # Many are near: a far cluster.
            negatives, columns = np.empty(norms.shape), np.ascontiguousarray(rows.given[across].T)
            dense_loop(self.kernel.term)(vectors.given[down], columns, negatives)
            out[np.ix_(down, across)] = self._values(-negatives)
            return
        for span in tasks(len(first), self.cost):
            check_time()
            a, i = down[first[span]], across[second[span]]
            out[a, i] = self._values(self._terms(vectors.given[a], rows.given[i]).sum(axis=1))

    def _terms(self, X: Any, Z: Any) -> Any:
        term = self.kernel.term.py_func
        if not sparse.issparse(X):
            return term(X, Z)
        both = X + 1j * Z  # Lines up their entries, with a zero where only one has any.
        terms = term(both.data.real, both.data.imag)
        return sparse.csr_array((terms, both.indices, both.indptr), both.shape)

    def _values(self, distances: ndarray) -> ndarray:
        return np.exp(-np.minimum(self.kernel.gamma * distances, 100))  # Denormals are very slow.
