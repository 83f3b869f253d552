"""Kernel values, and a model's outputs, on a torch device and in full precision."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.arrays import ArrayPoints, ArraySpace
from allsvm.kernels.ordering import shuffled_order
from allsvm.model.model import Finish, Model
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import spans

# A GPU wants few, large launches, and a CPU a tile that stays in its cache.
_VALUES_A_TILE = {"cuda": 2**26, "cpu": 2**20}


class DeviceSpace(ArraySpace):
    """The kernel of a fit's rows or of a model, in one precision on one device."""

    def __init__(self, source: TrainingRows | Model, dtype: np.dtype, device: torch.device) -> None:
        self.device, self.dtype = device, getattr(torch, dtype.name)
        self.values_a_tile = _VALUES_A_TILE[device.type]
        centre = None if source.shift is None else self.put(source.shift, torch.float64)
        super().__init__(source.kernel, centre, source.has_far_rows, dtype, torch)

    def put(self, array: Any, dtype: torch.dtype | None = None) -> Tensor:
        """An array on the device. Real numbers take this precision unless `dtype` is given."""
        if isinstance(array, np.ndarray):
            # torch takes neither negative strides nor, without a warning, read-only memory.
            array = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        wanted = self.dtype if array.is_floating_point() else torch.int64
        return array.detach().to(self.device).to(dtype or wanted)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def batches(self, count: int, width: int) -> list[slice]:
        """`range(count)` in spans, so that four arrays of `width` for each take a tile's memory."""
        return spans(count, max(1, self.values_a_tile // (4 * max(1, width))))

    def embed(self, X: Any, rows: np.ndarray | None = None) -> ArrayPoints:
        """The points of X[rows], or of all X, which is an array or a tensor."""
        n_rows = len(X if rows is None else rows)
        points = ArrayPoints(self.zeros(n_rows, X.shape[1]), self.zeros(n_rows))
        for span in self.batches(n_rows, 2 * X.shape[1]):
            # Shifted in float64, or rows far from the origin would lose their differences.
            given = self.put(X[span if rows is None else rows[span]], torch.float64)
            if self.kernel.needs_non_negative:
                self.kernel.check_lowest(float(given.min()))
            points.features[span], points.norms[span] = self.points(given)
        if n_rows and not float(points.norms.max()) < torch.finfo(self.dtype).max / 8:
            raise OverflowError
        return points

    def distances(self, X: Tensor, Z: Tensor) -> Tensor:
        kernel, power = self.kernel, self.kernel.power
        if kernel.is_radial:  # Its term is |x − z|^power, for which torch has a loop of its own.
            return torch.cdist(X, Z, power, "donot_use_mm_for_euclid_dist").pow_(power)
        total, X, Z = self.zeros(len(X), len(Z)), X.T.contiguous(), Z.T.contiguous()
        for features in self.batches(len(X), total.numel()):
            check_time()
            total += kernel.term.py_func(X[features, :, None], Z[features, None]).sum(dim=0)
        return total

    def tiles(self, n_vectors: int, n_rows: int) -> Iterator[tuple[slice, slice]]:
        """Spans of vectors and of rows whose tiles cover all pairs."""
        most = min(n_vectors, math.isqrt(self.values_a_tile))
        for rows in spans(n_rows, self.values_a_tile // max(1, most)):
            for vectors in spans(n_vectors, most):
                check_time()
                yield vectors, rows


def device_of(backend: str) -> torch.device:
    """The device that "torch" or "torch:DEVICE" names."""
    name = backend.partition(":")[2] or ("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        raise ValueError(
            f'backend="{backend}" names a device that torch does not find: it sees {count} CUDA '
            'devices. Use "torch" for the best device that there is, or "cpu".'
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


class _FullPrecision:
    """Turns TF32 and bfloat16 products off while any thread holds it.

    torch has an older switch for the process and a newer one for each library. Code that reads
    the older one raises an error unless they agree, so all of them are turned together.
    """

    def __init__(self) -> None:
        self.libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
        self.lock, self.holders = threading.Lock(), 0
        self.before: tuple[str, list[str]] | None = None

    def __enter__(self) -> None:
        with self.lock:
            self.holders += 1
            newer = [library.fp32_precision for library in self.libraries]
            if set(newer) <= {"none", "ieee"}:
                return
            for library in self.libraries:  # Only then can the older switch always be read.
                library.fp32_precision = "ieee"
            self.before = torch.get_float32_matmul_precision(), newer
            torch.set_float32_matmul_precision("highest")

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders or self.before is None:
                return
            (older, newer), self.before = self.before, None
            torch.set_float32_matmul_precision(older)
            for library, precision in zip(self.libraries, newer, strict=True):
                library.fp32_precision = "none"  # It may have been inherited.
                if library.fp32_precision != precision:
                    library.fp32_precision = precision


_full_precision = _FullPrecision()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    with _full_precision, torch.autocast(device.type, enabled=False):
        yield


class DeviceModel:
    """A model's vectors and coefficients, kept on a device."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.kernel, self.intercept = model.kernel, model.intercept
        self.space = DeviceSpace(model, np.dtype(model.precision), device)
        order, weights = shuffled_order(len(model.vectors)), model.coefficients
        self.vectors = self.space.embed(model.vectors, order)
        weights = weights.toarray() if sparse.issparse(weights) else weights
        self.weights = self.space.put(weights[:, order])

    def __call__(self, X: Any, finish: Finish, rows: np.ndarray | None = None) -> np.ndarray:
        """`finish(outputs)` for X[rows], or for all of X, which is an array or a tensor."""
        n_rows = len(X if rows is None else rows)
        batches = self.space.batches(n_rows, X.shape[1] + len(self.intercept))
        pieces = (X[span if rows is None else rows[span]] for span in batches)
        with full_precision(self.space.device):
            return np.concatenate([finish(self._outputs(piece)) for piece in pieces])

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


def evaluate_on_device(
    model: Model, backend: str, X: Any, checked: Callable[[Any], Any], finish: Finish
) -> np.ndarray | None:
    """Of `checked(X)`. None where the CPU must do it: for sparse rows, or where the device of the
    fit is absent or has no room.
    """
    if model.kernel.is_given or sparse.issparse(X) or sparse.issparse(model.vectors):
        return None
    try:
        device = device_of(backend)
    except ValueError:
        return None
    try:
        if model not in _resident or _resident[model].space.device != device:
            with torch.inference_mode(False):
                _resident[model] = DeviceModel(model, device)
        return _resident[model](checked(X), finish)
    except torch.OutOfMemoryError:
        _resident.pop(model, None)
        return None
