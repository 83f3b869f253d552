"""Quicker sums than the model's own, with a bound on how far they are from those.

A class needs only the outputs' order, which most rows show clearly at a low precision.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.expansion import Expansion
from allsvm.kernels.fused import CHUNKS_A_SUM, VECTORS_A_CHUNK
from allsvm.kernels.monomials import monomial_count, multiplied_out
from allsvm.kernels.profiles import POWER
from allsvm.kernels.rounding import RowSizes, bound_of, one_pass_deviations, sizes_of
from allsvm.model.independence import long_sums, rounds_independently
from allsvm.model.sums import KernelSums
from allsvm.runtime.threads import Workers

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# In multiply-adds: making any screen, a kernel value beside its product, and listing a monomial.
_COST_OF_MAKING, _COST_A_VALUE, _COST_A_MONOMIAL = 1e7, 10, 1e4
# Bounds the memory of a polynomial that is multiplied out.
_MOST_WEIGHTS = 2**22
# Rows that are this many times larger than any vector are left in doubt.
_REACH = 64
# With errors of this much of a margin, so many rows would be in doubt that little is gained.
_LARGEST_ERROR = 0.4
# By the exponent bits of a float32 that is not negative: a number above it.
_CEILINGS = 2.0 ** np.arange(-126, 130)


@dataclass(frozen=True, eq=False)
class Screen:
    """`errors` has the bound of a row by the exponent bits of its point's norm.

    Rows on a lattice have `on_lattice`, as their products are exact wherever they lie.
    """

    source: KernelSums | Expansion
    errors: ndarray
    on_lattice: float = 0.0

    def cost(self, width: float) -> float:
        return self.source.cost if isinstance(self.source, Expansion) else self.source.cost(width)

    def at(self, X: Any, rows: slice, workers: Workers) -> tuple[ndarray, ndarray]:
        """The sums, and each row's bound. Raises OverflowError where float32 cannot hold a row."""
        if isinstance(expansion := self.source, Expansion):
            points = expansion.space.embed(X, np.arange(rows.start, rows.stop), Workers())
        else:
            expansion, points = expansion.embedded(X, rows)
        sums = expansion.at(points, workers)
        if points.norms.dtype != _FLOAT32:
            return sums, np.full(len(points), self.on_lattice, _FLOAT32)
        return sums, self.errors.take(points.norms.view(np.int32) >> 23)


@dataclass(eq=False)
class Screens:
    """Those of one model. Each is made when a call first has enough rows to repay it."""

    sums: KernelSums

    def best_for(self, n_rows: int) -> Screen | None:
        sums = self.sums
        if sums.kernel.compiled_profile is None or not sums.kernel.gamma or sums.has_far_rows:
            return None
        if n_rows * self._cost < _COST_OF_MAKING:
            return None
        if n_rows >= self._rows_to_multiply_out and (screen := self._multiplied_out):
            return screen
        return self._in_float32 if sums.precision == "float64" else None

    @cached_property
    def _cost(self) -> float:
        """About that of a row in float32, in multiply-adds."""
        vectors, coefficients = self.sums.vectors, self.sums.coefficients
        is_sparse = sparse.issparse(coefficients)
        n_terms = coefficients.nnz if is_sparse else np.count_nonzero(coefficients)
        return vectors.size + _COST_A_VALUE * vectors.shape[0] + 2 * n_terms

    @cached_property
    def _rows_to_multiply_out(self) -> float:
        """The fewest that repay it."""
        kernel, vectors, n_outputs = self.sums.kernel, self.sums.vectors, self.sums.n_outputs
        if kernel.compiled_profile != POWER or not kernel.degree or sparse.issparse(vectors):
            return math.inf
        count = monomial_count(kernel, vectors.shape[1])
        cost = 2 * count * (n_outputs + kernel.degree)
        if cost >= self._cost or count * n_outputs > _MOST_WEIGHTS:
            return math.inf
        return (count * _COST_A_MONOMIAL + len(vectors) * cost) / (self._cost - cost)

    @cached_property
    def _in_float32(self) -> Screen | None:
        errors = self._errors_in(_FLOAT32)
        if not errors[self._place_of(np.median(self._sizes.sizes))] < _LARGEST_ERROR:
            return None
        if not self._rounds_independently:
            return None
        on_lattice = errors[self._place_of(self._sizes.sizes.max())]
        return Screen(replace(self.sums, precision="float32"), errors, on_lattice)

    @cached_property
    def _multiplied_out(self) -> Screen | None:
        kernel, vectors = self.sums.kernel, self.sums.vectors
        errors = self._errors_in(np.dtype(self.sums.precision))
        if not errors[self._place_of(self._sizes.sizes.max())] < math.inf:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            expansion, norm = multiplied_out(kernel, vectors, self.sums.coefficients)
            additions = VECTORS_A_CHUNK + CHUNKS_A_SUM + expansion.n_vectors / 1000
            roundings = 1.5 * kernel.degree + 0.45 * math.sqrt(additions)
            own = bound_of(roundings * norm * self._ceilings.amplitudes, _FLOAT32)
            errors[: len(own)] += own
            # The weights were summed class by class, where terms of one sign pile up.
            of_weights = len(vectors) * self._errors_in(_FLOAT64)
            return Screen(expansion, errors + of_weights)

    @property
    def _rounds_independently(self) -> bool:
        sums, outputs = self.sums, long_sums(self.sums.coefficients)
        every = np.arange(sums.vectors.shape[0])
        return not len(outputs) or rounds_independently(
            sums, outputs, sums.vectors, every, self._sizes, Workers()
        )

    def _errors_in(self, dtype: np.dtype) -> ndarray:
        """Those of one pass over the vectors, as a `Screen` has them."""
        sizes, ceilings, sums = self._sizes, self._ceilings, self.sums
        _, kinds, copies = np.unique(sizes.fingerprints, return_inverse=True, return_counts=True)
        coefficients, vectors = sums.coefficients, sums.vectors
        depth = np.diff(vectors.indptr).max() if sparse.issparse(vectors) else 0
        depth += min(vectors.shape[1], 512) + vectors.shape[1] / 512
        errors = np.full(len(_CEILINGS), np.inf, _FLOAT32)
        with np.errstate(over="ignore", invalid="ignore"):
            # Equal rows round alike, and the square of their sum is at most this.
            squares = (coefficients * coefficients) @ (copies[kinds] * sizes.amplitudes**2)
            length = math.sqrt(squares.max()) + 1e-20  # Smaller terms could underflow.
            deviations = one_pass_deviations(ceilings, length, len(kinds), depth)
            errors[: len(deviations)] = bound_of(deviations, dtype) + 1e-20
        return errors

    @cached_property
    def _sizes(self) -> RowSizes:
        sums = self.sums
        every = np.arange(sums.vectors.shape[0])
        return sizes_of(sums.kernel, sums.vectors, every, sums.shift, Workers())

    @cached_property
    def _ceilings(self) -> RowSizes:
        """The largest size of a row at each place in `Screen.errors`, as far as they reach."""
        kernel = self.sums.kernel
        sizes = _CEILINGS * (2 * kernel.gamma / kernel.scale**2) + abs(kernel.coef0)
        sizes = sizes[: np.searchsorted(sizes, _REACH * self._sizes.sizes.max()) + 1][:250]
        return RowSizes(kernel, sizes, sizes)

    def _place_of(self, size: float) -> int:
        return int(np.searchsorted(self._ceilings.sizes, size))
