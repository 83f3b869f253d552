"""Nyström features: with landmarks l and their Gram matrix UᵀU, φ(x) = k(x, l) U⁻¹.

Then φ(x)·φ(z) approximates k(x, z), and equals it where x or z is a landmark. A linear function
w·φ(x) is the kernel model k(x, l)·(U⁻¹w), so the linear solver fits an ordinary model.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from allsvm.backends.linear import padded_width
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import ROWS_A_TILE
from allsvm.kernels.formulas.linear import Linear
from allsvm.kernels.matrices import as_floats, centre_of, sample_of
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.model.model import Model
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans
from allsvm.training.nystroem.pivoted_cholesky import (
    BLOCK_SIZE,
    Basis,
    inverse_at,
    pivoted_cholesky,
)

# The relative error of features up to which float32 may compute them, as well as store them.
_FLOAT32_ERROR = 1e-5


class NystroemFeatures:
    """The features of all rows of `data`, stored in float32.

    Unless `whitened`, U is the identity. Unless `in_float64`, float32 may also compute them.

    landmarks : (components,), places in `data`: those of the given ones that add anything
    vectors, inverse : those rows, as a model stores them, and U⁻¹ (components, components)
    matrix : (rows, components), φ(x) − centre, and a view of `padded`, which the solver reads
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
        is_too_wide = data.sizes(workers).is_too_wide_for_float32
        self.landmarks, self.inverse = _whitening(data, landmarks, workers, whitened)
        rows = data.rows[self.landmarks]
        self.vectors = rows if data.kernel.is_precomputed else as_floats(data.X[rows])

        feature_map = _FeatureMap(data, self.landmarks, self.inverse, np.float64)
        sample = sample_of(np.arange(len(data.rows)))
        exact = feature_map.at(sample)
        if not np.abs(exact).max() < np.finfo(np.float32).max ** 0.25:  # The solver squares φ·φ.
            raise OverflowError
        self.centre = exact.mean(axis=0) * centred
        if not (in_float64 or is_too_wide):
            with suppress(OverflowError), np.errstate(over="ignore", invalid="ignore"):
                faster = _FeatureMap(data, self.landmarks, self.inverse, np.float32)
                error = np.linalg.norm(faster.at(sample) - exact)
                if error <= _FLOAT32_ERROR * np.linalg.norm(exact):
                    feature_map = faster
        self.padded = feature_map.at_all_rows(self.centre, workers)
        self.matrix = self.padded[:, : len(self.centre)]
        self.seconds = time.monotonic() - began

    def rows_at(self, places: np.ndarray) -> TrainingRows:
        """What the solver gets in place of these rows of `data`."""
        is_off_centre = self._centred and len(places) < len(self.matrix)
        origin = centre_of(self.matrix, places) if is_off_centre else None
        return _FeatureRows(Linear(), self.matrix, places, origin, source=self)


def _whitening(
    data: TrainingRows, landmarks: np.ndarray, workers: Workers, whitened: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The landmarks that add anything to those before them, and their U⁻¹."""
    if not whitened:
        return landmarks, np.eye(len(landmarks))
    pivots, factor = pivoted_cholesky(Basis(data, landmarks, np.float64), len(landmarks), workers)
    if not len(pivots):  # The kernel is zero, but the solver needs a feature.
        return landmarks[:1], np.zeros((1, 1))
    return landmarks[pivots], inverse_at(pivots, factor)


class _FeatureMap(Basis):
    """φ, computed in one precision."""

    def __init__(
        self, data: TrainingRows, landmarks: np.ndarray, inverse: np.ndarray, dtype: type
    ) -> None:
        super().__init__(data, landmarks, dtype)
        self._inverse: np.ndarray = inverse.astype(dtype, copy=False)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Of shape (places, components)."""
        values = self.tile(self.points, self.embed(places)).T
        features = np.empty(values.shape, values.dtype)
        for block in spans(len(self._inverse), BLOCK_SIZE):
            check_time()
            upper = slice(block.stop)  # U⁻¹ is zero below its diagonal.
            np.matmul(values[:, upper], self._inverse[upper, block], out=features[:, block])
        return features

    def at_all_rows(self, centre: np.ndarray, workers: Workers) -> np.ndarray:
        """φ − centre in float32, of shape (rows, components and their padding)."""
        order = np.argsort(self.data.rows)  # A memory-mapped file is read from front to back.
        matrix = np.zeros((len(order), padded_width(len(centre))), np.float32)

        def fill(span: slice) -> None:
            features = self.at(order[span])
            features -= centre.astype(features.dtype)
            if not np.isfinite(features.sum()):
                raise OverflowError
            matrix[order[span], : len(centre)] = features

        workers.map(fill, spans(len(order), ROWS_A_TILE))
        return matrix


@dataclass(eq=False)
class _FeatureRows(TrainingRows):
    """Features for the linear solver. Their models are kernel models of the original rows."""

    source: NystroemFeatures = field(kw_only=True)

    is_rounded_to_float32 = True

    def padded_rows(self) -> np.ndarray | None:
        is_whole = self.origin is None and np.array_equal(self.rows, np.arange(len(self.X)))
        return self.source.padded if is_whole else None

    def linear_model(self, weights: np.ndarray, intercept: np.ndarray) -> Model:
        """weights @ (φ(x) − centre) + intercept, in float64: its large coefficients cancel."""
        source, data = self.source, self.source.data
        intercept = super().linear_model(weights, intercept).intercept - weights @ source.centre
        of_landmarks = source.vectors, weights @ source.inverse.T
        return Model(data.kernel, *of_landmarks, intercept, "float64", data.shift)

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

    def norm_error(self, model: Model, workers: Workers) -> float:
        """U holds the rounding of the landmarks' kernel values, and large weights magnify it."""
        original, coefficients = self.source.data, model.coefficients.T
        sizes = original.sizes(workers).at(self.source.landmarks)
        at_landmarks = Terms(sizes, coefficients).deviations(original.X.shape[-1])
        of_terms = np.linalg.norm(coefficients * at_landmarks[:, None])
        return bound_of(float(of_terms), np.dtype(np.float64))
