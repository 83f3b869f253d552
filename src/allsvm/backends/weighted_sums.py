"""The w of a linear model, Σ β (x − origin), from the rows as the user gave them.

The origin comes off first: a clock's billions would leave nothing of the sums.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.matrices import centred
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import VALUES_A_TASK, Workers, spans


def weighted_sums(
    X: Any, rows: ndarray, beta: ndarray, workers: Workers, origin: ndarray | None = None
) -> Any:
    """betaᵀ @ (X[rows] − origin) in float64. It is sparse if X is and it must be mostly zeros."""
    shape, beta = (beta.shape[1], X.shape[1]), np.ascontiguousarray(beta)
    shift = np.zeros(shape[1]) if origin is None else origin
    if sparse.issparse(X):
        if shape[0] * shape[1] > 4 * X.nnz * len(rows) / X.shape[0]:
            used = np.flatnonzero(beta.any(axis=1))
            return sparse.csr_array(beta[used].T) @ centred(X[rows[used]], origin)
        total, covered = np.zeros(shape), np.zeros((shape[0], shape[1] * shift.any() + 1))
        _add_sparse(X.indptr, X.indices, X.data, rows, beta, shift, total, covered)
        # Where a row has no entry, it is the origin's negative. Sums of the same rows are equal.
        return total - shift * (covered[:, -1:] - covered[:, :-1]) if shift.any() else total
    rows_a_task = max(64, VALUES_A_TASK // (shape[1] + 16))

    def run(share: slice) -> ndarray:
        total, line = np.zeros(shape), np.empty(shape[1])
        for span in spans(share.stop, rows_a_task, share.start):
            _add_dense(*in_float64(X, rows[span]), beta[span], shift, line, total)
        return total

    # Few shares, as each has a total of its own. They do not depend on the number of threads.
    shares = spans(len(rows), max(rows_a_task, len(rows) // 8))
    return sum(workers.map(run, shares), np.zeros(shape))


def rounding_of_sums(beta: ndarray, largest: ndarray) -> ndarray:
    """How far rounding could take each of those sums, from the largest size of each feature."""
    roundings = (8 + len(beta) ** 0.5) * np.finfo(float).eps
    return np.multiply.outer(roundings * np.abs(beta).sum(axis=0), largest)


def in_float64(X: Any, picked: ndarray) -> tuple[ndarray, ndarray]:
    """A C-ordered matrix that compiled code can read, and which of its rows are these of X."""
    if type(X) is ndarray and X.dtype == np.float64 and X.flags.c_contiguous and X.flags.writeable:
        return X, picked
    rows = X[picked].toarray() if sparse.issparse(X) else X[picked]
    return np.ascontiguousarray(rows, np.float64), np.arange(len(picked))


@compiled
def _add_dense(
    X: ndarray, picked: ndarray, beta: ndarray, origin: ndarray, line: ndarray, total: ndarray
) -> None:
    for i in range(picked.size):
        is_read = False
        for t in range(beta.shape[1]):
            if beta[i, t] != 0:
                row, weights, amount = X[picked[i]], total[t], beta[i, t]
                for k in range(0 if is_read else line.size):
                    line[k] = row[k] - origin[k]
                for k in range(line.size):
                    weights[k] += amount * line[k]
                is_read = True


@compiled
def _add_sparse(
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    picked: ndarray,
    beta: ndarray,
    origin: ndarray,
    total: ndarray,
    covered: ndarray,
) -> None:
    """`covered` sums β over the rows that have each shifted feature, and lastly over all."""
    for i in range(picked.size):
        for t in range(beta.shape[1]):
            if beta[i, t] != 0:
                covered[t, -1] += beta[i, t]
                for entry in range(starts[picked[i]], starts[picked[i] + 1]):
                    k = columns[entry]
                    total[t, k] += beta[i, t] * (values[entry] - origin[k])
                    if origin[k] != 0:
                        covered[t, k] += beta[i, t]
