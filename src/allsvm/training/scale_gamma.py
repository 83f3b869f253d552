"""The values of `gamma="scale"` and `gamma="auto"`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.gamma import typical_gamma
from allsvm.kernels.kernel import Kernel
from allsvm.training.request import Request
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import per_row


def kernel_with_gamma(request: Request) -> Kernel:
    """The request's kernel, with its `gamma` as a number."""
    kernel, gamma = request.kernel, request.gamma
    if "gamma" not in kernel.parameters:
        return kernel
    if gamma == "scale" and not kernel.scales_by_variance:
        rows = request.targets.rows
        gamma = typical_gamma(kernel, request.X, rows, request.targets.sample_weight[rows])
    elif gamma == "scale":
        gamma = _scale(request.X, request.targets)
    elif gamma == "auto":
        gamma = 1 / request.X.shape[1]
    return replace(kernel, gamma=float(gamma))


def _scale(X: Any, targets: Targets) -> float:
    """1 / (features × the variance of all entries), as if each row stood weight times."""
    shares = np.zeros(X.shape[0])
    shares[targets.rows] = targets.sample_weight[targets.rows]
    shares /= shares.sum() * X.shape[1]
    mean = float(shares @ per_row(X, lambda rows: rows.sum(axis=1, dtype=np.float64)))

    def squares(rows: Any) -> np.ndarray:
        if sparse.issparse(rows):
            rows = rows.astype(np.float64)
            rows.data = (rows.data - mean) ** 2
            return rows.sum(axis=1) + (rows.shape[1] - np.diff(rows.indptr)) * mean * mean
        centred = np.subtract(rows, mean, dtype=np.float64)
        return np.einsum("ij,ij->i", centred, centred)

    with np.errstate(over="ignore", invalid="ignore"):
        variance = float(shares @ per_row(X, squares))
    if not variance < np.inf:
        raise ValueError("The features are too large to square. Scale them first.")
    # Equal entries have a variance of rounding errors alone.
    return 1 / (X.shape[1] * variance) if variance > (1e-14 * mean) ** 2 else 1.0
