"""The space of a kernel whose values the user supplies: precomputed, or a callable."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels import loops
from allsvm.kernels.kernel import Kernel
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# Between two calls of the user's function, a limit is heeded.
_VALUES_A_CALL = 2**17
_SAMPLE_ROWS = 256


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
    """A precomputed kernel, whose vectors are columns of the rows' matrix, or a callable."""

    kernel: Kernel
    dtype: np.dtype
    factor: np.ndarray | None = None
    depth: float = 0.0
    returned: np.dtype = np.dtype(np.float64)  # The precision of a callable's values.

    def __post_init__(self) -> None:
        self.cost = 60.0 if self.kernel.function is None else 1000.0

    def embed(self, X: Any, rows: np.ndarray, workers: Workers) -> Selection:
        return Selection(X, rows)

    def tile(self, vectors: Selection, rows: Selection, out: np.ndarray) -> None:
        if self.kernel.function is None:
            loops.gather(rows.X, rows.rows, vectors.rows, out.T)
            return
        given = vectors.X[vectors.rows]
        for some in spans(len(rows), max(1, _VALUES_A_CALL // max(1, len(vectors)))):
            check_time()
            self._call(rows.X[rows.rows[some]], given, out.T[some])

    def _call(self, X: Any, Z: Any, out: np.ndarray) -> None:
        assert self.kernel.function is not None
        values = self.kernel.function(X, Z)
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
        if self.kernel.function is None:
            return float(np.abs(points.X[points.rows, points.rows]).max())
        sample = points[:: -(-len(points) // _SAMPLE_ROWS)]
        values = np.empty((len(sample), len(sample)))
        self.tile(sample, sample, values)
        return float(np.abs(values).max())

    def rounding(self, points: Selection) -> float:
        return float(np.finfo(self.dtype).eps) * self.largest(points)
