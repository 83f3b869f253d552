"""A table's loss on some rows, written out as one sparse row for each term."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from allsvm.machines import Table


@dataclass(frozen=True, eq=False)
class HingeTerms:
    """The terms costs[n] · max(0, margins[n] − codes[n] · f(x_i)), with i = rows[n].

    rows, slots : (terms,), each term's row, and its place among the constraints of that row's class
    codes : (terms, outputs)
    is_max : whether a row pays only for its largest term
    """

    rows: np.ndarray
    slots: np.ndarray
    codes: sparse.csr_array
    margins: np.ndarray
    costs: np.ndarray
    n_rows: int
    is_max: bool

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
    if codes.constant:
        return sparse.csr_array(codes.dense().reshape(-1, table.n_outputs))
    places = (np.repeat(np.arange(table.cost.size), codes.outputs.shape[2]), codes.outputs.ravel())
    matrix = sparse.csr_array((codes.values.ravel(), places), (table.cost.size, table.n_outputs))
    matrix.eliminate_zeros()
    return matrix
