"""The `Model` of an estimator that keeps only its `coef_` and `intercept_`."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.named import make_kernel
from allsvm.machines import Argmax, Values
from allsvm.model.model import Model

_LINEAR = make_kernel("linear")


def linear_model(coef: Any, intercept: Any, n_classes: int) -> Model:
    """A regression has one class."""
    weights = sparse.csr_array(coef) if sparse.issparse(coef) else np.atleast_2d(coef)
    intercepts = np.full(weights.shape[0], intercept, np.float64)
    model = Model.of_weights(_LINEAR, weights.astype(np.float64, copy=False), intercepts)
    decoder = Argmax() if n_classes > 1 else Values()
    return replace(model, decoder=decoder, present=np.ones(n_classes, bool))
