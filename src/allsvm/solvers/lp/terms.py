"""A linear program's rows and hinge terms, in a form that does not depend on how they were given.

Such a program may have many optima, and which one HiGHS finds depends on the order of its rows.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.matrices import centre_of, centred
from allsvm.machines import Table
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import Workers, tasks

_Matrix: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True, eq=False)
class HingeTerms:
    """The terms costs[n] · max(0, margins[n] − codes[n] · f(x_i)), with i = rows[n]."""

    rows: np.ndarray  # (terms,)
    slots: np.ndarray  # (terms,), each one's place among the constraints of its row's class
    codes: sparse.csr_array  # (terms, outputs)
    margins: np.ndarray
    costs: np.ndarray
    n_rows: int
    is_max: bool  # Whether a row pays only for its largest term.

    @classmethod
    def of(cls, table: Table, labels: np.ndarray, bounds: np.ndarray) -> Self:
        """Those that have a cost, for rows of these classes and these C × weights."""
        costs = table.cost[labels] * bounds[:, None]
        rows, slots = np.nonzero(costs)
        codes = _code_matrix(table)[labels[rows] * costs.shape[1] + slots]
        margins, is_max = table.margin[labels[rows], slots], table.loss == "max"
        return cls(rows, slots, codes, margins, costs[rows, slots], len(labels), is_max)

    def __getitem__(self, which: np.ndarray) -> Self:
        names = "rows", "slots", "codes", "margins", "costs"
        return replace(self, **{name: getattr(self, name)[which] for name in names})

    def independent_groups(self) -> list[Self]:
        """Terms that share no output, such as one-vs-rest's, make separate and smaller programs."""
        if self.is_max:
            return [self] if len(self.rows) else []
        of_output = connected_components(abs(self.codes.T) @ abs(self.codes))[1]
        # By a code's first output. A code of zeros has none, and may join any group.
        group = of_output[np.append(self.codes.indices, 0)[self.codes.indptr[:-1]]]
        return [self[group == number] for number in np.unique(group)]

    def by_row(self, values: np.ndarray) -> sparse.csr_array:
        """Shape (rows, terms): each term's value, at its own row."""
        places = self.rows, np.arange(len(values))
        return sparse.csr_array((values, places), (self.n_rows, len(values)))

    def beta(self, alpha: np.ndarray) -> np.ndarray:
        """β_i = Σ_j α_ij c_j, of shape (rows, outputs), from α of shape (terms,)."""
        return (self.by_row(alpha) @ self.codes).toarray()

    def shortfalls(self, scores: np.ndarray) -> np.ndarray:
        """margin − code · f for each term, from f of shape (rows, outputs)."""
        return self.margins - self.codes.multiply(scores[self.rows]).sum(axis=1)

    def loss(self, shortfalls: np.ndarray) -> float:
        losses = self.costs * shortfalls.clip(0)
        if not self.is_max:
            return float(losses.sum())
        worst = np.zeros(self.n_rows)
        np.maximum.at(worst, self.rows, losses)
        return float(worst.sum())


def _code_matrix(table: Table) -> sparse.csr_array:
    """With J constraints a class, row y·J + j is the code of constraint j of class y."""
    codes = table.codes
    if codes.centred:
        return sparse.csr_array(codes.dense().reshape(-1, table.n_outputs))
    places = (np.repeat(np.arange(table.cost.size), codes.outputs.shape[2]), codes.outputs.ravel())
    matrix = sparse.csr_array((codes.values.ravel(), places), (table.cost.size, table.n_outputs))
    matrix.eliminate_zeros()
    return matrix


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
