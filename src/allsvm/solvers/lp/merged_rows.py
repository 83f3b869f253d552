"""The rows of a linear program, in a form that does not depend on how they were given.

Such a program may have many optima, and which one HiGHS finds depends on the order of its rows.
"""

import hashlib
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy import sparse

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.matrices import centre_of, centred
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, tasks

_Matrix: TypeAlias = np.ndarray | sparse.csr_array


class MergedRows:
    """The rows that have any weight, with equal ones merged, sorted by class and content.

    firsts, labels, bounds : (merged,), one of the given rows that each stands for, its class, and
        the sum of their bounds
    merged_into, shares : (given,), the merged row of each given one, and its share of that sum
    features : (merged, columns), the centred features in CSC, or the Gram matrix
    centre, scales : (columns,), what was taken off each column, and its largest size
    """

    def __init__(
        self, data: TrainingRows, labels: np.ndarray, bounds: np.ndarray, fit_intercept: bool
    ) -> None:
        used = np.flatnonzero(bounds)
        X, rows = data.X, data.rows[used]
        # Rows that are not numbers are known only by their kernel values.
        is_gram = data.kernel.is_precomputed or X.dtype == object
        if is_gram:
            X, rows = _gram(data, rows), np.arange(len(rows))
        firsts, merged_into = _distinct(X, rows, labels[used])
        keys = _sort_keys(X, rows[firsts], is_gram)
        order = np.lexsort([keys, labels[used[firsts]]])
        self.firsts, rows = used[firsts[order]], rows[firsts[order]]
        self.merged_into = np.zeros(len(labels), np.int64)
        self.merged_into[used] = np.argsort(order)[merged_into]
        self.labels, self.bounds = labels[self.firsts], np.bincount(self.merged_into, bounds)
        self.shares = bounds / self.bounds[self.merged_into]

        if data.kernel.is_linear:
            whole = sparse.vstack([*map(_canonical, _in_pieces(X, rows))], format="csr")
            every = np.arange(len(rows))
            self.centre = fit_intercept * centre_of(whole, every)
            pieces, scales = [], np.zeros(X.shape[1])
            for piece in _in_pieces(whole, every):
                pieces.append(piece := centred(piece, self.centre))
                np.maximum.at(scales, piece.indices, np.abs(piece.data))
            del whole
            self.features = sparse.vstack(pieces, format="csr").tocsc()
        else:
            self.features = X[np.ix_(rows, rows)] if is_gram else _gram(data, rows)
            self.centre, scales = np.zeros(len(rows)), np.abs(self.features).max(axis=0)
        if not scales.max() < np.finfo(np.float64).max ** 0.5:
            raise OverflowError
        self.scales = np.where(scales > 0, scales, 1.0)


def _gram(data: TrainingRows, rows: np.ndarray) -> np.ndarray:
    """gram[i, j] = k(row i, vector j), as a user's kernel may not be symmetric."""
    space = data.space(np.dtype(np.float64))
    return gram_matrix(space, space.embed(data.X, rows, Workers()), Workers()).T


def _distinct(X: _Matrix, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows of one class, and for each row the number of its set."""
    contents = (
        piece.indices[start:stop].astype(np.int64).tobytes() + piece.data[start:stop].tobytes()
        for piece in map(_canonical, _in_pieces(X, rows))
        for start, stop in pairwise(piece.indptr)
    )
    records = zip(labels, contents, strict=True)
    digests = [hashlib.sha256(b"%d:%b" % record).digest() for record in records]
    return np.unique(np.array(digests, "S32"), return_index=True, return_inverse=True)[1:]


def _sort_keys(X: _Matrix, rows: np.ndarray, is_gram: bool) -> np.ndarray:
    """A fixed projection of X[rows], whose order a shift of the features does not change.

    The columns of a Gram matrix come in the order of its rows, so each row's values are sorted.
    """
    direction, keys = np.random.default_rng(0).random(len(rows) if is_gram else X.shape[1]), []
    for piece in _in_pieces(X, rows):
        keys.append(_canonical(np.sort(piece[:, rows]) if is_gram else piece) @ direction)
    return np.concatenate(keys)


def _in_pieces(X: _Matrix, rows: np.ndarray) -> Iterator[_Matrix]:
    """X[rows], with a look at the clock before each piece."""
    for task in tasks(len(rows), X.size / X.shape[0]):
        check_time()
        yield X[rows[task]]


def _canonical(X: _Matrix) -> sparse.csr_array:
    """The one form that equal rows have, dense or sparse."""
    matrix = sparse.csr_array(X, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
