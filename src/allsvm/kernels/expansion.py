"""The one heavy operation: scores += kernel(rows, vectors) @ weights, a tile at a time."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from allsvm.kernels import fused, loops
from allsvm.kernels.spaces import Points, Space
from allsvm.runtime.threads import Workers, spans

ROWS_A_TILE = 1024
# Costs are in multiply-adds. This is what a value costs beside its product, mostly for `exp`.
FIXED_COST = 30
WORTH_A_THREAD = 2e7
_FUSED_TASK, _VECTORS_TO_PACK = 1e8, 20
_GOLDEN = np.uint32(0x9E3779B9)
_NO_LINES = np.empty(0, np.int64)
# Cheap values want a tile that stays in the core's cache; for dear ones, BLAS wants a big one.
_DEAR, _CHEAP_VECTORS_A_TILE, _DEAR_VECTORS_A_TILE = 100, 128, 512


def shuffled_order(count: int) -> np.ndarray:
    """A fixed shuffle of `range(count)`.

    Summed class by class, terms of one sign pile up before they cancel, and float32 loses the rest.
    """
    return np.argsort(np.arange(count, dtype=np.uint32) * _GOLDEN)


def pseudo_random(numbers: np.ndarray) -> np.ndarray:
    """A value from 0 to 1 for each number, spread evenly over any run of them."""
    return numbers.astype(np.uint32) * _GOLDEN * 2.0**-32


def places_of_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Ascending. Of equal values, the first are taken."""
    if count >= len(values):
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    is_taken = values >= least
    if surplus := np.count_nonzero(is_taken) - count:
        is_taken[np.flatnonzero(values == least)[-surplus:]] = False
    return np.flatnonzero(is_taken)


def terms_of(
    weights: np.ndarray,
    order: np.ndarray,
    lines: np.ndarray,
    dtype: np.dtype,
    chunk: int,
) -> tuple[np.ndarray, ...]:
    """The non-zeros of `weights[order]`, whose kernel values are these `lines` of a tile.

    They are listed a chunk of vectors at a time, and by output within it: (starts, lines, weights).
    """
    weights = np.ascontiguousarray(weights)
    starts = np.zeros(-(-len(order) // chunk) * weights.shape[1] + 2, np.int64)
    loops.count_terms(weights, order, chunk, starts)
    np.cumsum(starts, out=starts)
    members, values = np.empty(starts[-1], np.int64), np.empty(starts[-1], dtype)
    loops.list_terms(weights, order, chunk, lines, (starts, members, values))
    return starts[:-1], members, values


def fused_cost_of_a_row(space: Space, n_vectors: int) -> float:
    """Reading a row from memory and packing it costs as much as some more vectors would."""
    return n_vectors * (space.cost + FIXED_COST) + _VECTORS_TO_PACK * space.cost


def row_spans(space: Space, n_rows: int, n_vectors: int) -> list[slice]:
    """Tiles of rows. They do not depend on the number of threads, so neither do results."""
    if n_rows * n_vectors * (space.cost + FIXED_COST) < WORTH_A_THREAD:
        return spans(n_rows, ROWS_A_TILE)
    # Wide rows come in smaller tiles, so that Ctrl-C is seen soon.
    most = ROWS_A_TILE if space.cost < 10_000 else ROWS_A_TILE // 4
    if space.factor is not None:  # It holds no tile, so a task may be as long as suits the threads.
        most = max(most // 4, int(_FUSED_TASK / fused_cost_of_a_row(space, n_vectors)))
    tiles = spans(n_rows, min(most, max(128, (n_rows + 1) // 2)))
    if space.factor is None or len(tiles) < 4:
        return tiles
    # Short tasks go last, so that no thread waits long for another.
    return tiles[:-2] + spans(n_rows, max(128, tiles[0].stop // 3), tiles[-2].start)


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
        size = _CHEAP_VECTORS_A_TILE if space.cost < _DEAR else _DEAR_VECTORS_A_TILE
        size = max(1, -(-n_vectors // -(-max(1, n_vectors) // size)))
        self._size = size = size if space.factor is None else fused.VECTORS_A_CHUNK
        if sparse.issparse(weights):
            self._terms = _sparse_terms(weights, space.dtype, size)
        else:
            order = np.arange(n_vectors)
            self._terms = terms_of(weights, order, order % size, space.dtype, size)

    @cached_property
    def _chunks(self) -> list[Points]:
        # Kept, as slicing sparse rows copies them.
        heads = range(0, self.n_vectors, self._size)
        return [self._vectors[head : head + self._size] for head in heads]

    def add_to(
        self,
        scores: np.ndarray,
        offset: int,
        rows: Any,
        keep: Lines | None = None,
        ready: Lines | None = None,
    ) -> None:
        """Add their values at a few rows to the columns of `scores` from `offset` on.

        The kernel's values go to `keep`. A fused space takes them from `ready`, if that is given.
        """
        space, vectors, size, n_outputs = self.space, self._vectors, self._size, self.n_outputs
        lines, matrix = keep or (_NO_LINES, scores)
        if space.factor is not None:
            places = (lines, matrix), tuple(ready or (_NO_LINES, scores))
            fused.expand(vectors, rows, space.factor, self._terms, offset, scores, places)
            return
        buffer, (starts, *entries) = np.empty((size, len(rows)), space.dtype), self._terms
        sums = np.zeros((n_outputs, len(rows)), space.dtype)
        for k, chunk in enumerate(self._chunks):
            tile = buffer[: len(chunk)]
            space.tile(chunk, rows, tile)
            terms = (starts[k * n_outputs :][: n_outputs + 1], *entries)
            loops.add_products(tile, 0, terms, sums)
            if len(lines) > k * size:
                loops.scatter(tile, lines[k * size :][:size], offset, matrix)
            if (k + 1) % fused.CHUNKS_A_SUM == 0 or k + 1 == len(self._chunks):
                scores[:, offset : offset + len(rows)] += sums
                sums[:] = 0

    def at(self, rows: Points, workers: Workers) -> np.ndarray:
        """Their values at any number of rows, of shape (outputs, rows)."""
        scores = np.zeros((self.n_outputs, len(rows)), self.space.dtype)
        tiles = row_spans(self.space, len(rows), self.n_vectors)
        workers.map(lambda span: self.add_to(scores, span.start, rows[span]), tiles)
        return scores


def _sparse_terms(weights: Any, dtype: np.dtype, chunk: int) -> tuple[np.ndarray, ...]:
    """`terms_of` all lines of a sparse matrix, each chunk in a tile of its own."""
    entries, (n_vectors, n_outputs) = sparse.coo_array(weights), weights.shape
    chunks, lines = np.divmod(entries.row.astype(np.int64), chunk)
    listed = sparse.csr_array(
        (entries.data.astype(dtype), (chunks * n_outputs + entries.col, lines)),
        shape=(-(-n_vectors // chunk) * n_outputs, chunk),
    )
    return listed.indptr.astype(np.int64), listed.indices.astype(np.int64), listed.data
