"""A model's outputs on a torch device."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse

from allsvm.backends.torch.device import device_of, full_precision
from allsvm.backends.torch.space import DeviceSpace
from allsvm.kernels.ordering import shuffled_order
from allsvm.model.model import Model


class DeviceModel:
    """A model's vectors and coefficients, kept on a device."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.kernel, self.intercept, dtype = (
            model.kernel,
            model.intercept,
            np.dtype(model.precision),
        )
        self.space = DeviceSpace(model.kernel, model.shift, model.has_far_rows, dtype, device)
        order, weights = shuffled_order(len(model.vectors)), model.coefficients
        self.vectors = self.space.embed(model.vectors, order)
        weights = weights.toarray() if sparse.issparse(weights) else weights
        self.weights = self.space.put(weights[:, order])

    def __call__(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish(outputs)` for the rows of an array or a tensor. Only outputs leave the device."""
        batches = self.space.batches(len(X), X.shape[1] + len(self.intercept))
        with full_precision(self.space.device):
            return np.concatenate([finish(self._outputs(X[span])) for span in batches])

    def outputs_at(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        batches = self.space.batches(len(rows), X.shape[1] + len(self.intercept))
        return np.concatenate([self._outputs(X[rows[span]]) for span in batches])

    def _outputs(self, X: Any) -> np.ndarray:
        space, vectors, weights = self.space, self.vectors, self.weights
        try:
            rows = space.embed(X)
        except OverflowError:
            raise self.kernel.overflow() from None
        if self.kernel.is_linear:
            scores = (weights @ vectors.features) @ rows.features.T
        else:
            scores = space.zeros(len(weights), len(X))
            for some, span in space.tiles(len(vectors.norms), len(X)):
                scores[:, span] += weights[:, some] @ space.tile(vectors.at(some), rows.at(span))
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
