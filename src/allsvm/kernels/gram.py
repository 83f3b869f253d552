"""The kernel's values among one set of rows. Half are computed or picked, and half mirrored."""

from typing import Any

import numpy as np

from allsvm.kernels import fused, loops
from allsvm.kernels.expansion import FIXED_COST, WORTH_A_THREAD, Lines
from allsvm.kernels.features import Features, FeatureSpace
from allsvm.kernels.picking import pick_upper
from allsvm.kernels.spaces import Space
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.threads import Workers, spans

# Few, wide rows are cut by feature. More pieces suit more threads, and each has a matrix to add.
_FEATURES_A_PIECE, _MOST_PIECES = 4096, 8


def gram_matrix(
    space: Space, points: Any, workers: Workers, memory: np.ndarray | None = None
) -> np.ndarray:
    """`memory` is room for the result."""
    n = len(points)
    gram, bands = np.ndarray((n, n), space.dtype, memory), spans(n, 2 * fused.VECTORS_A_CHUNK)

    def fill_columns(band: slice) -> None:
        fused.tile(points[: band.stop], points[band], space.factor, gram, band.start)
        loops.mirror(gram, slice(0, band.stop), band)

    def fill_lines(band: slice) -> None:
        tile = np.empty((band.stop - band.start, n - band.start), space.dtype)
        space.tile(points[band], points[band.start :], tile)
        gram[band, band.start :] = tile
        loops.mirror(gram, band, slice(band.start, n))

    # The longest bands go first, so that no thread ends long after another.
    if n * n * (space.cost + FIXED_COST) < WORTH_A_THREAD:
        space.tile(points, points, gram)
    elif type(space) is FeatureSpace and _are_few_and_wide(space, points):
        _fill_by_features(space, points, workers, gram)
    elif space.factor is not None:
        workers.map(fill_columns, bands[::-1])
    else:
        workers.map(fill_lines, bands)
    return gram


def gram_from_columns(
    space: Space, points: Any, cached: Lines, places: np.ndarray, workers: Workers, memory: Any
) -> np.ndarray:
    """`gram_matrix` where some columns are `cached`. In those, the points stand at `places`."""
    n, (slots, columns) = len(points), cached
    gram = np.ndarray((n, n), space.dtype, memory)

    def fill_lines(band: slice) -> None:
        if len(lines := band.start + np.flatnonzero(slots[band] < 0)):
            tile = np.empty((len(lines), n - lines[0]), space.dtype)
            space.tile(points[lines], points[lines[0] :], tile)
            gram[lines, lines[0] :] = tile
        pick_upper(columns, slots, places, band.start, band.stop, gram)
        loops.mirror(gram, band, slice(band.start, n))

    workers.map(fill_lines, spans(n, 2 * fused.VECTORS_A_CHUNK))
    return gram


def _are_few_and_wide(space: FeatureSpace, points: Features) -> bool:
    n_rows, n_features = points.dense.shape
    is_wide = n_features > max(_FEATURES_A_PIECE, 2 * _MOST_PIECES * n_rows)
    is_quick = n_rows**2 * n_features < 10 * _MOST_PIECES * WORK_BETWEEN_CHECKS
    return space.kernel.uses_products and points.rare is None and is_wide and is_quick


def _fill_by_features(
    space: FeatureSpace, points: Features, workers: Workers, gram: np.ndarray
) -> None:
    """Bands of so few rows would be uneven, and mostly the diagonal's squares."""

    def products(some: slice) -> np.ndarray:
        part = points.dense[:, some]
        return part @ part.T  # NumPy sees that this is symmetric, and computes half.

    n_features = points.dense.shape[1]
    pieces = spans(n_features, max(_FEATURES_A_PIECE, -(-n_features // _MOST_PIECES)))
    gram.fill(0)
    for part in workers.map(products, pieces):
        gram += part
    space.finish(points, points, gram)
    loops.mirror(gram, slice(0, len(gram)), slice(0, len(gram)))
