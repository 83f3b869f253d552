"""Rows made ready for a kernel, and tiles of its values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from scipy.spatial.distance import cdist

from allsvm.kernels import fused, loops
from allsvm.kernels.given import GivenSpace
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.rounding import FAR_SIZE
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# Above this share of non-zeros, BLAS on a dense column beats matching its entries.
_FREQUENT = 0.2
# BLAS is as fast on more features than this. It sums them in runs that fit the core's cache.
_MOST_FUSED_FEATURES, _FEATURES_A_BLAS_SUM = 1024, 512
_ROWS_FOR_CENTRE, _ROWS_FOR_MIDDLE = 256, 64
_VALUES_A_TASK = 2**17
# Multiply-adds in a tenth of a second or less, after which a limit or Ctrl-C is heeded.
_LONGEST_PRODUCT = 2e9


class Points(Protocol):
    """Rows in the form that one space reads."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | np.ndarray) -> Self: ...


class Space(Protocol):
    """A kernel in one precision. `cost` is about the multiply-adds that one value takes.

    `depth` is the most roundings that a term meets in a product of two rows, or zero for none.
    A space whose values `fused.expand` can compute has the `factor` for it.
    """

    kernel: Kernel
    dtype: np.dtype
    cost: float
    depth: float
    factor: np.ndarray | None

    def embed(self, X: Any, rows: np.ndarray, workers: Workers) -> Any:
        """The `Points` of X[rows]."""

    def tile(self, vectors: Any, rows: Any, out: np.ndarray) -> None:
        """out[a, i] ← k(vector a, row i)"""

    def largest(self, points: Any) -> float:
        """About the largest kernel value among these points."""

    def rounding(self, points: Any) -> float:
        """About the largest rounding error of one such value."""


def space_for(
    kernel: Kernel,
    X: Any,
    rows: np.ndarray,
    dtype: DTypeLike,
    origin: np.ndarray | None = None,
    has_far_rows: bool = False,
) -> Space:
    """The space in which X[rows] can serve as vectors, against any other rows.

    `origin` is taken off every row, so a sparse X is filled in where that is not zero.
    `has_far_rows` is that of their `RowSizes`.
    """
    if kernel.is_given:
        return GivenSpace(kernel, np.dtype(dtype))
    return FeatureSpace(kernel, X, rows, np.dtype(dtype), origin, has_far_rows)


def rows_at(space: Space, points: Points, places: np.ndarray) -> Points:
    """`points[places]`, to serve as rows and not as vectors. A fused space needs no copy."""
    return points[places] if space.factor is None else fused.Picked.of(points, places)


def as_floats(rows: Any) -> Any:
    """Rows of a memory-mapped file may be of any real type."""
    return rows if rows.dtype in (np.float32, np.float64, object) else rows.astype(np.float64)


