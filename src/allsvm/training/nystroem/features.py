"""Nyström features: with landmarks l and their Gram matrix UᵀU, φ(x) = k(x, l) U⁻¹.

Then φ(x)·φ(z) approximates k(x, z), and equals it where x or z is a landmark. A linear function
w·φ(x) is the kernel model k(x, l)·(U⁻¹w), so the linear solver fits an ordinary model.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import lapack

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import ROWS_A_TILE
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.kernels.spaces import Features, Space, as_floats, centre_of
from allsvm.model.model import Model
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans, tasks
from allsvm.training.nystroem.basis import Basis
from allsvm.training.nystroem.pivoted_cholesky import BLOCK_SIZE, PivotedCholesky

# The relative error of features up to which float32 may compute them, as well as store them.
_FLOAT32_ERROR = 1e-5
# Threshold pivoting: a pivot under this share of the largest residual would amplify rounding.
_PIVOT_THRESHOLD = 0.01


class NystroemFeatures:
    """The features of all rows of `data`, stored in float32.

    Unless `whitened`, U is the identity. Unless `in_float64`, float32 may also compute them.

    landmarks : (components,), places in `data`: those of the given ones that add anything
    matrix : (rows, components), φ(x) − centre
    centre : (components,), about the mean of φ if `centred`, and else zero
    seconds : how long they took to make
    """

    def __init__(
        self,
        data: TrainingRows,
        landmarks: np.ndarray,
        workers: Workers,
        centred: bool,
        whitened: bool = True,
        in_float64: bool = False,
    ) -> None:
        began, self.data, self._centred = time.monotonic(), data, centred
        in_float64 |= data.sizes(workers).is_too_wide_for_float32
        if whitened:
            self.landmarks, self._inverse = _whitening(data, landmarks, workers)
        else:
            self.landmarks, self._inverse = landmarks, np.eye(len(landmarks))
        rows = data.rows[self.landmarks]
        self._vectors = rows if data.kernel.is_precomputed else as_floats(data.X[rows])

        feature_map = _FeatureMap(Basis(data, self.landmarks, np.float64), self._inverse)
        sample = np.arange(0, len(data.rows), -(-len(data.rows) // BLOCK_SIZE))
        exact = feature_map(sample)
        # The solver multiplies products of features in float32.
        if not np.abs(exact).max() < np.finfo(np.float32).max ** 0.25:
            raise OverflowError
        if not in_float64:
            with suppress(OverflowError), np.errstate(over="ignore", invalid="ignore"):
                faster = _FeatureMap(Basis(data, self.landmarks, np.float32), self._inverse)
                if np.linalg.norm(faster(sample) - exact) <= _FLOAT32_ERROR * np.linalg.norm(exact):
                    feature_map = faster
        self.centre = exact.mean(axis=0) * centred
        self.matrix = feature_map.of_all_rows(self.centre, workers)
        self.seconds = time.monotonic() - began

    def rows_at(self, places: np.ndarray) -> TrainingRows:
        """What the solver gets in place of these rows of `data`."""
        is_off_centre = self._centred and len(places) < len(self.matrix)
        origin = centre_of(self.matrix, places) if is_off_centre else None
        return _NystroemRows(Kernel("linear"), self.matrix, places, origin, source=self)

    def model_of(self, weights: np.ndarray, intercept: np.ndarray) -> Model:
        """weights @ (φ(x) − centre) + intercept, in float64: its large coefficients cancel."""
        coefficients, intercept = weights @ self._inverse.T, intercept - weights @ self.centre
        return Model.of_outputs(
            self.data.kernel, self._vectors, coefficients, intercept, "float64", self.data.shift
        )


def _whitening(
    data: TrainingRows, landmarks: np.ndarray, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks that add anything to those before them, and their U⁻¹."""
    cholesky = PivotedCholesky(Basis(data, landmarks, np.float64), len(landmarks), workers)
    while not cholesky.is_complete():
        best, gram = cholesky.shortlist(cholesky.residuals)
        threshold = max(cholesky.least_residual, _PIVOT_THRESHOLD * cholesky.residuals.max())
        corner, order, rank, _ = lapack.dpstrf(gram, tol=threshold)
        if not rank:
            break
        cholesky.add(best[order[:rank] - 1], np.triu(corner[:rank, :rank]))
    if not len(cholesky.pivots):  # The kernel is zero, but the solver needs a feature.
        return landmarks[:1], np.zeros((1, 1))
    return landmarks[cholesky.pivots], cholesky.inverse()


class _FeatureMap:
    """φ, computed in the precision of the landmarks' basis."""

    def __init__(self, basis: Basis, inverse: np.ndarray) -> None:
        self._basis, self._inverse = basis, inverse.astype(basis.space.dtype, copy=False)

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """At these rows of the basis's data, of shape (places, components)."""
        values = self._basis.tile(self._basis.points, self._basis.embed(places)).T
        features = np.empty(values.shape, values.dtype)
        for block in spans(len(self._inverse), BLOCK_SIZE):
            check_time()
            upper = slice(block.stop)  # U⁻¹ is zero below its diagonal.
            np.matmul(values[:, upper], self._inverse[upper, block], out=features[:, block])
        return features

    def of_all_rows(self, centre: np.ndarray, workers: Workers) -> np.ndarray:
        """φ − centre in float32, of shape (rows, components)."""
        order = np.argsort(self._basis.data.rows)  # A memory-mapped file is read front to back.
        matrix = np.empty((len(order), len(centre)), np.float32)

        def fill(span: slice) -> None:
            features = self(order[span])
            features -= centre.astype(features.dtype)
            if not np.isfinite(features.sum()):
                raise OverflowError
            matrix[order[span]] = features

        workers.map(fill, spans(len(order), ROWS_A_TILE))
        return matrix


class FeatureRows(TrainingRows):
    """Rows of float32 features, which stay float32 in any precision, and need no working copy."""

    def linear_points(self, dtype: np.dtype, workers: Workers) -> tuple[Space, Features]:
        is_whole = self.origin is None and np.array_equal(self.rows, np.arange(len(self.X)))
        X = self.X if is_whole else self.X[self.rows]
        if self.origin is not None:
            X -= self.origin.astype(X.dtype)
        squares = workers.map(lambda rows: np.vecdot(X[rows], X[rows]), tasks(*X.shape))
        return self.space(dtype), Features(X, None, np.concatenate(squares) / 2)


@dataclass(frozen=True, eq=False)
class _NystroemRows(FeatureRows):
    """Their models are kernel models of the original rows, so the audit checks what is returned."""

    source: NystroemFeatures = field(kw_only=True)

    def linear_model(self, weights: np.ndarray, intercept: np.ndarray) -> Model:
        return self.source.model_of(weights, super().linear_model(weights, intercept).intercept)

    def outputs_of(self, model: Model, places: np.ndarray, workers: Workers) -> np.ndarray:
        return self.source.data.outputs_of(model, self.rows[places], workers)

    def linear_errors(self, weights: np.ndarray, largest: float, workers: Workers) -> np.ndarray:
        """Those of a linear model, plus the rounding of the kernel model's sum."""
        original, model = self.source.data, self.linear_model(weights, np.zeros(len(weights)))
        coefficients = np.zeros((len(original.rows), len(weights)))
        coefficients[self.source.landmarks] = model.coefficients.T
        deviations = Terms(original.sizes(workers), coefficients).deviations(original.X.shape[-1])
        of_sum = bound_of(deviations[self.rows], np.dtype(np.float64))
        return super().linear_errors(weights, largest, workers) + of_sum
