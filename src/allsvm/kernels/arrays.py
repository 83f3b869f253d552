"""The built-in kernels in plain array operations, which torch runs and ONNX export records."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import centred


class ArrayPoints(NamedTuple):
    """Centred and scaled rows, of shape (rows, features), and their ½‖x‖²."""

    features: Any
    norms: Any

    def at(self, rows: Any) -> "ArrayPoints":
        return ArrayPoints(self.features[rows], self.norms[rows])


class ArraySpace:
    """`xp` is the arrays' library. With far rows, all rows are compared as they are given."""

    def __init__(
        self, kernel: Kernel, centre: Any, has_far_rows: bool, dtype: np.dtype, xp: ModuleType
    ) -> None:
        self.kernel, self.has_far_rows, self.xp = kernel, has_far_rows, xp
        self.centre = None if has_far_rows else centre
        self.scale = 1.0 if has_far_rows else kernel.scale
        # Far tails are clamped, as denormal numbers are very slow.
        self._lowest_exponent = -60.0 if dtype == np.float32 else -200.0

    def points(self, X: Any) -> ArrayPoints:
        features = centred(X, self.centre) * self.scale
        return ArrayPoints(features, (features * features).sum(axis=1) / 2)

    def distances(self, X: Any, Z: Any) -> Any:
        """Σ_k term(X[i, k], Z[j, k]), of shape (i, j), with no array of (i, j, k) in memory."""
        raise NotImplementedError

    def tile(self, X: ArrayPoints, Z: ArrayPoints) -> Any:
        """k(X[i], Z[j]), of shape (i, j)."""
        kernel, xp = self.kernel, self.xp
        if self.has_far_rows or not kernel.uses_products:
            tile = self.distances(X.features, Z.features)
            tile *= -kernel.gamma / math.log(2) if self.has_far_rows else -1.0
        else:
            tile = X.features @ Z.features.T
            if kernel.coef0:
                tile += kernel.coef0
            if not kernel.is_distance:
                return kernel.profile(tile, xp)
            tile -= X.norms.reshape(-1, 1)
            tile -= Z.norms
        return xp.exp2(xp.clip(tile, self._lowest_exponent, 0.0, out=tile), out=tile)
