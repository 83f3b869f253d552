"""The kernels whose values the user supplies: precomputed, or by a function of rows as given."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels import loops
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import sample_of
from allsvm.kernels.rounding import RowSizes
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# Smaller calls of the user's function check a time limit more often, and cost more in Python.
_VALUES_A_CALL = 2**17
# The diagonal is read from square tiles. Larger ones take fewer calls, and waste more values.
_ROWS_A_DIAGONAL_TILE = 128


class Precomputed(Kernel):
    name = "precomputed"
    is_given = is_precomputed = True


class CallableKernel(Kernel):
    name = "callable"
    is_given = True


@dataclass(eq=False)
class Selection:
    """Some rows of the user's own matrix, which is not copied."""

    X: Any
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | np.ndarray) -> "Selection":
        return Selection(self.X, self.rows[rows])


class GivenSpace:
    """See `Space`. A precomputed kernel's vectors are columns of the rows' matrix."""

    def __init__(self, kernel: Kernel, dtype: np.dtype) -> None:
        self.kernel, self.dtype, self.depth = kernel, dtype, 0.0
        self.cost = 60.0 if kernel.is_precomputed else 1000.0
        self.factor: np.ndarray | None = None
        self.returned: np.dtype = np.dtype(np.float64)  # The precision of a callable's values.

    def embed(self, X: Any, rows: np.ndarray, workers: Workers) -> Selection:
        return Selection(X, rows)

    def tile(self, vectors: Selection, rows: Selection, out: np.ndarray) -> None:
        if self.kernel.function is None:
            loops.gather(rows.X, rows.rows, vectors.rows, out.T)
            return
        given = vectors.X[vectors.rows]
        for some in spans(len(rows), max(1, _VALUES_A_CALL // max(1, len(vectors)))):
            check_time()
            values = values_of(self.kernel.function, rows.X[rows.rows[some]], given)
            if values.shape != (shape := out.T[some].shape):
                raise ValueError(
                    f"The kernel function returned shape {values.shape} for {shape[0]} and "
                    f"{shape[1]} rows. It must return one value for each pair."
                )
            if values.dtype in (np.float16, np.float32):
                self.returned = values.dtype
            out.T[some] = values

    def largest(self, points: Selection) -> float:
        if self.kernel.is_precomputed:
            return float(np.abs(points.X[points.rows, points.rows]).max())
        return float(self._largest_by_row(Selection(points.X, sample_of(points.rows))).max())

    def rounding(self, points: Selection) -> float:
        return float(np.finfo(self.dtype).eps) * self.largest(points)

    def sizes(self, points: Selection) -> RowSizes:
        """A row's size is k(x, x), or any larger value that lies beside it in a tile."""
        squares = spans(len(points), _ROWS_A_DIAGONAL_TILE)
        sizes = np.concatenate([self._largest_by_row(points[span]) for span in squares])
        self.tile(points[:1], points, at_first := np.empty((1, len(points))))
        return RowSizes(self.kernel, sizes, (at_first[0] + sizes).astype(np.float32), self.returned)

    def _largest_by_row(self, points: Selection) -> np.ndarray:
        self.tile(points, points, values := np.empty((len(points), len(points))))
        return np.abs(values).max(axis=0)


@dataclass(frozen=True, eq=False)
class GivenRows:
    """A table, tensor or array of any shape, for a callable kernel. To the solvers, a vector."""

    data: Any
    ndim = 1
    dtype = np.dtype(object)

    def __len__(self) -> int:
        return self.data.shape[0]

    @property
    def size(self) -> int:
        return len(self)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __getitem__(self, rows: slice | np.ndarray) -> "GivenRows":
        from sklearn.utils import _safe_indexing  # A saved model predicts without scikit-learn.

        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return GivenRows(_safe_indexing(self.data, rows))

    def __iter__(self) -> Iterator[Any]:
        """Each row's values, without its index or name."""
        if sparse.issparse(self.data):
            ends = self.data.indptr[1:-1]
            parts = (np.split(part, ends) for part in (self.data.indices, self.data.data))
            return zip(*parts, strict=True)
        values = self.data.tolist() if hasattr(self.data, "detach") else np.asarray(self.data)
        return (row.tolist() if isinstance(row, np.ndarray) else row for row in values)


def given_rows(X: Any, are_objects: bool = False) -> Any:
    """X in a form that the solvers can index.

    A list becomes an array: of numbers if it is a table of them, unless its items `are_objects`.
    """
    if isinstance(X, GivenRows):
        return X
    if not hasattr(X, "shape"):
        X = _as_array(X, are_objects)
    if not X.shape or not X.shape[0]:
        raise ValueError("X has no rows.")
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype in (np.float32, np.float64):
        return X
    return GivenRows(X.tocsr() if sparse.issparse(X) else X)


def _as_array(items: Any, are_objects: bool) -> np.ndarray:
    if not are_objects and isinstance(next(iter(items), None), list | tuple | np.ndarray | Number):
        with suppress(ValueError):  # The items have several lengths.
            if (array := np.asarray(items)).dtype.kind in "biufc":
                return array
    return np.fromiter(items, object)


def as_given(rows: Any) -> Any:
    return rows.data if isinstance(rows, GivenRows) else rows


def values_of(function: Callable[[Any, Any], Any], X: Any, Z: Any) -> np.ndarray:
    """The user's `function(X, Z)` as an array, in its own precision, which the audit allows for."""
    values = function(as_given(X), as_given(Z))
    if hasattr(values, "detach"):  # A tensor. NumPy has no bfloat16.
        values = values.detach().cpu()
        return (values if values.element_size() > 2 else values.float()).numpy()
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
