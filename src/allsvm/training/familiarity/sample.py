"""The rows from which a `FamiliarRegion` is learned. A fit only copies them."""

from typing import Any, NamedTuple

import numpy as np

from allsvm.kernels.ordering import pseudo_random
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import row_width

# More rows tell unseen classes from known ones better, and take longer to copy and to cluster.
_MOST_ROWS, _FEWEST_ROWS = 6000, 64
# A sample has at most so many values. That of a quick fit has a share of its values, or the fewest.
_MOST_VALUES, _SHARE_OF_VALUES, _FEWEST_VALUES = 2**20, 1 / 4, 2**17


class Sample(NamedTuple):
    X: Any  # (rows, features), dense or CSR, a copy
    labels: np.ndarray  # (rows,)
    counts: np.ndarray | float = 1.0  # (rows,), the training rows that each stands for


def sample_of_fit(X: Any, targets: Targets) -> Sample:
    """Of the rows that have any weight. A rare class gets more than its share."""
    rows, labels, width = targets.rows, targets.labels, max(1, row_width(X))
    values = min(_MOST_VALUES, max(_FEWEST_VALUES, _SHARE_OF_VALUES * len(rows) * width))
    most = min(_MOST_ROWS, max(_FEWEST_ROWS, int(values / width)))
    counts: np.ndarray | float = 1.0
    if len(rows) > most:
        places, counts = _spread_over_classes(labels, most)
        rows, labels = rows[places], labels[places]
    is_plain = type(X) is np.ndarray and X.flags.c_contiguous
    return Sample(X.take(rows, axis=0) if is_plain else X[rows], labels, counts)


def _spread_over_classes(labels: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About so many places in `labels`, which is sorted, and how many each stands for.

    No period in the rows' order shows.
    """
    starts = np.searchsorted(labels, np.arange(labels[-1] + 2))
    sizes = np.diff(starts)
    counts = np.minimum(
        sizes, np.maximum(sizes * most // len(labels), most // (2 * len(sizes)) + 1)
    )
    # Each class is cut into equal runs, and each run gives one row.
    own, numbers = np.repeat(np.arange(len(sizes)), counts), np.arange(counts.sum())
    runs = numbers - (counts.cumsum() - counts)[own]
    first, stop = (sizes[own] * run // counts[own] for run in (runs, runs + 1))
    lengths = stop - first
    return starts[own] + first + (pseudo_random(numbers) * lengths).astype(np.int64), lengths
