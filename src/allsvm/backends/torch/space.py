"""Kernel values on a torch device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from allsvm.kernels.arrays import ArrayPoints, ArraySpace
from allsvm.kernels.kernel import Kernel
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import spans

# A GPU wants few, large launches, and a CPU a tile that stays in its cache.
_VALUES_A_TILE = {"cuda": 2**26, "cpu": 2**20}


class DeviceSpace(ArraySpace):
    """A kernel in one precision on one device. `centre` is taken off every row."""

    def __init__(
        self,
        kernel: Kernel,
        centre: np.ndarray | None,
        has_far_rows: bool,
        dtype: np.dtype,
        device: torch.device,
    ) -> None:
        self.device, self.dtype = device, getattr(torch, dtype.name)
        self.values_a_tile = _VALUES_A_TILE[device.type]
        on_device = None if centre is None else self.put(centre, torch.float64)
        super().__init__(kernel, on_device, has_far_rows, dtype, torch)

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
        kernel = self.kernel
        if kernel.is_radial:  # Its term is |x − z|^power, for which torch has a loop of its own.
            return torch.cdist(X, Z, kernel.power, "donot_use_mm_for_euclid_dist").pow_(
                kernel.power
            )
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
