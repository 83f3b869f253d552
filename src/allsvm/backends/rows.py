"""The rows of one part of a fit, and the model that multipliers make of them."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.backends.weighted_sums import weighted_sums
from allsvm.kernels.given import GivenSpace, Selection
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.lattice import on_lattice
from allsvm.kernels.matrices import as_floats, centre_of
from allsvm.kernels.rounding import RowSizes, bound_of, sizes_of
from allsvm.kernels.spaces import Space, space_for
from allsvm.model.model import Model
from allsvm.runtime.threads import Workers, tasks


@dataclass(eq=False)
class TrainingRows:
    """X[rows] − origin, under a kernel. Row i of a problem is X[rows[i]].

    origin : (features,) or None. For the linear kernel; `linear_model` moves it to the intercept.
    centre : (features,) or None. For a radial kernel, whose values it only makes more exact.
    """

    kernel: Kernel
    X: Any
    rows: ndarray
    origin: ndarray | None = None
    centre: ndarray | None = None
    _sizes: RowSizes | None = field(default=None, init=False)

    is_rounded_to_float32: ClassVar = False  # Then a copy in float32 loses nothing more.

    @cached_property
    def shift(self) -> ndarray | None:
        """What is taken off the rows."""
        if not self.kernel.is_radial:
            return self.origin
        return centre_of(self.X, self.rows, robust=True) if self.centre is None else self.centre

    def sizes(self, workers: Workers) -> RowSizes:
        """Measured once, with the first caller's threads."""
        if self._sizes is None and self.kernel.is_given:
            space = GivenSpace(self.kernel, np.dtype(np.float64))
            self._sizes = space.sizes(Selection(self.X, self.rows))
        elif self._sizes is None:
            self._sizes = sizes_of(self.kernel, self.X, self.rows, self.shift, workers)
        return self._sizes

    @property
    def has_far_rows(self) -> bool:
        return self.kernel.is_distance and self.sizes(Workers()).has_far_rows

    def space(self, dtype: np.dtype) -> Space:
        return space_for(self.kernel, self.X, self.rows, dtype, self.shift, self.has_far_rows)

    def fastest_points(self, dtype: np.dtype, workers: Workers) -> tuple[Space, Any]:
        """These rows in `space`, or in a faster one that may hold no others."""
        if dtype == np.float32 and (found := on_lattice(self.kernel, self.X, self.rows, workers)):
            return found
        space = self.space(dtype)
        return space, space.embed(self.X, self.rows, workers)

    def padded_rows(self) -> ndarray | None:
        """These rows as `LinearBackend` lays them out, if they are at hand with no copy."""
        return None

    def kernel_model(self, coefficients: ndarray, precision: str, workers: Workers) -> Model:
        """Σ_i coefficients[i] · k(row i, x), with no intercept."""
        support = np.flatnonzero(coefficients.any(axis=1))
        rows, none = self.rows[support], np.zeros(coefficients.shape[1])
        vectors = rows if self.kernel.is_precomputed else _copy_of(self.X, rows, workers)
        weights = coefficients[support].T
        return Model(self.kernel, vectors, weights, none, precision, self.shift)

    def linear_model(self, weights: Any, intercept: ndarray) -> Model:
        """weights @ (x − origin) + intercept"""
        if self.origin is not None:
            intercept = intercept - weights @ self.origin
        if sparse.issparse(self.X):
            is_sparse = sparse.issparse(weights)
            if 3 * (weights.nnz if is_sparse else np.count_nonzero(weights)) < math.prod(
                weights.shape
            ):
                weights = sparse.csr_array(sparse.csc_array(weights))  # Faster than a sort.
            elif is_sparse:
                weights = weights.toarray()
        return Model.of_weights(self.kernel, weights, intercept)

    def linear_weights(self, coefficients: ndarray, workers: Workers) -> Any:
        """coefficientsᵀ @ (X[rows] − origin), which may be sparse if X is."""
        return weighted_sums(self.X, self.rows, coefficients, workers, self.origin)

    def outputs_of(self, model: Model, places: ndarray, workers: Workers) -> ndarray:
        """At the rows that the user gave, of shape (places, outputs)."""
        return model.outputs_at(self.X, self.rows[places], workers)

    def linear_errors(self, weights: Any, largest: float, workers: Workers) -> Any:
        """A bound on the errors of `linear_model`'s outputs. `largest` is that of the kernel."""
        squares = (weights * weights).sum(axis=1).max()
        of_origin = 0.0
        if self.origin is not None:
            of_origin = (abs(weights) @ np.abs(self.origin)).max()
        # A rounding for each feature and two more, each of about half of ‖x‖ ‖w‖ + |w|·|origin|.
        terms = math.sqrt(2 + self.X.shape[1]) * (math.sqrt(largest * squares) + of_origin)
        return bound_of(terms / 2, np.dtype(np.float64))

    def norm_error(self, model: Model, workers: Workers) -> float:
        """How far a `linear_model`'s own Σ‖w‖² can be from that of the weights that made it."""
        return 0.0


def _copy_of(X: Any, rows: ndarray, workers: Workers) -> Any:
    """X[rows] as floats. Threads share a large copy, whose fresh pages are slow to touch."""
    pieces = tasks(len(rows), X.shape[-1])
    if type(X) is not ndarray or not X.flags.c_contiguous or len(pieces) < 2:
        return as_floats(X[rows])
    copy = np.empty((len(rows), *X.shape[1:]), X.dtype)
    workers.map(lambda span: np.take(X, rows[span], 0, copy[span], mode="clip"), pieces)
    return as_floats(copy)
