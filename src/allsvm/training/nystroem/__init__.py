"""Nyström features: with landmarks l and their Gram matrix UᵀU, φ(x) = k(x, l) U⁻¹.

Then φ(x)·φ(z) approximates k(x, z), and equals it where x or z is a landmark.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.kernels.spaces import Features, as_floats, space_for
from allsvm.model.model import Model
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, spans

# A landmark that adds less than this share of the largest kernel value only amplifies rounding.
LEAST_PIVOT = 1e-10
# The relative error of features up to which float32 may compute them, as well as store them.
_SINGLE_ERROR = 1e-5
_SAMPLE_ROWS = 256
_ROWS_A_TASK = 1024
_COLUMNS_A_PRODUCT = 256
# A block takes its pivots among so many candidates, down to this share of the largest.
_PIVOTS, _PIVOT_SHARE = 192, 0.01
# Choosing takes 8 bytes for each pair of a landmark and a candidate.
_CHOOSE_FROM_ROWS, _CANDIDATES_A_LANDMARK, _MOST_PAIRS = 10_000, 8, 50_000_000


class Approximation(NamedTuple):
    """What to approximate a kernel with. `landmarks` are places among a fit's rows.

    So are `candidates`, which include them, where better landmarks are to be chosen among those.
    Unless `whitened`, the features are plain k(x, l): a linear program's are the kernel's columns.
    """

    landmarks: np.ndarray
    threads: int = 1
    in_float64: bool = False
    whitened: bool = True
    candidates: np.ndarray | None = None


def draw_landmarks(
    weights: np.ndarray, count: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray | None]:
    """`count` different places, ascending, each drawn in proportion to its weight.

    Also the candidates, if there are enough rows to choose by, and room for enough candidates.
    """
    if count >= len(weights):
        return np.arange(len(weights)), None
    keys = random.exponential(size=len(weights)) / weights

    def first(number: int) -> np.ndarray:
        return np.sort(np.argpartition(keys, number)[:number])

    n_candidates = min(_CANDIDATES_A_LANDMARK * count, len(keys) - 1, _MOST_PAIRS // count)
    chooses = len(keys) >= _CHOOSE_FROM_ROWS and n_candidates >= 2 * count
    return first(count), first(n_candidates) if chooses else None


def points_of(data: TrainingRows, places: np.ndarray, dtype: Any) -> tuple[Any, Any]:
    """The kernel's space around the rows at these places, and their points in it."""
    X, rows = data.X, data.rows[places]
    if not data.kernel.is_precomputed:
        X, rows = as_floats(X[rows]), np.arange(len(rows))
    far = data.kernel.is_radial and data.sizes(Workers()).has_far_rows
    space = space_for(data.kernel, X, rows, dtype, data.shift, far)
    return space, space.embed(X, rows, Workers())


@dataclass(frozen=True, eq=False)
class MappedRows(TrainingRows):
    """Rows of float32 features under the linear kernel, which stay float32 in any precision.

    Their models are those of the kernel and the rows that `source` made the features from.
    """

    source: "NystroemFeatures | None" = None

    def linear_points(self, dtype: np.dtype, workers: Workers) -> tuple[Any, Features]:
        whole = self.origin is None and np.array_equal(self.rows, np.arange(len(self.X)))
        dense = self.X if whole else self.X[self.rows]
        if self.origin is not None:
            dense -= self.origin.astype(dense.dtype)

        def half_squares(span: slice) -> np.ndarray:
            return np.einsum("ij,ij->i", dense[span], dense[span]) / 2

        norms = workers.map(half_squares, spans(len(dense), 16 * _ROWS_A_TASK))
        return self.space(dtype), Features(dense, None, np.concatenate(norms))

    def linear_model(self, weights: Any, intercept: np.ndarray) -> Model:
        model = super().linear_model(weights, intercept)
        return model if self.source is None else self.source.model_of(weights, model.intercept)

    def outputs_of(self, model: Model, places: np.ndarray, workers: Workers) -> np.ndarray:
        if self.source is None:
            return super().outputs_of(model, places, workers)
        return self.source.data.outputs_of(model, self.rows[places], workers)

    def linear_errors(self, weights: Any, largest: float, workers: Workers) -> Any:
        errors = super().linear_errors(weights, largest, workers)
        if (source := self.source) is None:
            return errors
        coefficients = np.zeros((len(source.features), len(weights)))
        coefficients[source.landmarks] = source.model_of(weights, 0 * weights[:, 0]).coefficients.T
        terms = Terms(source.data.sizes(workers), coefficients)
        return errors + bound_of(
            terms.deviations(source.data.X.shape[-1])[self.rows], np.dtype(float)
        )


