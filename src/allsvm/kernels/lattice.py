"""The RBF kernel on features that are whole multiples of one step: pixels, counts, one-hot columns.

As 16-bit integers they take half the memory, multiply over half as fast again, and round nothing.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.kernels import fused
from allsvm.kernels.features import Features
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import sample_of
from allsvm.kernels.profiles import GAUSSIAN, factor_of
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import HAS_FAST_PAIRS
from allsvm.runtime.threads import Workers, tasks

# On fewer features the product is too small a part of a value's cost to gain from integers.
_FEWEST_FEATURES = 32
# Every fit pays for looking at so many rows. Fewer may not show the smallest step.
_SAMPLE_ROWS = 64
# Of wider rows, so many features are looked at first.
_FEATURES_A_GLANCE = 512
# Coordinates are doubled, so that ½‖x‖² is whole. With it below this, they fit in 16 bits and every
# squared distance in 32.
_LARGEST_NORM = 2**29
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
        self.factor: ndarray | None = factor_of(GAUSSIAN, self.dtype, step=_factor(kernel, step))

    def embed(self, X: Any, rows: ndarray, workers: Workers) -> Features:
        points = np.zeros((len(rows), len(self.origin) + len(self.origin) % 2), np.int16)
        norms = np.empty(len(rows), np.int32)

        def fill(span: slice) -> None:
            shape = self.origin, 1 / self.step, self.slack
            if not _count_steps(X, rows[span], *shape, points[span], norms[span]):
                raise OffLatticeError

        workers.map(fill, tasks(len(rows), X.shape[1]))
        return Features(points.view(np.int32), None, norms)

    def holds(self, X: ndarray, rows: ndarray, workers: Workers) -> bool:
        try:
            workers.map(
                lambda span: len(self.embed(X, rows[span], Workers())), tasks(len(rows), X.shape[1])
            )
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


def on_lattice(
    kernel: Kernel, X: Any, rows: ndarray, workers: Workers
) -> tuple[LatticeSpace, Features] | None:
    """A lattice and X[rows] on it, if a sample shows one that is worth having and all rows fit."""
    if isinstance(X, ndarray) and (space := likely_lattice(kernel, X, rows)):
        with suppress(OffLatticeError):
            return space, space.embed(X, rows, workers)
    return None


def likely_lattice(kernel: Kernel, X: Any, rows: ndarray) -> LatticeSpace | None:
    """The one that a sample of the dense X[rows] suggests."""
    if (
        not kernel.is_gaussian
        or not HAS_FAST_PAIRS
        or len(rows) < 2
        or X.shape[1] < _FEWEST_FEATURES
    ):
        return None
    rows = sample_of(rows, _SAMPLE_ROWS)
    if isinstance(X, ndarray) and X.shape[1] > _FEATURES_A_GLANCE:
        glance = X[rows, :_FEATURES_A_GLANCE]
        if len(np.unique(glance)) > 0.9 * glance.size:  # Whole multiples would repeat.
            return None
    sample = X[rows].astype(np.float64, copy=False)
    lowest = sample.min(axis=0)
    if not (np.abs(lowest).max() < 1e100 and sample.max() < 1e100):
        return None
    above = np.subtract(sample, lowest, order="C")
    # As unsigned numbers, floats keep their order, and a step down from zero is the largest.
    least = float(((above.view(np.uint64) - 1).min(keepdims=True) + 1).view(np.float64).item())
    largest = float(above.max())
    if not 1e-100 < least <= largest < least * 2**14:
        return None
    n_steps = round(largest / least)
    step = largest / n_steps
    origin = lowest + step * np.rint(above.sum(axis=0) / (step * len(above)))
    sample -= origin
    if kernel.gamma * float(np.vecdot(sample, sample).max()) > _LARGEST_EXPONENT:
        return None
    # A value may miss its multiple by what float32 would round off the features' range.
    return LatticeSpace(kernel, origin, step, slack=2 * float(np.finfo(np.float32).eps) * n_steps)


def _factor(kernel: Kernel, step: float) -> float:
    return kernel.gamma * step**2 / (2 * math.log(2))


@compiled(reorder=True, sees_nan=True)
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
            whole = np.rint(steps if abs(steps) < 16383 else 0.0)
            misses += not abs(steps - whole) <= slack
            norm += 2 * whole * whole
            target[k] = np.int32(2 * whole)
        if misses or norm >= _LARGEST_NORM:
            return False
        norms[i] = norm
    return True
