"""The kernel's values between a few rows of a fit and any others."""

import numpy as np
from numpy.typing import DTypeLike

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.matrices import as_floats
from allsvm.kernels.spaces import Points
from allsvm.runtime.threads import Workers


class Basis:
    """The functions k(x_a, ·), for the rows x_a at these places of `data`."""

    def __init__(self, data: TrainingRows, places: np.ndarray, dtype: DTypeLike) -> None:
        self.data, self.space = data, data.space(np.dtype(dtype))
        self.points = self.embed(places)

    def embed(self, places: np.ndarray) -> Points:
        """Only these rows are read, as X may be a memory-mapped file of any real type."""
        X, rows = self.data.X, self.data.rows[places]
        if not self.data.kernel.is_precomputed:
            X, rows = as_floats(X[rows]), np.arange(len(rows))
        return self.space.embed(X, rows, Workers())

    def tile(self, vectors: Points, rows: Points) -> np.ndarray:
        """k(vector, row), of shape (vectors, rows)."""
        values = np.empty((len(vectors), len(rows)), self.space.dtype)
        self.space.tile(vectors, rows, values)
        if not np.isfinite(values).all():
            raise OverflowError
        return values
