"""What is done alike to a dense and a sparse matrix of rows: sampling and centring."""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.runtime.threads import VALUES_A_TASK, spans

# A sparse feature is frequent above this share of non-zeros. BLAS on a dense column of it is then
# faster than matching its entries, and centring it takes little more memory.
FREQUENT_SHARE = 0.2
# More rows give a truer centre or spread, and slow a small fit or one of very wide rows.
SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS = 256, 16


def as_floats(X: Any) -> Any:
    """Rows of a memory-mapped file may be of any real type."""
    return X if X.dtype in (np.float32, np.float64, object) else X.astype(np.float64)


def sample_of(rows: ndarray, most: int = SAMPLE_ROWS) -> ndarray:
    """Evenly spaced."""
    return rows[:: -(-len(rows) // most) or 1]


def non_zero_shares(X: sparse.csr_array) -> ndarray:
    """Of shape (features,)."""
    counts = np.zeros(X.shape[1])
    # In pieces, as `bincount` copies its input to int64, but none shorter than its output.
    for span in spans(X.nnz, max(VALUES_A_TASK, X.shape[1])):
        counts += np.bincount(X.indices[span], minlength=X.shape[1])
    return counts / max(1, X.shape[0])


def centre_of(X: Any, rows: ndarray, robust: bool = False) -> ndarray:
    """The mean of a sample of X[rows], but zero in the rare features of a sparse X.

    A `robust` one takes each feature's middle half, which a few far rows do not move.
    """
    centre = np.zeros(X.shape[1])
    columns = non_zero_shares(X) > FREQUENT_SHARE if sparse.issparse(X) else slice(None)
    most = SAMPLE_ROWS // 4 if robust else SAMPLE_ROWS  # Sorting is slow.
    if not sparse.issparse(X):
        most = min(most, max(_FEWEST_SAMPLE_ROWS, VALUES_A_TASK // X.shape[1]))
    sample = X[sample_of(rows, most)]
    if sparse.issparse(X):
        sample = sample[:, columns].toarray()
    if robust:
        sample = np.sort(sample, axis=0)[len(sample) // 4 : len(sample) - len(sample) // 4]
    centre[columns] = sample.sum(axis=0, dtype=np.float64) / max(1, len(sample))
    return centre


def centred(X: Any, centre: ndarray | None) -> Any:
    """X − centre. A sparse X stays sparse, and fills in only where the centre is not zero."""
    if centre is None:
        return X
    if not sparse.issparse(X):
        return X - centre
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return X - ones @ sparse.csr_array(centre[None]) if centre.any() else X
