"""The one heavy operation: scores += kernel(rows, vectors) @ weights, a tile at a time."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from allsvm.kernels import fused, loops
from allsvm.kernels.loops import Entries
from allsvm.kernels.spaces import Points, Space
from allsvm.runtime.threads import Workers, spans

# Costs are in multiply-adds. This is what a value costs beside its product, mostly for `exp`.
FIXED_COST = 30
# Less work than this is done sooner than another thread can take a share of it.
WORTH_A_THREAD = 2e7
# Cheap values want a tile that stays in the core's cache. Costly ones get up to four times as many
# vectors, as BLAS is faster on large products.
ROWS_A_TILE, _VECTORS_A_TILE = 1024, 128
# Longer chunks give each of many pairs more terms at once, and leave the core's cache.
_MOST_VECTORS_A_CHUNK = 64 * fused.VECTORS_A_CHUNK
_NO_LINES = np.empty(0, np.int64)


def row_spans(space: Space, n_rows: int, n_vectors: int) -> list[slice]:
    """Tiles of rows. They do not depend on the number of threads, so neither do results."""
    cost_of_a_row = n_vectors * (space.cost + FIXED_COST)
    if n_rows * cost_of_a_row < WORTH_A_THREAD:
        return spans(n_rows, ROWS_A_TILE)
    most = ROWS_A_TILE
    if space.factor is not None:  # It holds no tile, so a task may be as long as suits the threads.
        most = max(most // 4, int(4 * WORTH_A_THREAD / cost_of_a_row))
    return spans(n_rows, min(most, max(ROWS_A_TILE // 8, (n_rows + 1) // 2)))


class Lines(NamedTuple):
    """A place for kernel values: those of vector a < len(lines) are `matrix[lines[a]]`."""

    lines: np.ndarray
    matrix: np.ndarray


class Expansion:
    """The functions Σ_a weights[a, t] · k(vector a, x), ready to evaluate.

    `weights` is dense or CSR. In float32, pass the vectors in `shuffled_order`.
    """

    def __init__(self, space: Space, vectors: Any, weights: Any) -> None:
        self.space, self._vectors = space, vectors
        self.n_vectors, self.n_outputs = n_vectors, _ = weights.shape
        size = fused.VECTORS_A_CHUNK
        if space.factor is None:
            most = min(max(4 * space.cost, _VECTORS_A_TILE), 4 * _VECTORS_A_TILE)
            size = max(1, math.ceil(n_vectors / math.ceil(max(1, n_vectors) / most)))
        list_entries = _dense_entries
        if sparse.issparse(weights):
            # No output then has more terms in a chunk than it would if it had every vector.
            fullest = np.bincount(weights.indices).max(initial=1)
            size *= max(1, min(int(n_vectors // fullest), _MOST_VECTORS_A_CHUNK // size))
            list_entries = _sparse_entries
        self._size, self._entries = size, list_entries(weights, space.dtype, size)
        self.cost = n_vectors * (space.cost + FIXED_COST) + 2 * self._entries.weights.size

    @cached_property
    def _chunks(self) -> list[Points]:
        # Kept, as slicing sparse rows copies them.
        heads = range(0, self.n_vectors, self._size)
        return [self._vectors[head : head + self._size] for head in heads]

    def add_to(self, scores: np.ndarray, offset: int, rows: Any, keep: Lines | None = None) -> None:
        """Add their values at a few rows to the columns of `scores` from `offset` on.

        The kernel's values go to `keep`.
        """
        space, size, n_outputs = self.space, self._size, self.n_outputs
        lines, matrix = keep or (_NO_LINES, scores)
        if space.factor is not None:
            fused.expand(
                self._vectors, rows, space.factor, self._entries, offset, scores, lines, matrix
            )
            return
        buffer = np.empty((size, len(rows)), space.dtype)
        sums, spare = np.zeros((n_outputs, len(rows)), space.dtype), np.empty_like(buffer[0])
        for k, chunk in enumerate(self._chunks):
            tile = buffer[: len(chunk)]
            space.tile(chunk, rows, tile)
            loops.add_products(tile, self._entries, k * n_outputs, sums, spare)
            if len(lines) > k * size:
                loops.scatter(tile, lines[k * size :][:size], offset, matrix)
            if (k + 1) % fused.CHUNKS_A_SUM == 0 or k + 1 == len(self._chunks):
                scores[:, offset : offset + len(rows)] += sums
                sums[:] = 0

    def at(self, rows: Points, workers: Workers) -> np.ndarray:
        """Their values at any number of rows, of shape (outputs, rows)."""
        scores = np.empty((self.n_outputs, len(rows)), self.space.dtype)
        scores.fill(0)  # `np.zeros` gives up the GIL, and a thread waits long to get it back.
        if workers.count == 1 and self.space.factor is not None:  # No cut changes a fused sum.
            self.add_to(scores, 0, rows)
            return scores
        tiles = row_spans(self.space, len(rows), self.n_vectors)
        workers.map(lambda span: self.add_to(scores, span.start, rows[span]), tiles)
        return scores


def _dense_entries(weights: np.ndarray, dtype: np.dtype, chunk: int) -> Entries:
    weights = np.ascontiguousarray(weights)
    starts = np.zeros(-(-len(weights) // chunk) * weights.shape[1] + 2, np.int64)
    loops.count_entries(weights, chunk, starts)
    np.cumsum(starts, out=starts)
    entries = Entries(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1], dtype), chunk)
    loops.list_entries(weights, entries)
    return entries


def _sparse_entries(weights: Any, dtype: np.dtype, chunk: int) -> Entries:
    given, (n_vectors, n_outputs) = sparse.coo_array(weights), weights.shape
    chunks, lines = np.divmod(given.row.astype(np.int64), chunk)
    listed = sparse.csr_array(
        (given.data.astype(dtype), (chunks * n_outputs + given.col, lines)),
        shape=(-(-n_vectors // chunk) * n_outputs, chunk),
    )
    starts, members = listed.indptr.astype(np.int64), listed.indices.astype(np.int64)
    return Entries(starts, members, listed.data, chunk)
