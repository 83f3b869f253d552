"""The built-in kernels on a torch device, in full precision whatever the process has asked for."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from allsvm.kernels.kernel import Kernel
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import spans

# A GPU wants few, large launches, and a CPU a tile that stays in its cache.
_VALUES_A_TILE = {"cuda": 2**26, "cpu": 2**20}


def device_of(backend: str) -> Any:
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
def full_precision(device: Any) -> Iterator[None]:
    with _full_precision, torch.autocast(device.type, enabled=False):
        yield


class DevicePoints(NamedTuple):
    """Scaled rows, and their ½‖x‖²."""

    features: Any
    norms: Any

    def at(self, rows: Any) -> "DevicePoints":
        return DevicePoints(self.features[rows], self.norms[rows])


class DeviceSpace:
    """A kernel in one precision on one device. `centre` is taken off every row.

    With far rows, a radial kernel compares rows as they are given.
    """

    def __init__(
        self, kernel: Kernel, centre: np.ndarray, dtype: np.dtype, device: Any, has_far_rows: bool
    ) -> None:
        self.kernel, self.device, self.dtype = kernel, device, getattr(torch, dtype.name)
        self.centre = torch.tensor(centre, dtype=torch.float64, device=device)
        self.scale = {
            "linear": 1.0,
            "rbf": math.sqrt(2 * kernel.gamma),
            "laplacian": kernel.gamma,
        }.get(kernel.name, math.sqrt(kernel.gamma))
        self.has_far_rows = has_far_rows
        if has_far_rows:
            self.centre, self.scale = 0 * self.centre, 1.0
        self.values_a_tile = _VALUES_A_TILE[device.type]

    def put(self, array: Any, dtype: Any = None) -> Any:
        """An array on the device. Real numbers take this precision unless `dtype` is given."""
        if isinstance(array, np.ndarray):
            # torch takes neither negative strides nor, without a warning, read-only memory.
            array = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        wanted = self.dtype if array.is_floating_point() else torch.int64
        return array.detach().to(self.device).to(dtype or wanted)

    def zeros(self, *shape: int) -> Any:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    def embed(self, X: Any, rows: np.ndarray | None = None) -> DevicePoints:
        """The points of X[rows], or of all X, which is an array or a tensor."""
        n_rows = len(X if rows is None else rows)
        points = DevicePoints(self.zeros(n_rows, X.shape[1]), self.zeros(n_rows))
        for span in spans(n_rows, max(1, self.values_a_tile // (8 * X.shape[1]))):
            # Shifted in float64, or rows far from the origin would lose their differences.
            raw = self.put(X[span if rows is None else rows[span]], torch.float64)
            scaled = (raw - self.centre).mul_(self.scale)
            points.features[span] = scaled
            points.norms[span] = scaled.square_().sum(dim=1) / 2
        if n_rows and not float(points.norms.max()) < torch.finfo(self.dtype).max / 8:
            raise OverflowError
        return points

    def tile(self, vectors: DevicePoints, rows: DevicePoints) -> Any:
        """The kernel's values, of shape (vectors, rows)."""
        kernel = self.kernel
        if kernel.name == "laplacian" or self.has_far_rows:
            power, directly = 1 + (kernel.name == "rbf"), "donot_use_mm_for_euclid_dist"
            tile = torch.cdist(vectors.features, rows.features, power, directly).pow_(power)
            tile.mul_(-kernel.gamma if self.has_far_rows else -1)
        else:
            tile = vectors.features @ rows.features.T
            if kernel.name == "rbf":
                tile.sub_(vectors.norms[:, None]).sub_(rows.norms)
        if kernel.is_radial:  # Far tails are clamped: denormal numbers are very slow.
            return tile.clamp_(-41.0 if self.dtype == torch.float32 else -138.0, 0.0).exp_()
        if kernel.name == "sigmoid":
            return tile.add_(kernel.coef0).tanh_()
        return tile.add_(kernel.coef0).pow_(kernel.degree) if kernel.name == "poly" else tile

    def tiles(self, n_vectors: int, n_rows: int) -> Iterator[tuple[slice, slice]]:
        """Spans of vectors and of rows whose tiles cover all pairs."""
        most = min(n_vectors, math.isqrt(self.values_a_tile))
        for rows in spans(n_rows, self.values_a_tile // max(1, most)):
            for vectors in spans(n_vectors, most):
                check_time()
                yield vectors, rows

    def add_expansion(
        self, scores: Any, vectors: DevicePoints, weights: Any, rows: DevicePoints
    ) -> None:
        """scores (outputs, rows) += weights (outputs, vectors) @ k(vectors, rows)"""
        if self.kernel.is_linear:
            scores += (weights @ vectors.features) @ rows.features.T
            return
        for some, span in self.tiles(len(vectors.norms), len(rows.norms)):
            scores[:, span] += weights[:, some] @ self.tile(vectors.at(some), rows.at(span))