class NystroemFeatures:
    """`features[i]` is φ(row i of `data`) − `centre`, on those `landmarks` that add anything."""

    def __init__(self, data: TrainingRows, approximation: Approximation, centred: bool) -> None:
        self.data, began = data, time.monotonic()
        with Workers(approximation.threads) as workers:
            sizes = data.sizes(workers)
            if approximation.whitened:
                self._factorise(approximation.landmarks, workers)
            else:
                self.landmarks = approximation.landmarks
                self._inverse = np.eye(len(self.landmarks))
            rows = data.rows[self.landmarks]
            self.vectors = rows if data.kernel.is_precomputed else as_floats(data.X[rows])
            sample = as_floats(data.X[data.rows[:: -(-len(data.rows) // _SAMPLE_ROWS)]])
            mapping = self._mapping(np.float64)
            exact = mapping(sample)
            if not np.abs(exact).max() < np.finfo(np.float32).max ** 0.25:
                raise OverflowError
            self.centre = exact.mean(axis=0) * centred
            if not (approximation.in_float64 or sizes.is_too_wide_for_float32):
                mapping = self._single_if_close(sample, exact) or mapping
            self.features = np.empty((len(data.rows), len(self.landmarks)), np.float32)
            order = np.argsort(data.rows)  # A memory-mapped file is read from front to back.

            def fill(span: slice) -> None:
                mapped = mapping(as_floats(data.X[data.rows[order[span]]]))
                mapped -= self.centre.astype(mapped.dtype)
                if not np.isfinite(mapped.sum()):
                    raise OverflowError
                self.features[order[span]] = mapped

            workers.map(fill, spans(len(order), _ROWS_A_TASK))
        self.seconds = time.monotonic() - began

    def model_of(self, weights: np.ndarray, intercept: np.ndarray) -> Model:
        """Linear functions of the features, in float64: the coefficients are large, and cancel."""
        coefficients, data = weights @ self._inverse.T, self.data
        intercept = intercept - weights @ self.centre
        return Model.of_outputs(
            data.kernel, self.vectors, coefficients, intercept, "float64", data.shift
        )

    def _factorise(self, candidates: np.ndarray, workers: Workers) -> None:
        """Cholesky's method with pivoting, and U⁻¹, in blocks, for the sake of time limits."""
        space, points = points_of(self.data, candidates, np.float64)
        factor, count = gram_matrix(space, points, workers), len(candidates)
        if not np.isfinite(factor).all():
            raise OverflowError
        # Line a holds the Gram matrix's until a is picked, and U's from then on.
        lengths, inverse = factor.diagonal().copy(), np.zeros((count, count))
        least, picked = LEAST_PIVOT * max(lengths.max(), 0.0), np.empty(0, np.int64)
        while (longest := lengths.max()) > least:
            check_time()
            best = np.argsort(-lengths, kind="stable")[: min(_PIVOTS, (lengths > least).sum())]
            within = factor[np.ix_(picked, best)]
            corner = factor[np.ix_(best, best)] - within.T @ within
            corner, order, rank, _ = lapack.dpstrf(corner, tol=max(least, _PIVOT_SHARE * longest))
            if not rank:
                break
            picks, within = best[order[:rank] - 1], within[:, order[:rank] - 1]
            undo, done = np.triu(lapack.dtrtri(corner[:rank, :rank])[0]), len(picked)
            new, lengths[picks] = slice(done, done + rank), -np.inf
            inverse[new, new], scaled = undo, within @ undo
            for band in spans(done, _COLUMNS_A_PRODUCT):
                check_time()
                inverse[band, new] = -inverse[band, band.start : done] @ scaled[band.start :]
            rest = np.flatnonzero(lengths > least)
            for some in (rest[span] for span in spans(len(rest), _COLUMNS_A_PRODUCT)):
                check_time()
                lines = undo.T @ factor[np.ix_(picks, some)]
                lines -= scaled.T @ factor[np.ix_(picked, some)]
                factor[np.ix_(picks, some)] = lines
                lengths[some] -= np.einsum("ij,ij->j", lines, lines)
            picked = np.append(picked, picks)
        self.landmarks = candidates[picked] if len(picked) else candidates[:1]
        self._inverse = inverse[: len(self.landmarks), : len(self.landmarks)]

    def _mapping(self, dtype: Any) -> Any:
        """φ, computed in this precision."""
        space, vectors = points_of(self.data, self.landmarks, dtype)
        inverse = self._inverse.astype(dtype, copy=False)

        def apply(X: Any) -> np.ndarray:
            n_rows = X.shape[0]
            tile = np.empty((len(inverse), n_rows), dtype)
            space.tile(vectors, space.embed(X, np.arange(n_rows), Workers()), tile)
            mapped = np.empty((n_rows, len(inverse)), dtype)
            for span in spans(len(inverse), _COLUMNS_A_PRODUCT):  # U⁻¹ is zero below its diagonal.
                check_time()
                np.matmul(tile[: span.stop].T, inverse[: span.stop, span], out=mapped[:, span])
            return mapped

        return apply

    def _single_if_close(self, sample: Any, exact: np.ndarray) -> Any:
        try:
            mapping = self._mapping(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                error = np.linalg.norm(mapping(sample) - exact)
        except OverflowError:
            return None
        return mapping if error <= _SINGLE_ERROR * np.linalg.norm(exact) else None
