"""A model's outputs on a torch device."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse

from allsvm.backends.torch.space import DeviceSpace, device_of, full_precision
from allsvm.kernels.expansion import shuffled_order
from allsvm.kernels.rounding import sizes_of
from allsvm.kernels.spaces import centre_of
from allsvm.model.model import Model
from allsvm.runtime.threads import Workers, spans

_VALUES_A_BATCH = 2**24


class DeviceModel:
    """A model's vectors and coefficients, kept on a device."""

    def __init__(self, model: Model, device: Any) -> None:
        self.kernel, self.intercept = model.kernel, model.intercept
        vectors, weights = model.vectors, model.coefficients
        kernel, rows, centre = model.kernel, np.arange(len(vectors)), model.centre
        centre = centre_of(vectors, rows) * kernel.is_radial if centre is None else centre
        far = kernel.is_radial and sizes_of(kernel, vectors, rows, centre, Workers()).has_far_rows
        self.space = DeviceSpace(kernel, centre, np.dtype(model.precision), device, far)
        order = shuffled_order(len(vectors))
        self.vectors = self.space.embed(vectors, order)
        weights = weights.toarray() if sparse.issparse(weights) else weights
        self.weights = self.space.put(weights[:, order])

    def __call__(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish(outputs)` for the rows of an array or a tensor. Only outputs leave the device."""
        most = max(1, _VALUES_A_BATCH // (X.shape[1] + len(self.intercept)))
        with full_precision(self.space.device):
            return np.concatenate([finish(self._outputs(X[at])) for at in spans(len(X), most)])

    def outputs_at(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        most = max(1, _VALUES_A_BATCH // (X.shape[1] + len(self.intercept)))
        return np.concatenate([self._outputs(X[rows[at]]) for at in spans(len(rows), most)])

    def _outputs(self, X: Any) -> np.ndarray:
        scores = self.space.zeros(len(self.intercept), len(X))
        try:
            self.space.add_expansion(scores, self.vectors, self.weights, self.space.embed(X))
        except OverflowError:
            raise self.kernel.overflow() from None
        outputs = scores.cpu().numpy().T
        if not np.isfinite(outputs).all():
            raise self.kernel.overflow()
        return outputs + self.intercept


# Kept beside the models and not in them, so that a pickle of one needs no torch.
_resident: WeakKeyDictionary[Model, DeviceModel] = WeakKeyDictionary()


def evaluator(model: Model, backend: str, X: Any) -> DeviceModel | None:
    """None where the CPU must do it: for sparse rows, or where the device of the fit is absent."""
    if model.kernel.is_given or sparse.issparse(X) or sparse.issparse(model.vectors):
        return None
    try:
        device = device_of(backend)
    except ValueError:
        return None
    if model not in _resident or _resident[model].space.device != device:
        with torch.inference_mode(False):
            _resident[model] = DeviceModel(model, device)
    return _resident[model]
