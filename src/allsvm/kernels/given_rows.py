"""The rows of a callable kernel, which reach it in the form that the user gave them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing


@dataclass(frozen=True, eq=False)
class GivenRows:
    """A table, tensor, or array of any type and shape. To the solvers, a vector of objects."""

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


@dataclass(frozen=True)
class OnGivenRows:
    """The user's `function(X, Z)`, as the solvers call it."""

    function: Callable[[Any, Any], Any]

    def __call__(self, X: Any, Z: Any) -> Any:
        values = self.function(as_given(X), as_given(Z))
        return _from_tensor(values) if hasattr(values, "detach") else values


def _from_tensor(values: Any) -> np.ndarray:
    """In its own precision, which the audit allows for. NumPy has no bfloat16."""
    values = values.detach().cpu()
    return (values if values.element_size() > 2 else values.float()).numpy()
