"""The program of one block of rows, with all others held still. Its solvers share this."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Block
from allsvm.kernels.stored import add_stored
from allsvm.problem.problem import Problem
from allsvm.runtime.threads import Workers
from allsvm.solvers.coordinate.active import BlockArrays
from allsvm.solvers.intercept.penalty import Penalty


@dataclass(frozen=True, eq=False)
class Subproblem:
    """`problem` has the block's rows alone. The arrays are those of `BlockArrays`."""

    problem: Problem
    penalty: Penalty
    gram: ndarray
    alpha: ndarray
    scores: ndarray
    to_centre: ndarray
    violations: ndarray

    @classmethod
    def of(cls, penalty: Penalty, block: Block, gram: ndarray, to_centre: ndarray) -> "Subproblem":
        problem, alpha = penalty.problem.at(block.rows), penalty.state.alpha.take(block.rows, 0)
        return cls(problem, penalty, gram, alpha, block.scores, to_centre, np.empty(len(gram)))

    @property
    def intercept(self) -> ndarray:
        return self.penalty.state.intercept

    @property
    def is_whole(self) -> bool:
        """Whether the block has all the problem's rows."""
        return len(self.alpha) == len(self.penalty.problem.labels)

    def arrays(self) -> BlockArrays:
        rows = self.problem.labels, self.problem.row_costs, self.gram, self.alpha, self.scores
        equality = self.intercept, self.penalty.imbalance, self.to_centre
        return BlockArrays(*rows, *equality, self.violations)

    def gradients(self) -> ndarray:
        return self.problem.gradients(self.scores, self.intercept)

    def move(self, rows: ndarray, alpha: ndarray) -> ndarray:
        """Give some rows new multipliers. Returns the change in their β."""
        steps, self.alpha[rows] = alpha - self.alpha[rows], alpha
        beta = self.problem.beta(steps, rows)
        add_stored(self.gram, rows, beta, self.scores, Workers())
        self.penalty.imbalance += self.problem.summed_beta(steps, rows)
        return beta
