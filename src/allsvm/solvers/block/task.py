"""A block's own small program, as its solvers share it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from allsvm.kernels import loops
from allsvm.kernels.known import add_known
from allsvm.problem.program import Problem
from allsvm.problem.state import weights_for
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers
from allsvm.solvers.block.penalty import Penalty
from allsvm.solvers.certificate import gradients

_ROWS_FOR_CENTRE = 64


@compiled
def _average_lines(gram: ndarray, step: int, mean: ndarray) -> float:
    """mean += that of every `step`th line. Returns that of every `step`th entry of it."""
    share, centre = 1 / len(range(0, len(gram), step)), 0.0
    for a in range(0, len(gram), step):
        for i in range(mean.size):
            mean[i] += share * gram[a, i]
    for a in range(0, len(gram), step):
        centre += share * mean[a]
    return centre


@dataclass(frozen=True, eq=False)
class Task:
    """`problem` has the block's rows alone. `alpha`, `scores` and the intercept change in place.

    `pull` is each row's product with a point amid the block, and `centre` that point's with itself.
    """

    problem: Problem
    penalty: Penalty
    alpha: ndarray
    scores: ndarray
    gram: ndarray
    pull: ndarray
    centre: float

    @classmethod
    def of(cls, penalty: Penalty, rows: ndarray, scores: ndarray, gram: ndarray) -> "Task":
        pull, centre = np.zeros(len(gram)), 0.0
        if penalty.problem.fit_intercept:
            step = -(-len(gram) // _ROWS_FOR_CENTRE)
            centre = _average_lines(gram, step, pull)
        alpha = penalty.state.alpha.take(rows, axis=0)
        return cls(penalty.problem.at(rows), penalty, alpha, scores, gram, pull, centre)

    def at(self, places: ndarray) -> "Task":
        """A copy with only some of the rows."""
        gram = np.empty((len(places), len(places)), self.gram.dtype)
        loops.gather(self.gram, places, places, gram)
        return replace(
            self,
            problem=self.problem.at(places),
            alpha=self.alpha[places],
            scores=self.scores.take(places, axis=1),
            gram=gram,
            pull=self.pull[places],
        )

    @property
    def intercept(self) -> ndarray:
        return self.penalty.state.intercept

    @cached_property
    def spread(self) -> ndarray:
        """Each row's own value of the centred kernel."""
        return self.gram.diagonal() - 2 * self.pull + self.centre

    @cached_property
    def curvatures(self) -> ndarray:
        """Of the objective, along one multiplier of each row."""
        return np.abs(self.spread) * self.problem.program.constraints.norms[self.problem.labels]

    def gradient(self) -> ndarray:
        return gradients(self.problem.program, self.problem.labels, self.scores, self.intercept)

    def move(self, rows: ndarray, alpha: ndarray) -> ndarray:
        """Give some rows new multipliers. Returns the change in their columns' weights."""
        weights = weights_for(self.problem, self.problem.labels[rows], alpha - self.alpha[rows])
        self.alpha[rows] = alpha
        add_known(self.gram, rows, weights, self.scores, Workers())
        self.penalty.imbalance += weights.sum(axis=0)
        return weights
