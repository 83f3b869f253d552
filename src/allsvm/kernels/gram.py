"""The kernel's values among one set of rows. Half are computed, and half mirrored."""

import numpy as np

from allsvm.kernels import fused, loops
from allsvm.kernels.expansion import FIXED_COST, WORTH_A_THREAD
from allsvm.kernels.spaces import Points, Space
from allsvm.runtime.threads import Workers, spans


def gram_matrix(
    space: Space, points: Points, workers: Workers, memory: np.ndarray | None = None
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
    elif space.factor is not None:
        workers.map(fill_columns, bands[::-1])
    else:
        workers.map(fill_lines, bands)
    return gram
