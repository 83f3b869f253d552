"""The features of a linear or low-rank kernel, as steps on w read them, with no Gram matrix.

The intercept is the weight of one more feature, which is constant. Weights are one flat array: for
each output those of the dense features, and then for each rare feature those of all outputs.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.backends.base import Backend
from allsvm.backends.rows import TrainingRows
from allsvm.backends.weighted_sums import in_float64
from allsvm.kernels.matrices import FREQUENT_SHARE, centred, sample_of
from allsvm.model.model import Model
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers, tasks
from allsvm.runtime.vectors import TILE, dot

# Sparse rows with this share of non-zeros, among the features that they use, are made dense.
_DENSE_FROM_SHARE = 0.03
# Fewer features stay in the processor's cache, where float32 gains nothing. And its typical error.
_FLOAT32_FROM_VALUES, _FLOAT32_ERROR = 2**21, 3e-8
# A kernel's explicit features beat its values where there are so many rows for each, and no more of
# them than this, as a Newton step takes their number cubed.
_ROWS_AN_EXPLICIT_FEATURE, _MOST_EXPLICIT_FEATURES = 20, 1000
_NO_INDICES, _NO_VALUES = np.empty(0, np.uint32), np.empty(0)


class Rows(NamedTuple):
    """Each has dense features, and may have rare ones, which are a CSR matrix."""

    constant: int  # Its column in `dense`.
    starts: ndarray
    columns: ndarray
    values: ndarray
    n_rare: int
    # Its type varies, which Numba 0.60 overlooks in the first fields of a named tuple.
    dense: ndarray  # (rows, a multiple of TILE): the features, the constant, and zeros
    norms: ndarray  # (rows,), ‖x‖² without the constant
    n_outputs: int = 0  # The solver's working outputs,
    n_weighted: int = 0  # and those of them that have more weights than the constant's.


def padded_width(n_features: int) -> int:
    return n_features + TILE - n_features % TILE


def has_few_features(data: TrainingRows, n_bytes: float) -> bool:
    """Whether a kernel that is not linear is best solved on its explicit features, in this room."""
    if data.kernel.is_given:
        return False
    n_rows, width = len(data.rows), data.kernel.n_explicit(data.X.shape[1])
    most = min(n_rows / _ROWS_AN_EXPLICIT_FEATURE, _MOST_EXPLICIT_FEATURES, n_bytes / 8 / n_rows)
    return width <= most


class LinearBackend:
    """It makes no blocks: solvers/primal/ reads its `rows`, which outlive a fit."""

    def __init__(self, data: TrainingRows, workers: Workers) -> None:
        self.data, self.workers = data, workers
        self._may_round: bool | None = None

    def prepare(self, may_round: bool) -> Rows:
        """With `may_round`, dense features may be in float32. The audit does not read them."""
        if self._may_round != may_round:
            self._may_round = None
            vars(self).pop("rows", None)  # Frees one copy before the other is made.
            is_sparse = self.data.kernel.is_linear and sparse.issparse(self.data.X)
            self.rows: Rows = _split(self.data) if is_sparse else self._dense_rows(may_round)
            if not self.rows.norms.max() < np.finfo(np.float64).max ** 0.5:
                if may_round:
                    return self.prepare(may_round=False)
                raise OverflowError
            self._may_round = may_round
        return self.rows

    def rounds_within(self, error: float, row_costs: ndarray) -> bool:
        """Whether float32 is worth it, and would move scores by less than about this."""
        data, n_features = self.data, self.data.X.shape[1]
        is_large = len(data.rows) * n_features >= _FLOAT32_FROM_VALUES
        if not (is_large and data.kernel.is_linear) or sparse.issparse(data.X):
            return False
        sample = centred(np.asarray(data.X[sample_of(data.rows)], float), data.origin)
        with np.errstate(over="ignore"):
            # Each multiplier adds its row's rounding to w, in a direction of its own.
            spread = math.sqrt(
                ((sample * sample).mean(axis=0) ** 2).sum() * (row_costs @ row_costs)
            )
        return bool(_FLOAT32_ERROR * spread < error) and bool(abs(sample).max() > 1e-15)

    def sums_from_memory(self, vectors: ndarray, weights: ndarray, rows: ndarray) -> None:
        """It keeps no kernel values."""

    def evaluate(self, model: Model, rows: ndarray) -> ndarray:
        return self.data.outputs_of(model, rows, self.workers)

    def _dense_rows(self, may_round: bool) -> Rows:
        data, kernel, n_rows = self.data, self.data.kernel, len(self.data.rows)
        n_features = data.X.shape[1]
        n_features = n_features if kernel.is_linear else int(kernel.n_explicit(n_features))
        origin = np.zeros(n_features) if data.origin is None else data.origin
        dense, norms = data.padded_rows(), np.empty(n_rows)
        if is_copied := dense is None:
            is_narrow = may_round or data.is_rounded_to_float32
            dense = np.empty((n_rows, padded_width(n_features)), np.float32 if is_narrow else float)

        def fill(span: slice) -> None:
            if is_copied:
                _centre(*_features_at(data, span), origin, dense[span])
            dense[span, n_features] = 0
            _measure(dense[span], norms[span])

        self.workers.map(fill, tasks(*dense.shape))
        return Rows(n_features, np.empty(0, np.uint64), _NO_INDICES, _NO_VALUES, 0, dense, norms)


AnyBackend = Backend | LinearBackend


def _features_at(data: TrainingRows, span: slice) -> tuple[ndarray, ndarray]:
    """As `in_float64` gives them."""
    X, picked = in_float64(data.X, data.rows[span])
    if data.kernel.is_linear:
        return X, picked
    return np.ascontiguousarray(data.kernel.explicit_features(X[picked])), np.arange(len(picked))


@compiled
def _centre(X: ndarray, picked: ndarray, origin: ndarray, dense: ndarray) -> None:
    for i in range(picked.size):
        source, target = X[picked[i]], dense[i]
        end = target[-TILE:]
        for k in range(TILE):
            end[k] = 0
        for k in range(origin.size):
            target[k] = source[k] - origin[k]


@compiled(sees_nan=True)
def _measure(dense: ndarray, norms: ndarray) -> None:
    width = dense.shape[1]
    for i in range(norms.size):
        norms[i] = dot(dense, i * width, dense, i * width, width)


def _split(data: TrainingRows) -> Rows:
    """Sparse rows with the same products, in which features that only one row has are one for each.

    Most of the words and word pairs of a text are such, and w is too large for any cache with them.
    """
    X, n_rows = data.X, len(data.rows)
    given: Any = X.indptr, X.indices, X.data, data.rows
    counts = np.zeros(X.shape[1], np.int64)
    n_entries = _count(*given, counts)
    origin = np.zeros(len(counts)) if data.origin is None else data.origin
    is_dense = (counts > FREQUENT_SHARE * n_rows) | (origin != 0)
    if n_entries >= _DENSE_FROM_SHARE * n_rows * np.count_nonzero(counts):
        is_dense |= counts > 0
    frequent, rare = np.flatnonzero(is_dense), np.flatnonzero(~is_dense & (counts > 1))
    places = np.full(len(counts), -1)  # Dense features come first, and a row's own have none.
    places[frequent], places[rare] = np.arange(len(frequent)), len(frequent) + np.arange(len(rare))
    dense, norms = np.zeros((n_rows, padded_width(len(frequent)))), np.empty(n_rows)
    dense[:, : len(frequent)] = -origin[frequent]
    most = n_entries - counts[frequent].sum()
    csr = np.empty(n_rows + 1, np.uint64), np.empty(most, np.uint32), np.empty(most)
    rows = Rows(len(frequent), *csr, len(rare), dense, norms)
    n_rare, used = _fill_split(*given, places, rows), rows.starts[-1]
    return rows._replace(columns=rows.columns[:used], values=rows.values[:used], n_rare=n_rare)


@compiled
def _count(starts: ndarray, columns: ndarray, _: ndarray, picked: ndarray, counts: ndarray) -> int:
    total = 0
    for row in picked:
        for entry in range(starts[row], starts[row + 1]):
            counts[columns[entry]] += 1
            total += 1
    return total


@compiled
def _fill_split(
    starts: ndarray, columns: ndarray, values: ndarray, picked: ndarray, places: ndarray, rows: Rows
) -> int:
    """Returns the number of rare features, with the rows' own."""
    n_rare, used, width = rows.n_rare, 0, rows.dense.shape[1]
    for i in range(picked.size):
        rows.starts[i], own, squares = used, 0.0, 0.0
        for entry in range(starts[picked[i]], starts[picked[i] + 1]):
            place, value = places[columns[entry]], np.float64(values[entry])
            if place < 0:
                own += value * value
            elif place < rows.constant:
                rows.dense[i, place] += value
            else:
                rows.columns[used], rows.values[used] = place - rows.constant, value
                used, squares = used + 1, squares + value * value
        if own:
            rows.columns[used], rows.values[used] = n_rare, np.sqrt(own)
            used, n_rare = used + 1, n_rare + 1
        rows.norms[i] = own + squares + dot(rows.dense, i * width, rows.dense, i * width, width)
    rows.starts[picked.size] = used
    return n_rare
