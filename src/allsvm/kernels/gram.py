"""The kernel's values among one set of rows. Half are computed or picked, and half mirrored."""

import numpy as np

from allsvm.kernels import fused, loops
from allsvm.kernels.expansion import FIXED_COST, WORTH_A_THREAD, Lines
from allsvm.kernels.spaces import Points, Space, rows_at
from allsvm.runtime.lanes import BYTES
from allsvm.runtime.threads import Workers, spans

_LINES_A_BAND = 192
# Costs are in multiply-adds. Below this one, a value is computed as fast as it is mirrored.
_CHEAP = 50
# Picking a value costs as much as fusing one of this cost, by AVX-512 or otherwise, for each value
# that is read with it: up to a cache line, and never as cheaply as one.
_A_VALUE_READ, _FEWEST_READ, _MOST_READ = 40 if BYTES > 64 else 10, 6, 16


def gram_matrix(
    space: Space, points: Points, workers: Workers, memory: np.ndarray | None = None
) -> np.ndarray:
    """`memory` is room for the result."""
    n = len(points)
    gram, bands = np.ndarray((n, n), space.dtype, memory), spans(n, _LINES_A_BAND)

    def fuse(band: slice) -> None:
        fused.tile(points[: band.stop], points[band], space.factor, gram, band.start)
        loops.mirror(gram, slice(0, band.stop), band)

    def compute(band: slice) -> None:
        _compute_upper(space, points[band], points[band.start :], np.arange(n)[band], gram)
        loops.mirror(gram, band, slice(band.start, n))

    if _is_small(space, n):
        space.tile(points[:], points, gram)
    elif space.factor is not None:
        workers.map(fuse, bands[::-1])
    elif space.cost < _CHEAP:
        workers.map(lambda band: space.tile(points[band], points, gram[band]), bands)
    else:
        workers.map(compute, bands)
    return gram


def gram_from_columns(
    space: Space,
    points: Points,
    places: np.ndarray,
    cached: Lines,
    workers: Workers,
    memory: np.ndarray,
    n_active: int,
) -> np.ndarray:
    """That of `points[places]`, whose values at all points are `cached` where their line is ≥ 0.

    The places are among the first `n_active`, which decides how dear picking is.
    """
    n, (slots, columns) = len(places), cached
    to_pick = _A_VALUE_READ * min(max(n_active / n, _FEWEST_READ), _MOST_READ)
    if _is_small(space, n) or space.cost < (_CHEAP if space.factor is None else to_pick):
        return gram_matrix(space, points[places], workers, memory)
    gram = np.ndarray((n, n), space.dtype, memory)

    def fill(band: slice) -> None:
        if len(lines := band.start + np.flatnonzero(slots[band] < 0)):
            rows = rows_at(space, points, places[lines[0] :])
            _compute_upper(space, points[places[lines]], rows, lines, gram)
        loops.gather_upper(columns, slots, places, band.start, band.stop, gram)
        loops.mirror(gram, band, slice(band.start, n))

    workers.map(fill, spans(n, _LINES_A_BAND))
    return gram


def _is_small(space: Space, n: int) -> bool:
    return n * n * (space.cost + FIXED_COST) < WORTH_A_THREAD


def _compute_upper(
    space: Space, vectors: Points, rows: Points, lines: np.ndarray, gram: np.ndarray
) -> None:
    """gram[lines, lines[0]:] ← k(vectors, rows)"""
    tile = np.empty((len(vectors), len(rows)), space.dtype)
    space.tile(vectors, rows, tile)
    loops.scatter(tile, lines, lines[0], gram)
