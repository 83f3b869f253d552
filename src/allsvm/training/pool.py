"""The threads and the backends of a fit. Folds and values of C share theirs."""

from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from allsvm.backends.base import Backend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.machines import Table
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.arrays import row_width
from allsvm.training.placement import Placement, cpu_backend, open_backend
from allsvm.training.request import Request
from allsvm.training.targets import Targets

# Many fits share the cost of a whole Gram matrix, so it pays on more rows than for one. Wider rows
# make the values that no fit needs too costly.
_FULL_GRAM_UP_TO_ROWS, _FULL_GRAM_UP_TO_FEATURES = 6_000, 1024


class BackendPool:
    """Opens a backend for each part of a machine, within one budget of threads and memory.

    Given the targets of the `whole` data set, it keeps them, with their kernel values, for the next
    fit. A fold is then solved on all the rows, with weight zero on those held out, whose scores
    come for free. One fit at a time may use a pool, and all must have the same X.
    """

    def __init__(self, placement: Placement, whole: Targets | None = None) -> None:
        self.placement, self.whole = placement, whole
        self.workers = Workers(placement.threads)
        self.kept: dict[Hashable, Backend] = {}
        # The parts that outgrew float32 once. Trying it again would cost rounds and the cache.
        self.need_float64: set[Hashable] = set()
        self._cache_bytes = placement.cache_bytes(self.workers.count)
        self._data: TrainingRows | None = None

    def can_keep_for(self, request: Request) -> bool:
        return (
            self.whole is not None
            and self.placement.backend == "cpu"
            and not request.is_approximate
            and all(part.penalty == "l2" for part in request.parts)
            and np.array_equal(request.targets.present, self.whole.present)
        )

    def rows_under(self, kernel: Kernel, request: Request) -> TrainingRows:
        """All the rows of the fit. Another kernel than the last one empties the pool."""
        if self._data is None or self._data.kernel != kernel:
            self._data = TrainingRows(kernel, request.X, (self.whole or request.targets).rows)
            self.kept.clear()
        return self._data

    def open(
        self, key: Hashable, table: Table, data: TrainingRows, n_parts: int, settings: Settings
    ) -> AbstractContextManager[Backend]:
        """A part's backend. One part gets all the threads, and many get one each."""
        workers, n_rows = self.workers if n_parts == 1 else Workers(1), len(data.rows)
        share = self._cache_bytes // n_parts
        holds_gram = 8 * n_rows * (n_rows + row_width(data.X)) <= share
        if self.whole is None or not (holds_gram or n_parts == 1):
            budget = self._cache_bytes // (1 if n_parts == 1 else self.workers.count)
            return open_backend(self.placement, data, workers, budget, settings)
        if key not in self.kept and holds_gram and _suits_full_gram(table, data):
            self.kept[key] = FullGramBackend(data, workers)
        elif key not in self.kept:
            self.kept[key] = cpu_backend(self.placement, data, workers, share, settings)
        return nullcontext(self.kept[key])


def _suits_full_gram(table: Table, data: TrainingRows) -> bool:
    kernel = data.kernel
    is_cheap = kernel.is_precomputed or (
        not kernel.is_given and row_width(data.X) <= _FULL_GRAM_UP_TO_FEATURES
    )
    # Steps on w need no Gram matrix. Codes with a constant, such as Lee–Lin–Wahba's, take tens of
    # times as long in one large block as in small ones.
    has_better_way = kernel.is_linear or table.codes.constant != 0
    return len(data.rows) <= _FULL_GRAM_UP_TO_ROWS and is_cheap and not has_better_way
