"""The threads and the backends of a fit. Folds and values of C share theirs."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.linear import AnyBackend, LinearBackend, has_few_features
from allsvm.backends.optional import optional_backend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.machines import Table
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.request import Placement, Request
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import row_width

# The whole Gram matrix spares a fit its rounds, but computes values that it may never need. Many
# fits share that cost, so for them it pays on more rows, unless those are very wide.
_FULL_GRAM_UP_TO_ROWS, _SHARED_GRAM_UP_TO_ROWS, _SHARED_GRAM_UP_TO_FEATURES = 2500, 6000, 1024
# Multiply-adds in about half a second: all that a fit may spend on waking rows after its deadline.
_WAKE_AFTER_DEADLINE = 2e10


class BackendPool:
    """Opens a backend for each part of a machine, within one budget of threads and memory.

    Given the targets of the `whole` data set, it keeps them, with their kernel values, for the next
    fit. A fold is then solved on all the rows, with weight zero on those held out, whose scores
    come for free. One fit at a time may use a pool, and all must have the same X.
    """

    def __init__(self, placement: Placement, whole: Targets | None = None) -> None:
        self.placement, self.whole = placement, whole
        self.workers = Workers(placement.threads)
        self.kept: dict[Hashable, AnyBackend] = {}
        self.pair_values: dict[str, Any] = {}  # By precision, those of SMO's pairs.
        # The parts that outgrew float32 once. Trying it again would cost rounds and the cache.
        self.need_float64: set[Hashable] = set()
        self.cache_bytes = placement.cache_bytes(self.workers.count)
        self._data: TrainingRows | None = None

    def can_keep_for(self, request: Request) -> bool:
        return (
            self.whole is not None
            and self.placement.backend == "cpu"
            and not request.is_approximate
            and not request.has_linear_program
            and np.array_equal(request.targets.present, self.whole.present)
        )

    def rows_under(self, kernel: Kernel, request: Request) -> TrainingRows:
        """All the rows of the fit. Another kernel than the last one empties the pool."""
        if self._data is None or self._data.kernel != kernel:
            self._data = TrainingRows(kernel, request.X, (self.whole or request.targets).rows)
            self.kept.clear()
            self.pair_values.clear()
        return self._data

    def open(
        self, key: Hashable, table: Table, data: TrainingRows, n_parts: int, settings: Settings
    ) -> AbstractContextManager[AnyBackend]:
        """A part's backend. What it holds on a GPU or a cluster is freed when the `with` ends."""
        name, shrinking = self.placement.backend, self.placement.shrinking
        # With `cache_size="auto"`, a GPU or a Dask worker sizes its cache by its own memory.
        cache = self.cache_bytes, self.placement.cache_size == "auto"
        if name == "dask":
            dask = optional_backend("dask.backend")
            return dask.DaskBackend(data, self.workers, *cache, shrinking)
        if name != "cpu":
            return optional_backend("torch.backend").TorchBackend(data, name, *cache)
        if key in self.kept:
            return nullcontext(self.kept[key])
        # One part gets all the threads and the cache. Many share the cache: all of them if they
        # are kept, and else those that run at once.
        workers, n_rows = self.workers if n_parts == 1 else Workers(1), len(data.rows)
        has_room = 8 * n_rows * (n_rows + row_width(data.X)) <= self.cache_bytes // n_parts
        keeps = self.whole is not None and (has_room or n_parts == 1)
        budget = self.cache_bytes // (n_parts if keeps or n_parts == 1 else self.workers.count)
        is_small = n_rows <= _FULL_GRAM_UP_TO_ROWS and 8 * n_rows**2 <= budget
        backend: AnyBackend
        is_linear = data.kernel.is_linear and row_width(data.X) <= n_rows
        if is_linear or has_few_features(data, budget):
            backend = LinearBackend(data, workers)
        elif is_small or (keeps and has_room and _suits_shared_gram(table, data)):
            backend = FullGramBackend(data, workers)
        else:
            longest_wake = _WAKE_AFTER_DEADLINE if settings.deadline < np.inf else np.inf
            backend = CpuBackend(data, workers, budget, shrinking, longest_wake)
        if keeps:
            self.kept[key] = backend
        return nullcontext(backend)


def _suits_shared_gram(table: Table, data: TrainingRows) -> bool:
    kernel = data.kernel
    is_cheap = kernel.is_precomputed or (
        not kernel.is_given and row_width(data.X) <= _SHARED_GRAM_UP_TO_FEATURES
    )
    # Steps on w need no Gram matrix. Centred codes, such as Lee–Lin–Wahba's, take tens of
    # times as long in one large block as in small ones.
    has_better_way = kernel.is_linear or table.codes.centred
    return len(data.rows) <= _SHARED_GRAM_UP_TO_ROWS and is_cheap and not has_better_way
