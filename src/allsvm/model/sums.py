"""A model's outputs less their intercept, of shape (outputs, rows), and what computes them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.expansion import Expansion
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.lattice import OffLatticeError, on_lattice
from allsvm.kernels.ordering import shuffled_order
from allsvm.kernels.spaces import space_for
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import SQUARE, transpose
from allsvm.runtime.threads import Workers

# Sparse weights are read twice as fast with their zeros, while those fit in the processor's cache.
_MOST_MADE_DENSE = 2**20


@dataclass(eq=False)
class LinearSums:
    """`weights` is (outputs, features), dense or CSR."""

    weights: Any

    def __post_init__(self) -> None:
        self.n_outputs, self.reads_sparse = self.weights.shape[0], True

    def cost(self, width: float) -> float:
        """Of a row that stores `width` numbers, in multiply-adds. Reading it takes several."""
        return 4 * (width + 4) * (self.n_outputs + 4)

    def at(self, X: Any, rows: slice | ndarray, workers: Workers) -> ndarray:
        if not sparse.issparse(X):
            with np.errstate(over="ignore", invalid="ignore"):  # Callers check what comes out.
                return self.weights @ X[rows].T
        if X.format != "csr" or X.shape[1] != self.weights.shape[1]:  # No bound is checked below.
            raise ValueError(f"Expected CSR rows of {self.weights.shape[1]} features; found {X!r}.")
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        sums, lines = np.empty((self.n_outputs, len(rows))), np.empty((SQUARE, self.n_outputs))
        entries = X.indptr, X.indices, X.data
        _sparse_products(entries, rows, self._by_feature, np.arange(SQUARE), lines, sums)
        return sums

    @cached_property
    def _by_feature(self) -> tuple[ndarray, ndarray, ndarray]:
        """The weights' CSC arrays. A feature that has all outputs need not list them."""
        weights = self.weights
        if sparse.issparse(weights) and self.n_outputs * weights.shape[1] <= _MOST_MADE_DENSE:
            weights = weights.toarray()
        if isinstance(weights, ndarray):
            starts = self.n_outputs * np.arange(weights.shape[1] + 1)
            return starts, np.empty(0, np.uint32), weights.T.flatten()
        weights = sparse.csc_array(weights)
        weights.sum_duplicates()
        return weights.indptr.astype(np.int64), weights.indices.astype(np.uint32), weights.data


@compiled(sees_nan=True)
def _sparse_products(
    entries: tuple, rows: ndarray, weights: tuple, numbers: ndarray, lines: ndarray, sums: ndarray
) -> None:
    """sums ← weights @ X[rows]ᵀ, where `entries` are X's CSR arrays. `lines` is scratch."""
    (starts, features, values), n_outputs = entries, len(sums)
    weight_starts, outputs, amounts = weights
    for head in range(0, rows.size, SQUARE):
        count = min(SQUARE, rows.size - head)
        lines[:] = 0
        for i in range(count):
            line, row = lines[i], rows[head + i]
            for entry in range(starts[row], starts[row + 1]):
                value, feature = values[entry], features[entry]
                own = slice(weight_starts[feature], weight_starts[feature + 1])
                terms, places = amounts[own], outputs[own]
                if terms.size == n_outputs:
                    for t in range(n_outputs):
                        line[t] += value * terms[t]
                else:
                    for k in range(terms.size):
                        line[places[k]] += value * terms[k]
        whole = n_outputs - n_outputs % SQUARE if count == SQUARE else 0
        for t in range(0, whole, SQUARE):
            transpose(lines, numbers, t, sums, t * rows.size + head, rows.size)
        for t in range(whole, n_outputs):
            for i in range(count):
                sums[t, head + i] = lines[i, t]


@dataclass(eq=False)
class KernelSums:
    """The fields are those of `Model`."""

    kernel: Kernel
    vectors: Any
    coefficients: Any
    precision: str
    shift: ndarray | None
    has_far_rows: bool

    def __post_init__(self) -> None:
        self.n_outputs = self.coefficients.shape[0]
        self.reads_sparse = sparse.issparse(self.vectors)  # Else it makes a batch dense.

    def cost(self, width: float) -> float:
        return self.fastest.cost

    def at(self, X: Any, rows: slice | ndarray, workers: Workers) -> ndarray:
        """Raises OverflowError for rows that are too large, or not finite."""
        try:
            expansion, points = self.embedded(X, rows)
        except OverflowError:
            if self.precision == "float32":
                return replace(self, precision="float64").at(X, rows, workers)
            raise
        return expansion.at(points, workers)

    def embedded(self, X: Any, rows: slice | ndarray) -> tuple[Expansion, Any]:
        """The fastest expansion that can take X[rows], and their points in its space."""
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        if (expansion := self._on_lattice) is not None and isinstance(X, ndarray):
            with suppress(OffLatticeError):
                return expansion, expansion.space.embed(X, rows, Workers())
        return self._anywhere, self._anywhere.space.embed(X, rows, Workers())

    @property
    def fastest(self) -> Expansion:
        """That which meets rows like its own vectors."""
        return self._on_lattice or self._anywhere

    @cached_property
    def _anywhere(self) -> Expansion:
        vectors, order = self.vectors, shuffled_order(self.vectors.shape[0])
        space = space_for(
            self.kernel, vectors, order, self.precision, self.shift, self.has_far_rows
        )
        # A precomputed kernel's vectors are only the numbers of columns.
        rows = vectors[order] if self.kernel.is_precomputed else order
        return Expansion(space, space.embed(vectors, rows, Workers()), self._weights_in(order))

    @cached_property
    def _on_lattice(self) -> Expansion | None:
        if self.precision != "float32":
            return None
        order = shuffled_order(self.vectors.shape[0])
        found = on_lattice(self.kernel, self.vectors, order, Workers())
        return found and Expansion(*found, self._weights_in(order))

    def _weights_in(self, order: ndarray) -> Any:
        weights = self.coefficients.T
        return (weights.tocsr() if sparse.issparse(weights) else weights)[order]
