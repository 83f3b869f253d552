"""The solver's state: the multipliers and the intercept."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from allsvm.problem.kkt import weights_of
from allsvm.problem.program import Problem
from allsvm.runtime.compiled import compiled


class Change(NamedTuple):
    """New multipliers for some rows, and the weights with which their kernel columns are added."""

    rows: np.ndarray  # (m,), ascending
    alpha: np.ndarray  # (m, constraints)
    weights: np.ndarray  # (m, working outputs)
    steps: np.ndarray | None = None  # Like `alpha`; zero where a multiplier is as it was.


@dataclass(eq=False)
class State:
    """All that a fit needs to go on. `alpha` is (rows, constraints); `intercept` is per working
    output."""

    alpha: np.ndarray
    intercept: np.ndarray

    @classmethod
    def zero(cls, problem: Problem) -> "State":
        program = problem.program
        alpha = np.zeros((len(problem.labels), program.n_constraints))
        return cls(alpha, np.zeros(program.n_working))

    def weights(self, problem: Problem) -> np.ndarray:
        """What each row's kernel column adds to the working outputs."""
        return weights_for(problem, problem.labels, self.alpha)

    def update(self, problem: Problem, rows: np.ndarray, alpha: np.ndarray) -> Change:
        """Take new multipliers for some rows. The change reuses the memory of `alpha`."""
        delta, changed = np.empty_like(alpha), np.empty_like(rows)
        count = _take_changes(self.alpha, rows, alpha, changed, delta)
        weights = weights_for(problem, problem.labels[changed[:count]], delta[:count])
        return Change(changed[:count], alpha[:count], weights, delta[:count])


@compiled
def _take_changes(
    state: np.ndarray, rows: np.ndarray, alpha: np.ndarray, changed: np.ndarray, delta: np.ndarray
) -> int:
    """Move the rows of `alpha` that differ from `state` to its front, and count them."""
    count = 0
    for k in range(rows.size):
        old, new, differences = state[rows[k]], alpha[k], 0
        for j in range(new.size):
            differences += new[j] != old[j]
        if differences:
            changed[count] = rows[k]
            for j in range(new.size):
                delta[count, j] = new[j] - old[j]
            for j in range(new.size):
                old[j] = new[j]
            for j in range(new.size):
                alpha[count, j] = old[j]
            count += 1
    return count


def weights_for(problem: Problem, labels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(labels), problem.program.n_working))
    weights_of(problem.program.packed, labels, alpha, weights)
    return weights
