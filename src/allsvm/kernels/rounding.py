"""How far rounding can move each row's value of Σ_a β_a k(a, x).

The bounds are those of probabilistic error analysis (Higham and Mary, 2019): different roundings
add as independent errors do, and each is taken at the largest size that its operands could have.
The worst case, in which all have one sign, is thousands of times any error that occurs.

Errors are standard deviations, counted in *roundings*: one is half the machine epsilon times the
number that is rounded. An operation errs evenly within that, or less, so by about 0.45 roundings.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels import fused
from allsvm.kernels.kernel import FAR_SIZE, Kernel
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers, tasks

# A bound is this many of those largest standard deviations.
DEVIATIONS = 5.0
_FLOAT64 = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class RowSizes:
    """What rounding depends on, for each of some rows.

    sizes : (rows,), each row's own part in the kernel's argument, such as γ‖x − centre‖²
    fingerprints : (rows,), equal for equal rows, whose rounding errors are equal too
    precision : that of the values that a callable kernel returns
    """

    kernel: Kernel
    sizes: ndarray
    fingerprints: ndarray
    precision: np.dtype = _FLOAT64

    def at(self, places: ndarray) -> "RowSizes":
        return replace(self, sizes=self.sizes[places], fingerprints=self.fingerprints[places])

    @property
    def are_far(self) -> ndarray:
        return (self.sizes > FAR_SIZE) & self.kernel.is_distance

    @property
    def has_far_rows(self) -> bool:
        return bool(self.are_far.any())

    @property
    def is_too_wide_for_float32(self) -> bool:
        """Whether some row's argument is so large that float32 loses a thousandth in it."""
        return self.kernel.is_bounded and bool(self.sizes.max() * np.finfo(np.float32).eps > 1e-3)

    @cached_property
    def amplitudes(self) -> ndarray:
        return self.kernel.amplitudes(self.sizes)

    def growth(self, depth: float) -> ndarray | float:
        """`Kernel.growth` in a `Space` of this depth."""
        if not depth:  # The sum is exact, which leaves the error of the power of two.
            return 1.3
        # Rounding the rows gives 1.5. A sum that rises evenly to twice the size gives
        # 0.45 × 2 × √(depth / 3), which is a little under 0.6 √depth.
        return self.kernel.growth(self.sizes, 1.5 + 0.6 * math.sqrt(depth))


class Terms:
    """The sizes of an expansion's terms, in the output where they are largest.

    `weights` is (rows, outputs).
    """

    def __init__(self, rows: RowSizes, weights: ndarray) -> None:
        self._rows, sums = rows, np.zeros((4, weights.shape[1]))
        support = np.flatnonzero(np.einsum("it,it->i", weights, weights))
        support = support[np.argsort(rows.fingerprints[support])]
        _sum_terms(weights, support, rows.amplitudes, rows.fingerprints, sums)
        squares, merged, counts, _ = sums
        self.length = math.sqrt(squares.max())
        self._merged_length = max(self.length, math.sqrt(merged.max()))
        self._additions = _additions_after_chunks(len(rows.sizes))
        in_a_chunk = fused.VECTORS_A_CHUNK * counts / max(1, len(support))
        self._of_sums = _of_sums(squares, in_a_chunk + self._additions)

    def deviations(self, depth: float, share_of_sums: float = 1.0) -> ndarray:
        """Each row's error, in roundings of 1, if every kernel value is as large as it can be.

        `depth` is that of the `Space`. `share_of_sums` of the additions' errors are counted.
        """
        of_kernel = self._rows.growth(depth) * self._merged_length
        of_sums = share_of_sums * self._of_sums
        return self._rows.amplitudes * np.sqrt(of_kernel * of_kernel + of_sums * of_sums)

    def nearness(self, sums_of_squares: ndarray) -> ndarray:
        """The share of `deviations` that a distance kernel leaves, given Σ_a β_a² k(a, x)."""
        return np.sqrt(sums_of_squares.clip(0) / (self.length**2 or 1.0)).clip(max=1.0)

    def of_totals(self, values: ndarray) -> ndarray:
        """The further roundings of sums that end at these sizes."""
        return math.sqrt(1 + self._additions) * values


def one_pass_deviations(rows: RowSizes, length: float, n_vectors: int, depth: float) -> ndarray:
    """`Terms.deviations` at any rows, of terms whose length is at most this, merged or not."""
    additions = fused.VECTORS_A_CHUNK + _additions_after_chunks(n_vectors)
    return length * rows.amplitudes * np.hypot(rows.growth(depth), _of_sums(np.ones(1), additions))


