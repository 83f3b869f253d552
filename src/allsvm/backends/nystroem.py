"""Nyström features: with landmarks l and their Gram matrix UᵀU, φ(x) = k(x, l) U⁻¹.

Then φ(x)·φ(z) approximates k(x, z), and equals it where x or z is a landmark.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from allsvm.backends.cpu import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.spaces import Features, as_floats
from allsvm.resources import Workers, spans

# A landmark that adds less than this share of the largest kernel value only amplifies rounding.
LEAST_PIVOT = 1e-10
# The relative error of features up to which float32 may compute them, as well as store them.
_SINGLE_ERROR = 1e-5
_SAMPLE_ROWS = 256
_ROWS_A_TASK = 1024
_COLUMNS_A_PRODUCT = 256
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
    rows = data.rows[places]
    if data.kernel.name != "precomputed":
        data = TrainingRows(data.kernel, as_floats(data.X[rows]), np.arange(len(rows)))
        rows = data.rows
    space = data.space(np.dtype(dtype))
    return space, space.embed(data.X, rows, Workers())


@dataclass(frozen=True, eq=False)
class MappedRows(TrainingRows):
    """Rows of float32 features under the linear kernel, which stay float32 in any precision."""

    def points(self, workers: Workers) -> Features:
        whole = self.origin is None and np.array_equal(self.rows, np.arange(len(self.X)))
        dense = self.X if whole else self.X[self.rows]
        if self.origin is not None:
            dense -= self.origin.astype(dense.dtype)

        def half_squares(span: slice) -> np.ndarray:
            return np.einsum("ij,ij->i", dense[span], dense[span]) / 2

        norms = workers.map(half_squares, spans(len(dense), 16 * _ROWS_A_TASK))
        return Features(dense, None, np.concatenate(norms))


class NystroemFeatures:
    """`features[i]` is φ(row i of `data`) − `centre`, on those `landmarks` that add anything."""

    def __init__(self, data: TrainingRows, approximation: Approximation, centred: bool) -> None:
        self._data = data
        with Workers(approximation.threads) as workers:
            if approximation.whitened:
                self._factorise(approximation.landmarks, workers)
            else:
                self.landmarks = approximation.landmarks
                self._inverse = np.eye(len(self.landmarks))
            sample = as_floats(data.X[data.rows[:: -(-len(data.rows) // _SAMPLE_ROWS)]])
            mapping = self._mapping(np.float64)
            exact = mapping(sample)
            if not np.abs(exact).max() < np.finfo(np.float32).max ** 0.25:
                raise OverflowError
            self.centre = exact.mean(axis=0) * centred
            if not approximation.in_float64:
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

    def fold(self, weights: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Linear functions of the features, as coefficients of the landmarks and an intercept."""
        return weights @ self._inverse.T, intercept - weights @ self.centre

    def _factorise(self, candidates: np.ndarray, workers: Workers) -> None:
        gram = gram_matrix(*points_of(self._data, candidates, np.float64), workers)
        if not np.isfinite(gram).all():
            raise OverflowError
        largest = gram.diagonal().max()
        if not largest > 0:
            self.landmarks, self._inverse = candidates[:1], np.zeros((1, 1))
            return
        factor, order, rank, _ = lapack.dpstrf(gram.T, tol=LEAST_PIVOT * largest, overwrite_a=True)
        self.landmarks = candidates[order[:rank] - 1]
        self._inverse = np.triu(lapack.dtrtri(factor[:rank, :rank], overwrite_c=True)[0])

    def _mapping(self, dtype: Any) -> Any:
        """φ, computed in this precision."""
        space, vectors = points_of(self._data, self.landmarks, dtype)
        inverse = self._inverse.astype(dtype, copy=False)

        def apply(X: Any) -> np.ndarray:
            n_rows = X.shape[0]
            tile = np.empty((len(inverse), n_rows), dtype)
            space.tile(vectors, space.embed(X, np.arange(n_rows), Workers()), tile)
            mapped = np.empty((n_rows, len(inverse)), dtype)
            for span in spans(len(inverse), _COLUMNS_A_PRODUCT):  # U⁻¹ is zero below its diagonal.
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
