"""The program of one block of rows, with all others held still. Its solvers share this."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Block
from allsvm.kernels.stored import add_stored
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers
from allsvm.solvers.intercept.penalty import Penalty

# So many rows stand for the block's mean. More cost time, and centre no better.
_ROWS_FOR_CENTRE = 64


class CentredGram(NamedTuple):
    """The kernel about a point c amid the block: matrix[i, j] − to_centre[i] − to_centre[j] + own.

    Where Σβ = 0 the objective is the same about any point. Centring takes away the kernel's largest
    eigenvalue, and so lengthens every coordinate step. With no intercept, c is the origin.
    """

    matrix: ndarray  # (rows, rows)
    to_centre: ndarray  # (rows,), k(row, c)
    own: float  # k(c, c)

    @classmethod
    def of(cls, matrix: ndarray, is_centred: bool) -> "CentredGram":
        to_centre, step = np.zeros(len(matrix)), -(-len(matrix) // _ROWS_FOR_CENTRE)
        return cls(matrix, to_centre, _average(matrix, step, to_centre) if is_centred else 0.0)

    def diagonal(self) -> ndarray:
        return self.matrix.diagonal() - 2 * self.to_centre + self.own


@compiled
def _average(matrix: ndarray, step: int, mean: ndarray) -> float:
    """mean += that of every `step`th line. Returns that of every `step`th entry of it."""
    share, centre = 1 / len(range(0, len(matrix), step)), 0.0
    for a in range(0, len(matrix), step):
        for i in range(mean.size):
            mean[i] += share * matrix[a, i]
    for a in range(0, len(matrix), step):
        centre += share * mean[a]
    return centre


@dataclass(frozen=True, eq=False)
class Subproblem:
    """`problem` has the block's rows alone. The arrays, the intercept and Σβ change in place."""

    problem: Problem
    penalty: Penalty
    gram: CentredGram
    alpha: ndarray  # (rows, constraints)
    scores: ndarray  # (working outputs, rows)

    @classmethod
    def of(cls, penalty: Penalty, block: Block, gram: ndarray) -> "Subproblem":
        problem, alpha = (
            penalty.problem.at(block.rows),
            penalty.state.alpha.take(block.rows, axis=0),
        )
        return cls(
            problem, penalty, CentredGram.of(gram, problem.fit_intercept), alpha, block.scores
        )

    @property
    def intercept(self) -> ndarray:
        return self.penalty.state.intercept

    def gradients(self) -> ndarray:
        return self.problem.gradients(self.scores, self.intercept)

    def move(self, rows: ndarray, alpha: ndarray) -> ndarray:
        """Give some rows new multipliers. Returns the change in their β."""
        beta = self.problem.beta(alpha - self.alpha[rows], rows)
        self.alpha[rows] = alpha
        add_stored(self.gram.matrix, rows, beta, self.scores, Workers())
        self.penalty.imbalance += beta.sum(axis=0)
        return beta