def _additions_after_chunks(n_vectors: int) -> float:
    """A term is rounded in the sum of its chunk, then of its run of chunks, then of all runs."""
    chunks = n_vectors / fused.VECTORS_A_CHUNK
    return min(chunks, fused.CHUNKS_A_SUM) + chunks / fused.CHUNKS_A_SUM


def _of_sums(squares: ndarray, additions: ndarray | float) -> float:
    # Two more roundings are those of the weight and of its product. On average a running sum holds
    # half of the terms' squares.
    return 0.45 * math.sqrt((squares * (2 + additions)).max() / 2)


@compiled
def _sum_terms(
    weights: ndarray, order: ndarray, amplitudes: ndarray, prints: ndarray, sums: ndarray
) -> None:
    """By output: the terms' squares, the same with equal rows' terms added first, and a count."""
    squares, merged, counts, of_copies = sums[0], sums[1], sums[2], sums[3]
    for k in range(order.size):
        a = order[k]
        ends = k + 1 == order.size or prints[order[k + 1]] != prints[a]
        for t in range(squares.size):
            term = weights[a, t] * amplitudes[a]
            total = of_copies[t] + term
            squares[t], counts[t] = squares[t] + term * term, counts[t] + (term != 0)
            merged[t], of_copies[t] = merged[t] + total * total * ends, total * (not ends)


def bound_of(roundings: Any, dtype: np.dtype) -> Any:
    """A bound on an error whose standard deviation is so many roundings of the number 1."""
    return DEVIATIONS * float(np.finfo(dtype).eps) / 2 * roundings


def sizes_of(
    kernel: Kernel, X: Any, rows: ndarray, centre: ndarray | None, workers: Workers
) -> RowSizes:
    """Those of X[rows] − centre, under a built-in kernel."""
    centre = np.zeros(X.shape[1]) if centre is None else centre
    measure = partial(_measured, kernel.power, centre)
    if hasattr(X, "per_row"):
        measures = X.per_row(measure)[rows]
    else:
        width = X.size // max(1, X.shape[0]) + np.count_nonzero(centre) * sparse.issparse(X)
        parts = workers.map(lambda span: measure(X, rows[span]), tasks(len(rows), width))
        measures = parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, 2)), *parts])
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = kernel.gamma * measures[:, 0] + abs(kernel.coef0)
        return RowSizes(kernel, sizes, measures[:, 1].astype(np.float32))


def _measured(power: int, centre: ndarray, X: Any, rows: ndarray | None = None) -> ndarray:
    """Each row's Σ|x_k − centre_k|^power and its fingerprint, of shape (rows, 2)."""
    rows = np.arange(X.shape[0]) if rows is None else rows
    measures = np.zeros((len(rows), 2))
    if sparse.issparse(X):
        X = sparse.csr_array(X[rows], dtype=np.float64)
        rare = np.abs(X.data) * (centre[X.indices] == 0)
        for column, values in enumerate((rare**power, rare * _probe(X.indices))):
            measures[:, column] = sparse.csr_array((values, X.indices, X.indptr), X.shape).sum(1)
        X, rows, centre = X[:, centre != 0].toarray(), np.arange(len(rows)), centre[centre != 0]
    elif X.dtype not in (np.float32, np.float64):
        X, rows = X[rows].astype(np.float64), np.arange(len(rows))
    _add_measures(X, rows, centre, _whole_probe(len(centre)), power, measures)
    return measures


def moments_about(value: float, X: ndarray, rows: ndarray, workers: Workers) -> ndarray:
    """Each row's Σ (x_k − value)² and Σ (x_k − value), of shape (rows, 2). X holds floats."""
    moments, (centre, ones) = np.zeros((len(rows), 2)), np.ones((2, X.shape[1]))
    centre.fill(value)
    spans = tasks(len(rows), X.shape[1])
    workers.map(lambda span: _add_measures(X, rows[span], centre, ones, 2, moments[span]), spans)
    return moments


@lru_cache(maxsize=1)
def _whole_probe(n_features: int) -> ndarray:
    return _probe(np.arange(n_features))


def _probe(features: ndarray) -> ndarray:
    """A fingerprint's weights. No whole multiples of them sum to zero, so counts rarely clash."""
    return np.sin(features + 1.0)


@compiled(reorder=True, sees_nan=True)
def _add_measures(
    X: ndarray, rows: ndarray, centre: ndarray, probe: ndarray, power: int, measures: ndarray
) -> None:
    for i in range(rows.size):
        row, distance, fingerprint = X[rows[i]], 0.0, 0.0
        for k in range(centre.size):
            value = row[k] - centre[k]
            distance += abs(value) if power == 1 else value * value
            fingerprint += value * probe[k]
        measures[i, 0] += distance
        measures[i, 1] += fingerprint
