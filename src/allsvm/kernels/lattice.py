"""The RBF kernel on features that are whole multiples of one step: pixels, counts, one-hot columns.

As 16-bit integers they take half the memory, multiply over half as fast again, and round nothing.
With only two values, they are single bits.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.kernels import fused
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.spaces import Features
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import HAS_FAST_PAIRS
from allsvm.runtime.threads import Workers, spans

_FEWEST_FEATURES, _ROWS_FOR_STEP, _VALUES_A_TASK = 32, 64, 2**19
# Coordinates are doubled, so that ½‖x‖² is whole. With it below this, they fit in 16 bits and every
# squared distance in 32.
_LARGEST_NORM = 2**29
# How far a value may be from a multiple, as a share of the features' range: float32's own rounding.
_SLACK = 2.0**-22
# Other rows will meet these in float32, which cancels badly where ½‖x‖² is a large exponent.
_LARGEST_EXPONENT = 32


class OffLatticeError(Exception):
    """A row is between the lattice's points, or too far out."""


class LatticeSpace:
    """See `Space`. A point is (x − origin) / step × 2, as pairs of int16."""

    dtype, depth = np.dtype(np.float32), 0.0

    def __init__(self, kernel: Kernel, origin: ndarray, step: float, slack: float) -> None:
        self.kernel, self.origin, self.step, self.slack = kernel, origin, step, slack
        self.cost = 0.6 * len(origin)
        self.factor: ndarray | None = np.array([_factor(kernel, step)], self.dtype)

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> Features:
        points = np.zeros((len(rows), len(self.origin) + len(self.origin) % 2), np.int16)
        norms = np.empty(len(rows), np.int32)

        def fill(span: slice) -> None:
            shape = self.origin, 1 / self.step, self.slack
            if not _count_steps(X, rows[span], *shape, points[span], norms[span]):
                raise OffLatticeError

        workers.map(fill, _spans_of(X, rows))
        return Features(points.view(np.int32), None, norms)

    def holds(self, X: ndarray, rows: ndarray, workers: Workers) -> bool:
        try:
            workers.map(lambda span: len(self.embed(X, rows[span], Workers())), _spans_of(X, rows))
        except OffLatticeError:
            return False
        return True

    def tile(self, vectors: Features, rows: Features, out: ndarray) -> None:
        fused.tile(vectors, rows, self.factor, out)

    def largest(self, points: Features) -> float:
        return 1.0

    def rounding(self, points: Features) -> float:
        """That of `FeatureSpace`, in which the model meets rows that are off the lattice."""
        exponent = _factor(self.kernel, self.step) * float(points.norms.mean())
        return float(np.finfo(self.dtype).eps) * (1 + exponent)


class BitSpace(LatticeSpace):
    """A lattice with two values a feature. A squared distance is the count of bits that differ."""

    def __init__(self, kernel: Kernel, origin: ndarray, step: float, slack: float) -> None:
        super().__init__(kernel, origin, step, slack)
        self.cost, self.factor = len(origin) / 4, np.array([-2 * _factor(kernel, step)], self.dtype)

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> Features:
        doubled = super().embed(X, rows, workers).dense.view(np.uint16)
        if doubled.max(initial=0) > 2:
            raise OffLatticeError
        bits = np.packbits(doubled != 0, axis=1)
        words = np.zeros((len(rows), -(-bits.shape[1] // 4)), np.uint32)
        words.view(np.uint8)[:, : bits.shape[1]] = bits
        return Features(words, None, np.zeros(len(rows), np.uint32))


def on_lattice(
    kernel: Kernel, X: Any, rows: ndarray, workers: Workers
) -> tuple[LatticeSpace, Features] | None:
    """A lattice and X[rows] on it, if a sample shows one that is worth having and all rows fit."""
    for space in likely_lattices(kernel, X, rows) if isinstance(X, ndarray) else []:
        with suppress(OffLatticeError):
            return space, space.embed(X, rows, workers)
    return None


def likely_lattices(kernel: Kernel, X: Any, rows: ndarray) -> list[LatticeSpace]:
    """Those that a sample of the dense X[rows] suggests, the fastest first."""
    if kernel.name != "rbf" or len(rows) < 2 or X.shape[1] < _FEWEST_FEATURES:
        return []
    sample = X[rows[:: -(-len(rows) // _ROWS_FOR_STEP)]].astype(np.float64, copy=False)
    if not np.abs(sample).max() < 1e100:
        return []
    lowest = sample.min(axis=0)
    heights = sample - lowest
    reach, least = float(heights.max()), float(heights.min(initial=np.inf, where=heights > 0))
    if not 1e-100 < least <= reach < least * 2**14:
        return []
    n_steps = round(reach / least)
    step = reach / n_steps
    origin = lowest + step * np.rint(heights.mean(axis=0) / step)
    if kernel.gamma * float(((sample - origin) ** 2).sum(axis=1).max()) > _LARGEST_EXPONENT:
        return []
    spaces: list[LatticeSpace] = [BitSpace(kernel, lowest, step, _SLACK)] if n_steps == 1 else []
    spaces += [LatticeSpace(kernel, origin, step, _SLACK * n_steps)] if HAS_FAST_PAIRS else []
    return spaces


def _factor(kernel: Kernel, step: float) -> float:
    return kernel.gamma * step**2 / (2 * math.log(2))


def _spans_of(X: ndarray, rows: ndarray) -> list[slice]:
    return spans(len(rows), max(1, _VALUES_A_TASK // X.shape[1]))


@compiled(reorder=True)
def _count_steps(
    X: ndarray,
    rows: ndarray,
    origin: ndarray,
    inverse_step: float,
    slack: float,
    points: ndarray,
    norms: ndarray,
) -> bool:
    """Fill `points` and `norms`. Returns False at the first row that is off the lattice."""
    for i in range(rows.size):
        source, target, norm, misses = X[rows[i]], points[i], 0.0, 0
        for k in range(origin.size):
            steps = (source[k] - origin[k]) * inverse_step
            whole = np.rint(min(max(steps, -16383.0), 16383.0))
            misses += abs(steps - whole) > slack
            norm += 2 * whole * whole
            target[k] = np.int32(2 * whole)
        if misses or norm >= _LARGEST_NORM:
            return False
        norms[i] = norm
    return True
