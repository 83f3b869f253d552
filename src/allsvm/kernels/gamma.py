"""A gamma that suits the rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.kernels.features import FeatureSpace
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import SAMPLE_ROWS, as_floats
from allsvm.runtime.threads import Workers


def typical_gamma(kernel: Kernel, X: Any, rows: np.ndarray, weights: np.ndarray) -> float:
    """2 / the mean distance of two of X[rows], or 1 / their mean ‖x‖², in a weighted sample.

    For RBF on standardised rows, that is scikit-learn's "scale".
    """
    count = min(len(rows), SAMPLE_ROWS)
    places = np.argsort(rows)[np.linspace(0, len(rows) - 1, count, dtype=int)]
    sample, shares = as_floats(X[rows[places]]), weights[places] / weights[places].sum()
    every = np.arange(count)
    space = FeatureSpace(replace(kernel, gamma=1.0), sample, every, np.dtype(np.float64))
    try:
        points = space.embed(sample, every, Workers())
    except OverflowError:  # The fit will say so.
        return 1.0
    typical = norms = 2 * float(shares @ points.norms)
    if kernel.is_distance:
        space.sum_features(points, points, sums := np.empty((count, count)))
        typical = math.log(2) / 2 * (norms - float(shares @ sums @ shares))
    return 1 / typical if 1e-12 * norms < typical < math.inf else 1.0  # Less is only rounding.
