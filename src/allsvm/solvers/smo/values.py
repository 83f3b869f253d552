"""The kernel values of all pairs of classes, in one precision.

Cheap values are computed a few lines at a time, as each pair asks for them. Costly ones are
computed once for all pairs, by matrix products, two groups of classes at a time.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, pairwise

import numpy as np
from numpy import ndarray

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.features import Features
from allsvm.kernels.fused import VECTORS_A_CHUNK
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.lattice import on_lattice
from allsvm.kernels.panels import panels_of
from allsvm.kernels.rounding import bound_of, one_pass_deviations
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import SQUARE, transpose
from allsvm.runtime.threads import Workers, spans
from allsvm.solvers.smo.lines import PairKernel
from allsvm.solvers.smo.proof import Rounding
from allsvm.solvers.smo.scratch import Scratch, padded, scratch_for

# Larger groups make fewer calls from Python, and their values leave the processor's cache.
_ROWS_A_GROUP = 2048


class PairValues:
    """`starts` is where each class's rows begin. Raises OverflowError if `dtype` is too narrow."""

    def __init__(
        self, data: TrainingRows, starts: ndarray, dtype: np.dtype, workers: Workers
    ) -> None:
        self.starts, self.dtype, self._workers = starts, dtype, workers
        self._is_symmetric, self.is_linear = not data.kernel.is_given, data.kernel.is_linear
        self._data, self.space = data, data.space(dtype)
        space, points = self.space, self.space.embed(data.X, data.rows, workers)
        self._points, self._tiles_of = points, space
        self.largest = space.largest(points)
        if not self.largest < float(np.finfo(dtype).max) ** 0.5:
            raise OverflowError
        self.rounding = _rounding(data, space.depth, dtype, workers)
        # By class, and last those of NO_CLASS.
        self.places = padded(np.append(starts[1:] - starts[:-1], 0), dtype)
        kernel, none = data.kernel, np.empty((0, 0), dtype)
        if kernel.is_distance:
            diagonal = np.ones(len(points), dtype)
        elif kernel.is_precomputed:
            diagonal = data.X[data.rows, data.rows].astype(dtype)
        else:
            diagonal = kernel.fast_profile(2 * points.norms + dtype.type(kernel.coef0))
        copies = self.rounding.copies
        n_copies = np.bincount(copies)[copies] if kernel.is_distance else copies[:0]
        if space.factor is None:
            panels = panels_of(Features(none, None, diagonal[:0]), diagonal[:0], starts[:1])
        else:
            panels = panels_of(points, space.factor, starts)
        self.lazy = PairKernel(panels, (none,) * 4, (0, 0), starts, diagonal, n_copies, 0.0, 0)
        self.is_kept = False  # For later fits, which will want the same lines.
        self._own: dict[int, ndarray] = {}  # By a group's first row.
        self._idle: list[Scratch] = []

    def take_scratch(self, size: int, n_bytes: int) -> Scratch:
        """For one thread, until it is put back."""
        try:
            if len((scratch := self._idle.pop()).targets) >= size:
                return scratch
        except IndexError:
            pass
        return scratch_for(size, n_bytes, self.starts[-1], self.dtype)

    def put_back(self, scratch: Scratch) -> None:
        self._idle.append(scratch)

    def bytes_to_store(self) -> int:
        sizes = np.diff(self.starts[self._groups()])
        across = 2 * np.sort(sizes)[-2:].prod() * (len(sizes) > 1)
        return int(sizes @ sizes + across) * self.dtype.itemsize

    def stored(self, classes: ndarray, numbers: ndarray) -> Iterator[tuple[PairKernel, ndarray]]:
        """For each two groups, their values and those of these pairs that they serve."""
        edges, data = self._groups(), self._data
        if not self._own and self.dtype == np.float32:
            found = on_lattice(data.kernel, data.X, data.rows, self._workers)
            self._tiles_of, self._points = found or (self.space, self._points)
        first, second = np.searchsorted(edges, classes[numbers].T.clip(0), side="right") - 1
        groups = list(enumerate(slice(*ends) for ends in pairwise(self.starts[edges].tolist())))
        for (g, down), (h, across) in combinations_with_replacement(groups, 2):
            if len(served := numbers[(first == g) & (second == h)]):
                own = self._gram_of(down), self._gram_of(across)
                between = own if g == h else self._between(down, across)
                stored, rows = (own[0], *between, own[1]), (down.start, across.start)
                yield self.lazy._replace(stored=stored, first_rows=rows), served

    def _groups(self) -> list[int]:
        """The first class of each, and then the number of classes."""
        edges, starts = [0], self.starts.tolist()
        for label in range(1, len(starts) - 1):
            if starts[label + 1] - starts[edges[-1]] > _ROWS_A_GROUP:
                edges.append(label)
        return [*edges, len(starts) - 1]

    def _gram_of(self, rows: slice) -> ndarray:
        if rows.start not in self._own:
            points = (
                self._points if len(self._points) == rows.stop - rows.start else self._points[rows]
            )
            self._own[rows.start] = (
                gram_matrix(self._tiles_of, points, self._workers)
                if self._is_symmetric
                else self._tile(rows, rows)
            )
        return self._own[rows.start]

    def _between(self, down: slice, across: slice) -> tuple[ndarray, ndarray]:
        if not self._is_symmetric:
            return self._tile(down, across), self._tile(across, down)
        back = np.empty((across.stop - across.start, down.stop - down.start), self.dtype)
        return self._tile(down, across, back), back

    def _tile(self, down: slice, across: slice, transposed: ndarray | None = None) -> ndarray:
        vectors, rows = self._points[down], self._points[across]
        tile = np.empty((len(vectors), len(rows)), self.dtype)

        def fill(band: slice) -> None:
            self._tiles_of.tile(vectors[band], rows, tile[band])
            if transposed is not None:
                _transpose(tile, np.arange(band.start, band.stop), transposed)

        self._workers.map(fill, spans(len(vectors), _ROWS_A_GROUP // 4))
        return tile


def _rounding(data: TrainingRows, depth: float, dtype: np.dtype, workers: Workers) -> Rounding:
    sizes = data.sizes(workers)
    n_rows, prints = len(sizes.sizes), sizes.fingerprints
    # The solver's kernel values round, and so do the model's.
    of_terms = one_pass_deviations(sizes, bound_of(2**0.5, dtype), n_rows, depth)
    # The solver adds terms one by one in float64, as a linear model does for w. Such a sum may grow
    # to √rows times the terms' norm. That model then adds the origin's part to its intercept.
    roundings, in_float64 = n_rows * sizes.amplitudes, bound_of(1.0, np.dtype(np.float64))
    if data.origin is not None:
        roundings += np.linalg.norm(data.origin) * (n_rows * (2 + len(data.origin))) ** 0.5
    of_terms += in_float64 * roundings
    # A sum is rounded about once for each chunk of vectors, at most.
    of_total = bound_of((2 + n_rows / VECTORS_A_CHUNK) ** 0.5, dtype)
    copies = np.sort(prints).searchsorted(prints)
    of_target = in_float64 * n_rows**0.5
    return Rounding(
        sizes.amplitudes, copies, of_terms, of_total, of_target, sizes.kernel.is_distance
    )


@compiled
def _transpose(source: ndarray, lines: ndarray, target: ndarray) -> None:
    """target[:, lines] ← source[lines].T, for a run of lines."""
    n_columns, stride = target.shape
    whole_lines, whole_columns = lines.size - lines.size % SQUARE, n_columns - n_columns % SQUARE
    for left in range(0, whole_columns, SQUARE):
        for k in range(0, whole_lines, SQUARE):
            transpose(source, lines[k:], left, target, left * stride + lines[k], stride)
    for column in range(n_columns):
        for line in lines[whole_lines if column < whole_columns else 0 :]:
            target[column, line] = source[line, column]
