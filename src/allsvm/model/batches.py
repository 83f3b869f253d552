"""The cutting of rows to predict. It does not depend on the number of threads."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy import ndarray
from scipy import sparse

from allsvm.kernels.expansion import WORTH_A_THREAD
from allsvm.model.screens import Screen
from allsvm.model.sums import KernelSums, LinearSums
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.threads import Workers, spans

# A batch holds about the first number of features and outputs, which stay in the processor's cache.
# Wide rows or many outputs may take up to the second, as few rows fill no registers.
_VALUES_A_BATCH, _MOST_VALUES = 2**20, 2**25
_FEWEST_ROWS = 256
# Multiply-adds. Shorter batches spend more in Python, and longer ones leave threads idle.
_WORK_A_BATCH = 8 * WORTH_A_THREAD


class Batches(NamedTuple):
    """Threads take a batch each, or else `share_one`: then they queue for no Python at all."""

    spans: list[slice]
    share_one: bool = False

    def map(self, batch: Callable[[slice, Workers], ndarray], workers: Workers) -> list[ndarray]:
        if self.share_one:
            return [batch(self.spans[0], workers)]
        return workers.map(lambda span: batch(span, Workers()), self.spans)


def batches_of(
    X: Any, n_rows: int, sums: KernelSums | LinearSums, screen: Screen | None = None
) -> Batches:
    """For so many of the rows of X."""
    if n_rows <= 1:
        return Batches([slice(0, 1)] * n_rows)
    is_sparse = sums.reads_sparse and sparse.issparse(X)
    width = X.nnz // X.shape[0] + 1 if is_sparse else X.shape[-1]
    cost, size = 1 + (screen or sums).cost(width), width + 2 * sums.n_outputs
    most = min(max(_VALUES_A_BATCH // size, _FEWEST_ROWS), _MOST_VALUES // size)
    if n_rows * cost >= WORTH_A_THREAD:
        # Where the kernel's values are nearly all the work, one thread can do the rest.
        is_all_kernel = isinstance(sums, KernelSums) and not is_sparse and cost > 300 * size
        if is_all_kernel and n_rows <= most and n_rows * cost < 2 * _WORK_A_BATCH:
            return Batches([slice(0, n_rows)], n_rows * cost >= 1.5 * WORTH_A_THREAD)
        fewest = _FEWEST_ROWS * (4 if is_sparse else 1)  # SciPy's own cost for a batch is high.
        most = min(most, (n_rows + 1) // 2, max(fewest, int(_WORK_A_BATCH / cost)))
    # Only Ctrl-C waits for a batch, and shorter ones would read the vectors more often.
    return Batches(spans(n_rows, max(min(most, int(5 * WORK_BETWEEN_CHECKS / cost)), 16)))