def centre_of(X: Any, rows: np.ndarray) -> np.ndarray:
    """A point amid X[rows] that can be taken off them without filling in a sparse X."""
    if not len(rows):
        return np.zeros(X.shape[1])
    sample = X[rows[:: -(-len(rows) // _ROWS_FOR_CENTRE)]].astype(np.float64, copy=False)
    centre = np.asarray(sample.sum(axis=0)).ravel() / sample.shape[0]
    return centre * (_share_of_non_zeros(X) > _FREQUENT) if sparse.issparse(X) else centre


def middle_of(X: Any, rows: np.ndarray) -> np.ndarray:
    """Like `centre_of`, but from each feature's middle half, which a few far rows do not move."""
    sample, middle = X[rows[:: -(-len(rows) // _ROWS_FOR_MIDDLE)]], np.zeros(X.shape[1])
    columns = _share_of_non_zeros(X) > _FREQUENT if sparse.issparse(X) else slice(None)
    sample = np.sort(sample[:, columns].toarray() if sparse.issparse(X) else sample, axis=0)
    half = sample[len(sample) // 4 : len(sample) - len(sample) // 4]
    middle[columns] = half.sum(axis=0, dtype=np.float64) / len(half)
    return middle


def _share_of_non_zeros(X: Any) -> np.ndarray:
    counts = np.zeros(X.shape[1])
    for span in spans(X.nnz, 2**22):  # In pieces, as `bincount` copies its input to int64.
        counts += np.bincount(X.indices[span], minlength=X.shape[1])
    return counts / max(1, X.shape[0])


@dataclass(eq=False)
class Features:
    """Scaled rows: the frequent features dense, the rare ones sparse, and their ½‖x‖² or ‖x‖₁.

    A space that has far rows also keeps them as they were `given`.
    """

    dense: np.ndarray
    rare: sparse.csr_array | None
    norms: np.ndarray
    given: Any = None

    def __len__(self) -> int:
        return len(self.norms)

    def __getitem__(self, rows: slice | np.ndarray) -> "Features":
        rare = None if self.rare is None else self.rare[rows]
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.take(rows, axis=0)
        given = None if self.given is None else self.given[rows]
        return Features(dense, rare, self.norms[rows], given)

    @cached_property
    def by_feature(self) -> tuple[np.ndarray, ...]:
        return _arrays(sparse.csc_array(self.rare))


def _arrays(matrix: Any) -> tuple[np.ndarray, ...]:
    return matrix.indptr, matrix.indices, matrix.data


class FeatureSpace:
    """The built-in kernels. Rows are scaled so that their product is the kernel's argument."""

    def __init__(
        self,
        kernel: Kernel,
        X: Any,
        rows: np.ndarray,
        dtype: np.dtype,
        origin: np.ndarray | None,
        has_far_rows: bool,
    ) -> None:
        self.kernel, self.dtype, self.has_far_rows = kernel, dtype, has_far_rows
        self.scale = {
            "linear": 1.0,
            "rbf": math.sqrt(2 * kernel.gamma / math.log(2)),
            "laplacian": kernel.gamma / math.log(2),
        }.get(kernel.name, math.sqrt(kernel.gamma))
        self.frequent = self.rare = None
        self.cost = X.shape[1] * (3.0 if kernel.name == "laplacian" else 1.0)
        if sparse.issparse(X):
            share = _share_of_non_zeros(X)
            if origin is not None:
                share[origin != 0] = 1.0
            self.frequent = np.flatnonzero(share > _FREQUENT)
            self.rare = np.flatnonzero((share > 0) & (share <= _FREQUENT))
            self.cost = len(self.frequent) + (1 + (share[self.rare] ** 2).sum()) / _FREQUENT**2
        if origin is None:
            # Centred first: ‖x‖² + ‖z‖² − 2x·z cancels far from the origin.
            origin = centre_of(X, rows) if kernel.is_radial else np.zeros(X.shape[1])
        self.centre = origin if self.frequent is None else origin[self.frequent]
        fuses = kernel.name == "rbf" and self.frequent is None and self.cost <= _MOST_FUSED_FEATURES
        self.factor = np.ones(1, dtype) if fuses and not has_far_rows else None
        run, count = (
            _FEATURES_A_BLAS_SUM if self.factor is None else fused.FEATURES_A_SUM,
            len(self.centre),
        )
        self.depth = count if kernel.name == "laplacian" else min(count, run) + count / run
        if self.frequent is not None:
            self.depth += int(np.diff(X.indptr).max(initial=1))

    def embed(self, X: Any, rows: np.ndarray, workers: Workers) -> Features:
        dense = np.empty((len(rows), len(self.centre)), self.dtype)
        norms = np.empty(len(rows), self.dtype)
        plain = self.frequent is None and not sparse.issparse(X)

        def fill(span: slice) -> sparse.csr_array | None:
            source, picked, rare, rare_norms = X, rows[span], None, None
            if not plain:
                source, rare, rare_norms = self._split(X[picked])
                picked = np.arange(len(picked))
            loops.shift_and_scale(source, picked, self.centre, self.scale, dense[span], norms[span])
            if self.kernel.name == "laplacian":
                norms[span] = 0  # Its dense features are compared directly.
            if rare_norms is not None:
                norms[span] += rare_norms
            return rare

        values = _VALUES_A_TASK if plain else 64 * _VALUES_A_TASK
        pieces = workers.map(fill, spans(len(rows), max(1, values // (len(self.centre) + 1))))
        # Products of two rows must stay finite, too.
        if len(rows) and not (norms.max() < np.finfo(self.dtype).max / 8):
            raise OverflowError
        rare = sparse.vstack(pieces, format="csr") if pieces and pieces[0] is not None else None
        given = X[rows].astype(np.float64, copy=False) if self.has_far_rows else None
        if given is not None and (self.frequent is not None or not plain):
            given = given.toarray() if self.frequent is None else sparse.csr_array(given)
        return Features(dense, rare, norms, given)

    def _split(self, X: Any) -> tuple[np.ndarray, sparse.csr_array | None, np.ndarray | None]:
        """The frequent features, the rare ones, and the norms of all but the frequent."""
        if self.frequent is None:
            return X.toarray(), None, None
        X = sparse.csr_array(X)
        others = np.ones(X.shape[1])
        others[self.frequent] = 0
        sizes = abs(X).astype(np.float64) * self.scale
        norms = (sizes if self.kernel.name == "laplacian" else sizes.power(2) / 2) @ others
        rare = (X[:, self.rare].astype(np.float64) * self.scale).astype(self.dtype)
        return X[:, self.frequent].toarray(), rare, norms

    def tile(self, vectors: Features, rows: Features, out: np.ndarray) -> None:
        if self.factor is not None:
            fused.tile(vectors, rows, self.factor, out)
            return
        kernel = self.kernel
        l1 = kernel.name == "laplacian"
        columns = np.ascontiguousarray(rows.dense.T) if l1 else rows.dense.T
        for some in spans(
            len(vectors), max(16, int(_LONGEST_PRODUCT / (1 + self.cost * len(rows))))
        ):
            check_time()
            if l1:
                loops.negative_l1_distances(vectors.dense[some], columns, out[some])
            else:
                np.matmul(vectors.dense[some], columns, out=out[some])
        if rows.rare is not None:
            loops.add_sparse_matches(vectors.by_feature, _arrays(rows.rare), l1, out)
        if self.has_far_rows:
            self._radial_with_far_rows(vectors, rows, out)
        elif kernel.is_radial:
            loops.radial(out, vectors.norms, rows.norms)
        elif kernel.name == "sigmoid":
            out += kernel.coef0
            np.tanh(out, out=out)
        elif kernel.name == "poly":
            _raise(out + self.dtype.type(kernel.coef0), kernel.degree, out)

    def are_far(self, points: Features) -> np.ndarray:
        if self.kernel.name == "laplacian":
            return points.norms + np.abs(points.dense).sum(axis=1) > FAR_SIZE
        return (points.norms > FAR_SIZE) & self.kernel.is_radial

    def _radial_with_far_rows(self, vectors: Features, rows: Features, tile: np.ndarray) -> None:
        """From their products. Two far rows that may be near each other are compared as given."""
        assert vectors.given is not None and rows.given is not None
        down, across = np.flatnonzero(self.are_far(vectors)), np.flatnonzero(self.are_far(rows))
        norms = vectors.norms[down, None] + rows.norms[across]
        # 2 to the power −100 is nothing, and the products lose far fewer than a thousand roundings.
        least = norms * (1 - 1e3 * np.finfo(self.dtype).eps) - 100
        first, second = np.nonzero(tile[np.ix_(down, across)] > least)
        loops.radial(tile, vectors.norms, rows.norms)
        power = 1 if self.kernel.name == "laplacian" else 2
        if 8 * len(first) > norms.size and self.frequent is None:  # Most are near: a far cluster.
            metric = "cityblock" if power == 1 else "sqeuclidean"
            distances = cdist(vectors.given[down], rows.given[across], metric)
            tile[np.ix_(down, across)] = np.exp(-np.minimum(self.kernel.gamma * distances, 100))
            return
        for span in spans(len(first), max(1, int(_VALUES_A_TASK / self.cost))):
            check_time()
            a, i = down[first[span]], across[second[span]]
            distances = (abs(vectors.given[a] - rows.given[i]) ** power).sum(axis=1)
            tile[a, i] = np.exp(-np.minimum(self.kernel.gamma * distances, 100))

    def largest(self, points: Features) -> float:
        if self.kernel.is_radial or self.kernel.name == "sigmoid":
            return 1.0
        product = 2 * np.float64(points.norms.max())
        if self.kernel.is_linear:
            return float(product)
        with np.errstate(over="ignore"):
            return float((product + abs(self.kernel.coef0)) ** self.kernel.degree)

    def rounding(self, points: Features) -> float:
        growth = {"linear": 1.0, "poly": self.kernel.degree}.get(self.kernel.name)
        # The others lose what cancels in their argument.
        growth = 1 + float(points.norms.mean()) if growth is None else growth
        return float(np.finfo(self.dtype).eps) * growth * self.largest(points)


def _raise(base: np.ndarray, degree: int, out: np.ndarray) -> None:
    """out ← base^degree by squaring, which is many times faster than `np.power`."""
    out[:] = 1
    with np.errstate(over="ignore", invalid="ignore"):  # Callers check what comes out.
        for place in range(int(degree).bit_length()):
            if place:
                base *= base
            if degree >> place & 1:
                out *= base
