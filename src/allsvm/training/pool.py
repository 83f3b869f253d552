"""Backends that outlive a fit, so that folds and values of C share their kernel values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from allsvm.backends.base import Backend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.machines import Part
from allsvm.solvers.settings import Settings
from allsvm.training.arrays import row_width
from allsvm.training.placement import Resources, cpu_backend, open_resources
from allsvm.training.request import Request

# Many fits share the cost of a whole Gram matrix, so it pays on more rows than for one.
_FULL_GRAM_UP_TO_ROWS, _FULL_GRAM_UP_TO_FEATURES = 6_000, 1024
# Shrinking empties the cache. It pays only where rows are many and their kernel values cheap.
_SHRINK_FROM_ROWS, _SHRINK_UP_TO_FEATURES = 8_000, 100


class BackendPool:
    """A backend for each part of the machine, on all the rows of `whole`.

    A fit of some of those rows gives the others weight zero. So one backend serves every fold, and
    has the scores of the rows held out when it is done. One fit at a time may use a pool.
    """

    def __init__(
        self, whole: Request, resources: Resources, memory: dict[int, np.ndarray] | None = None
    ) -> None:
        self.whole, self.resources = whole, resources
        self._data = TrainingRows(whole.kernel, whole.X, whole.targets.rows)
        # By a part's number and its classes, which decide its rows.
        self._backends: dict[tuple[int, tuple[int, ...] | None], Backend] = {}
        self.memory = {} if memory is None else memory
        self.float64: set[int] = set()

    def serves(self, request: Request) -> bool:
        """Whether it can run this request, which is `whole` but for its weights, gamma and C."""
        return (
            request.placement.backend == "cpu"
            and not request.is_approximate
            and all(part.penalty == "l2" for part in request.parts)
            and np.array_equal(request.targets.present, self.whole.targets.present)
        )

    def rows_under(self, kernel: Kernel) -> TrainingRows:
        """All the rows. Another kernel than the last empties the pool."""
        if kernel != self._data.kernel:
            self._data = TrainingRows(kernel, self._data.X, self._data.rows)
            self.clear()
        return self._data

    def clear(self) -> None:
        self._backends.clear()

    def kept(self, number: int, part: Part) -> Backend | None:
        return self._backends.get((number, part.classes))

    def add(
        self, number: int, parts: Sequence[Part], data: TrainingRows, settings: Settings
    ) -> Backend:
        """A new backend for a part. It is kept, unless the parts together would not fit."""
        resources, part, n_parts = self.resources, parts[number], len(parts)
        n_rows, width = len(data.rows), row_width(data.X)
        fits = 8 * n_rows * (n_rows + width) <= resources.cache_bytes // n_parts
        if n_parts > 1:
            resources = resources.for_one_of(n_parts if fits else resources.workers.count)
        if fits and (n_rows < _SHRINK_FROM_ROWS or width > _SHRINK_UP_TO_FEATURES):
            resources = replace(resources, placement=replace(resources.placement, shrinking=False))
        backend: Backend
        if fits and _suits_full_gram(part, data):
            if number not in self.memory:
                self.memory[number] = np.empty(n_rows**2)
            backend = FullGramBackend(data, resources.workers, self.memory[number])
        else:
            backend = cpu_backend(data, settings, resources)
        if fits or n_parts == 1:
            self._backends[number, part.classes] = backend
        return backend


@contextmanager
def open_pool(whole: Request, memory: dict[int, np.ndarray] | None = None) -> Iterator[BackendPool]:
    with open_resources(whole.placement) as resources:
        yield BackendPool(whole, resources, memory)


def _suits_full_gram(part: Part, data: TrainingRows) -> bool:
    kernel = data.kernel
    if kernel.is_linear or kernel.function is not None or len(data.rows) > _FULL_GRAM_UP_TO_ROWS:
        return False
    # Where codes have a constant, as Lee–Lin–Wahba's, one large block is tens of times as slow.
    if part.table.codes.constant:
        return False
    return kernel.is_precomputed or row_width(data.X) <= _FULL_GRAM_UP_TO_FEATURES
