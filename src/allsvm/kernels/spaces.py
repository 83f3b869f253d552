"""A space makes rows ready for a kernel, as points, and computes tiles of its values."""

from typing import Any, Protocol, Self

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from allsvm.kernels import fused
from allsvm.kernels.features import FarRowSpace, FeatureSpace
from allsvm.kernels.given import GivenSpace
from allsvm.kernels.kernel import Kernel
from allsvm.runtime.threads import Workers


class Points(Protocol):
    """Rows in the form that one space reads."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | ndarray) -> Self: ...


class Space(Protocol):
    """A kernel in one precision, on the CPU.

    cost : about the multiply-adds that one value takes
    depth : the most roundings that a term meets in the sum over the features, or zero for none
    factor : that of `fused.expand`, if it can compute these values
    """

    dtype: np.dtype
    cost: float
    depth: float
    factor: ndarray | None

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> Any:
        """The `Points` of X[rows]. Raises OverflowError if they are too large for `dtype`."""

    def tile(self, vectors: Any, rows: Any, out: ndarray) -> None:
        """out[a, i] ← k(vector a, row i)"""

    def largest(self, points: Any) -> float:
        """About the largest kernel value among these points."""

    def rounding(self, points: Any) -> float:
        """About the largest rounding error of one such value."""


def space_for(
    kernel: Kernel,
    X: Any,
    rows: ndarray,
    dtype: DTypeLike,
    centre: ndarray | None = None,
    has_far_rows: bool = False,
) -> Space:
    """The space in which X[rows] can serve as vectors, against any other rows.

    `centre` is taken off every row, and `has_far_rows` is that of their `RowSizes`.
    """
    if kernel.is_given:
        return GivenSpace(kernel, np.dtype(dtype))
    return (FarRowSpace if has_far_rows else FeatureSpace)(kernel, X, rows, np.dtype(dtype), centre)


def rows_at(space: Space, points: Points, places: ndarray) -> Points:
    """`points[places]`, to serve as rows and not as vectors. A fused space needs no copy."""
    return points[places] if space.factor is None else fused.Picked.of(points, places)
