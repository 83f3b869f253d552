"""Compiled sums over the features, of any kernel's term. A tile is (vectors, rows)."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled

# Sparse sums reach the tile a short run of each line at a time. Longer runs leave the core's cache.
_ROWS_A_FLUSH = 64


@compiled(inner=True)
def negative_product(x: float, z: float) -> float:
    """The term whose negative sum is x·z."""
    return -x * z


@cache
def dense_loop(term: Any) -> Callable[[ndarray, ndarray, ndarray], None]:
    def negative_sums(vectors: ndarray, rows_transposed: ndarray, tile: ndarray) -> None:
        """tile[a, i] ← −Σ_k term(vectors[a, k], rows_transposed[k, i])"""
        for a in range(tile.shape[0]):
            line = tile[a]
            line[:] = 0
            for k in range(vectors.shape[1]):
                value, feature = vectors[a, k], rows_transposed[k]
                for i in range(line.size):
                    line[i] -= term(feature[i], value)

    return compiled(_named_after(term, negative_sums))


@cache
def sparse_loop(term: Any) -> Callable[[tuple, tuple, ndarray], None]:
    def add_overlaps(by_feature: tuple, by_row: tuple, tile: ndarray) -> None:
        """tile += Σ term(x, 0) + term(0, z) − term(x, z), which is zero unless both are non-zero.

        `by_feature` is the vectors' CSC arrays and `by_row` the rows' CSR arrays.
        """
        feature_starts, vectors, vector_values = by_feature
        row_starts, features, row_values = by_row
        sums, zero = np.zeros((len(tile), _ROWS_A_FLUSH), tile.dtype), tile.dtype.type(0)
        for head in range(0, tile.shape[1], _ROWS_A_FLUSH):
            count = min(_ROWS_A_FLUSH, tile.shape[1] - head)
            for i in range(np.uint64(count)):  # Unsigned indices spare the check for negative ones.
                row = head + np.int64(i)
                for entry in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
                    feature, x = features[entry], row_values[entry]
                    first, last = feature_starts[feature], feature_starts[feature + 1]
                    for match in range(np.uint64(first), np.uint64(last)):
                        z, vector = vector_values[match], np.uint32(vectors[match])
                        sums[vector, i] += term(x, zero) + term(zero, z) - term(x, z)
            for a in range(len(tile)):
                line, own = tile[a, head:], sums[a]
                for k in range(count):
                    line[k], own[k] = line[k] + own[k], 0

    return compiled(_named_after(term, add_overlaps), allocates=True)


def _named_after(term: Any, loop: Any) -> Any:
    """Machine code is kept on disk under its function's name, so each term's needs its own."""
    formula = term.__module__.rpartition(".")[2]
    loop.__name__ = loop.__qualname__ = f"{loop.__name__}_of_{formula}"
    return loop
