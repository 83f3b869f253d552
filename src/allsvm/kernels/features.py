"""The spaces of the built-in kernels on the CPU, for dense or sparse rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels import fused, loops
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import FREQUENT_SHARE, centre_of, non_zero_shares
from allsvm.kernels.profiles import factor_of
from allsvm.kernels.rounding import sizes_of
from allsvm.kernels.termwise import dense_loop, negative_product, sparse_loop
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS, check_time
from allsvm.runtime.threads import Workers, spans, tasks

# BLAS is as fast as fused.py on more features than this.
_MOST_FUSED_FEATURES = 1024
# BLAS sums the features in runs that fit the core's cache, and so rounds less than one long sum.
_FEATURES_A_BLAS_SUM = 512


@dataclass(eq=False)
class Features:
    """Rows, centred and multiplied by the kernel's `scale`.

    dense : (rows, frequent features), which is all the features of a dense X
    rare : (rows, the other features that any vector has), or None
    norms : (rows,), ½‖x‖² for a kernel that `uses_products`, else Σ|x_k|^power outside `dense`
    """

    dense: ndarray
    rare: sparse.csr_array | None
    norms: ndarray

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | ndarray) -> "Features":
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.take(rows, axis=0)
        return Features(dense, None if self.rare is None else self.rare[rows], self.norms[rows])

    @cached_property
    def by_feature(self) -> tuple[ndarray, ...]:
        return _arrays(sparse.csc_array(self.rare))


def _arrays(matrix: sparse.sparray) -> tuple[ndarray, ...]:
    return matrix.indptr, matrix.indices, matrix.data


def _thin_product(vectors: ndarray, columns: ndarray, out: ndarray) -> None:
    """Over one feature or none, as text has, `matmul` takes ten times as long."""
    if len(columns):
        np.multiply(vectors, columns, out)
    else:
        out.fill(0)


class FeatureSpace:
    """See `Space` and `space_for`. `frequent` and `rare` number the features of a sparse X."""

    may_fuse = True

    def __init__(
        self, kernel: Kernel, X: Any, rows: ndarray, dtype: np.dtype, centre: ndarray | None = None
    ) -> None:
        if centre is None:
            # Centred first: ‖x‖² + ‖z‖² − 2x·z cancels far from the origin.
            centre = centre_of(X, rows) if kernel.is_radial else np.zeros(X.shape[1])
        self.kernel, self.dtype, self.centre = kernel, dtype, centre
        self.frequent = self.rare = None
        n_dense, cost_of_rare, longest_row = X.shape[1], 0.0, 0
        if sparse.issparse(X):
            shares = np.where(centre != 0, 1.0, non_zero_shares(X))
            self.frequent = np.flatnonzero(shares > FREQUENT_SHARE)
            self.rare = np.flatnonzero((shares > 0) & (shares <= FREQUENT_SHARE))
            n_dense, longest_row = len(self.frequent), int(np.diff(X.indptr).max(initial=1))
            # Two rows match in a feature with the square of its share.
            cost_of_rare = (1 + (shares[self.rare] ** 2).sum()) / FREQUENT_SHARE**2
        self.cost = kernel.cost_a_feature * n_dense + cost_of_rare
        self.factor: ndarray | None = None
        fuses = self.may_fuse and self.rare is None and self.cost <= _MOST_FUSED_FEATURES
        if fuses and kernel.compiled_profile is not None:
            self.factor = factor_of(kernel.compiled_profile, dtype, kernel.coef0, kernel.degree)
        run = _FEATURES_A_BLAS_SUM if self.factor is None else fused.FEATURES_A_SUM
        in_runs = min(n_dense, run) + n_dense / run
        self.depth = (in_runs if kernel.uses_products else n_dense) + longest_row

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> Features:
        kernel = self.kernel
        centre = self.centre if self.frequent is None else self.centre[self.frequent]
        dense = np.empty((len(rows), len(centre)), self.dtype)
        norms = np.empty(len(rows), self.dtype)

        def fill(span: slice) -> sparse.csr_array | None:
            source, picked, rare, rare_norms = X, rows[span], None, 0.0
            if kernel.needs_non_negative:
                kernel.check_lowest(X[picked].min())
            if self.frequent is not None or sparse.issparse(X):
                source, rare, rare_norms = self._split(X[picked])
                picked = np.arange(len(picked))
            loops.shift_and_scale(source, picked, centre, kernel.scale, dense[span], norms[span])
            norms[span] = norms[span] + rare_norms if kernel.uses_products else rare_norms
            return rare

        pieces = workers.map(fill, tasks(len(rows), len(centre)))
        largest = norms.max(initial=0)
        if not kernel.uses_products:  # `abs` would copy all the rows.
            largest += np.maximum(dense.max(initial=0), -dense.min(initial=0))
        if not largest < np.finfo(self.dtype).max / 8:  # Sums of two rows must stay finite, too.
            raise OverflowError
        rare = sparse.vstack(pieces, format="csr") if pieces and pieces[0] is not None else None
        return Features(dense, rare, norms)

    def _split(self, X: Any) -> tuple[ndarray, sparse.csr_array | None, Any]:
        """The frequent features as given, the rare ones scaled, and the norms of all but those."""
        if self.frequent is None:
            return X.toarray(), None, 0.0
        kernel, X, others = self.kernel, sparse.csr_array(X), np.ones(X.shape[1])
        others[self.frequent] = 0.0
        scaled = X.astype(np.float64) * kernel.scale
        norms = abs(scaled).power(kernel.power) @ others / (2 if kernel.uses_products else 1)
        return X[:, self.frequent].toarray(), scaled[:, self.rare].astype(self.dtype), norms

    def tile(self, vectors: Features, rows: Features, out: ndarray) -> None:
        if self.factor is not None:
            fused.tile(vectors, rows, self.factor, out)
            return
        self.sum_features(vectors, rows, out)
        self.finish(vectors, rows, out)

    def finish(self, vectors: Features, rows: Features, out: ndarray) -> None:
        """From what `sum_features` leaves to the kernel's values."""
        if self.kernel.is_distance:
            loops.radial(out, vectors.norms, rows.norms)
            return
        if self.kernel.coef0:
            out += self.kernel.coef0
        out[:] = self.kernel.fast_profile(out)

    def sum_features(self, vectors: Features, rows: Features, out: ndarray) -> None:
        """out[a, i] ← γ x·z, or for a distance kernel the exponent of 2 plus both rows' norms."""
        term: Any = negative_product
        columns = rows.dense.T
        multiply: Any = np.matmul if len(columns) > 1 else _thin_product
        if not self.kernel.uses_products:
            term, columns = self.kernel.term, np.ascontiguousarray(columns)
            multiply = dense_loop(term)
        most = max(16, int(WORK_BETWEEN_CHECKS / (1 + self.cost * len(rows))))
        for some in spans(len(vectors), most):
            check_time()
            multiply(vectors.dense[some], columns, out[some])
        if rows.rare is not None:
            sparse_loop(term)(vectors.by_feature, _arrays(rows.rare), out)

    def largest(self, points: Features) -> float:
        if self.kernel.is_bounded:
            return 1.0
        size = 2 * float(points.norms.max()) + abs(self.kernel.coef0)
        return float(self.kernel.fast_profile(np.array([size]))[0])

    def rounding(self, points: Features) -> float:
        kernel, norms = self.kernel, points.norms
        # A bounded kernel loses what cancels in its argument.
        growth = 1 + norms.mean() if kernel.is_bounded else np.max(kernel.growth(2 * norms, 1.0))
        return float(np.finfo(self.dtype).eps) * float(growth) * self.largest(points)


@dataclass(eq=False)
class FarFeatures(Features):
    """With the rows as they were `given`, and which of them `are_far`."""

    given: Any
    are_far: ndarray

    def __getitem__(self, rows: slice | ndarray) -> "FarFeatures":
        some = super().__getitem__(rows)
        return FarFeatures(some.dense, some.rare, some.norms, self.given[rows], self.are_far[rows])


class FarRowSpace(FeatureSpace):
    """That of a distance kernel where some rows are beyond `FAR_SIZE`.

    Two far rows may be near each other, and scaling has rounded their difference away. Such pairs
    are compared again as they were given, in float64.
    """

    may_fuse = False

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
