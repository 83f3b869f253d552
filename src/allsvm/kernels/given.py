"""The kernels whose values the user supplies, precomputed or by a function, and their space."""

from dataclasses import dataclass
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


@dataclass
class GivenSpace:
    """See `Space`. A precomputed kernel's vectors are columns of the rows' matrix."""

    kernel: Kernel
    dtype: np.dtype
    factor: np.ndarray | None = None
    depth: float = 0.0
    returned: np.dtype = np.dtype(np.float64)  # The precision of a callable's values.

    def __post_init__(self) -> None:
        self.cost = 60.0 if self.kernel.is_precomputed else 1000.0

    def embed(self, X: Any, rows: np.ndarray, workers: Workers) -> Selection:
        return Selection(X, rows)

    def tile(self, vectors: Selection, rows: Selection, out: np.ndarray) -> None:
        if self.kernel.function is None:
            loops.gather(rows.X, rows.rows, vectors.rows, out.T)
            return
        given = vectors.X[vectors.rows]
        for some in spans(len(rows), max(1, _VALUES_A_CALL // max(1, len(vectors)))):
            check_time()
            self._take(self.kernel.function(rows.X[rows.rows[some]], given), out.T[some])

    def _take(self, values: Any, out: np.ndarray) -> None:
        values = values.toarray() if sparse.issparse(values) else np.asarray(values)
        if values.shape != out.shape:
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {out.shape[0]} and "
                f"{out.shape[1]} rows. It must return one value for each pair."
            )
        if values.dtype in (np.float16, np.float32):
            self.returned = values.dtype
        out[:] = values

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
