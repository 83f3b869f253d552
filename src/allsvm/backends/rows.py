"""The rows of one part of a fit, and the model that multipliers make of them."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from allsvm.kernels.kernel import Kernel
from allsvm.kernels.lattice import on_lattice
from allsvm.kernels.rounding import RowSizes, bound_of, sizes_of, sizes_of_given
from allsvm.kernels.spaces import Space, as_floats, middle_of, space_for
from allsvm.model.model import Model
from allsvm.runtime.threads import Workers, spans

_VALUES_A_TASK = 2**19


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """X[rows] − origin, under a kernel. Row i of a problem is X[rows[i]].

    A radial kernel has no origin. It takes any `centre` off the rows, to round less.
    """

    kernel: Kernel
    X: Any
    rows: np.ndarray
    origin: np.ndarray | None = None
    centre: np.ndarray | None = None

    @cached_property
    def shift(self) -> np.ndarray | None:
        """What is taken off the rows."""
        if not self.kernel.is_radial:
            return self.origin
        return middle_of(self.X, self.rows) if self.centre is None else self.centre

    def sizes(self, workers: Workers) -> RowSizes:
        if "_sizes" not in vars(self):
            if self.kernel.is_given:
                space = self.space(np.dtype(np.float64))
                sizes = sizes_of_given(self.kernel, space, space.embed(self.X, self.rows, workers))
            else:
                sizes = sizes_of(self.kernel, self.X, self.rows, self.shift, workers)
            vars(self)["_sizes"] = sizes
        return vars(self)["_sizes"]

    def space(self, dtype: np.dtype) -> Space:
        has_far_rows = self.kernel.is_radial and self.sizes(Workers()).has_far_rows
        return space_for(self.kernel, self.X, self.rows, dtype, self.shift, has_far_rows)

    def fastest_points(self, dtype: np.dtype, workers: Workers) -> tuple[Space, Any]:
        """These rows in `space`, or in a faster one that may hold no others."""
        if dtype == np.float32 and (found := on_lattice(self.kernel, self.X, self.rows, workers)):
            return found
        space = self.space(dtype)
        return space, space.embed(self.X, self.rows, workers)

    def linear_points(self, dtype: np.dtype, workers: Workers) -> tuple[Space, Any]:
        """Like `fastest_points`, for steps on w, which may take narrower numbers than `dtype`."""
        return self.fastest_points(dtype, workers)

    def kernel_model(self, coefficients: np.ndarray, precision: str, workers: Workers) -> Model:
        """Σ_i coefficients[i] · k(row i, x), with no intercept."""
        support = np.flatnonzero(coefficients.any(axis=1))
        rows, none = self.rows[support], np.zeros(coefficients.shape[1])
        vectors = rows if self.kernel.is_precomputed else fetched(self.X, rows, workers)
        weights = coefficients[support].T
        return Model.of_outputs(self.kernel, vectors, weights, none, precision, self.shift)

    def linear_model(self, weights: Any, intercept: np.ndarray) -> Model:
        """weights @ (x − origin) + intercept"""
        if self.origin is not None:
            intercept = intercept - weights @ self.origin
        if sparse.issparse(self.X):
            weights = sparse.csr_array(sparse.csc_array(weights))  # Sorts faster than a sort does.
            weights = weights if 3 * weights.nnz < math.prod(weights.shape) else weights.toarray()
        return Model.of_outputs(self.kernel, weights, _identity(len(intercept)), intercept)

    def linear_weights(self, coefficients: np.ndarray, workers: Workers) -> Any:
        """coefficientsᵀ @ (X[rows] − origin), which is sparse if X is.

        The origin comes off first: a clock's billions would leave nothing of the sums.
        """
        support = np.flatnonzero(coefficients.any(axis=1))
        X, rows, coefficients = self.X, self.rows[support], coefficients[support]
        origin = np.zeros(X.shape[1]) if self.origin is None else self.origin
        if not sparse.issparse(X):
            return combine(X, rows, coefficients, workers, self.origin).T
        X = X[rows]
        if origin.any():
            X = X - sparse.csr_array(np.ones((len(rows), 1))) @ sparse.csr_array(origin[None])
        return sparse.csr_array(coefficients.T) @ X

    def outputs_of(self, model: Model, places: np.ndarray, workers: Workers) -> np.ndarray:
        """At the rows that the user gave, of shape (places, outputs)."""
        return model.outputs_at(self.X, self.rows[places], workers)

    def linear_errors(self, weights: Any, largest: float, workers: Workers) -> Any:
        """A bound on the errors of `linear_model`'s outputs. `largest` is that of the kernel."""
        squares = row_norms(weights, squared=True).max()
        of_origin = 0.0
        if self.origin is not None and len(used := np.flatnonzero(self.origin)):
            of_origin = (abs(weights[:, used]) @ np.abs(self.origin[used])).max()
        terms = math.sqrt(2 + self.X.shape[1]) * (math.sqrt(largest * squares) + of_origin)
        return bound_of(terms / 2, np.dtype(np.float64))


def fetched(X: Any, rows: np.ndarray, workers: Workers) -> Any:
    """X[rows] as floats. Threads share a large copy, whose fresh pages are slow to touch."""
    if (
        type(X) is not np.ndarray
        or not X.flags.c_contiguous
        or len(rows) * X.shape[-1] < _VALUES_A_TASK
    ):
        return as_floats(X[rows])
    copy = np.empty((len(rows), *X.shape[1:]), X.dtype)
    tasks = spans(len(rows), max(1, _VALUES_A_TASK // X.shape[-1]))
    workers.map(lambda span: np.take(X, rows[span], 0, copy[span], mode="clip"), tasks)
    return as_floats(copy)


@cache
def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")


def combine(
    X: Any,
    rows: np.ndarray,
    weights: np.ndarray,
    workers: Workers,
    origin: np.ndarray | None = None,
) -> np.ndarray:
    """(X[rows] − origin)ᵀ @ weights in float64, with no copy of all those rows."""
    rows_a_task = max(64, _VALUES_A_TASK // (X.shape[1] + 128))

    def run(share: slice) -> np.ndarray:
        total = np.zeros((X.shape[1], weights.shape[1]))
        for span in spans(share.stop, rows_a_task, share.start):
            some = X[rows[span]]
            total += (some if origin is None else some - origin).T @ weights[span]
        return total

    shares = spans(len(rows), max(rows_a_task, len(rows) // 8))
    return sum(workers.map(run, shares), np.zeros((X.shape[1], weights.shape[1])))
