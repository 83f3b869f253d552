"""The solver's state: the multipliers and the intercept."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled


class Change(NamedTuple):
    """New multipliers for some rows, and what they add to β."""

    rows: ndarray  # (m,), ascending
    alpha: ndarray  # (m, constraints)
    beta: ndarray  # (m, working outputs)
    steps: ndarray | None = None  # Like `alpha`; zero where a multiplier is as it was.


@dataclass(eq=False)
class State:
    """All that a fit needs to go on."""

    alpha: ndarray  # (rows, constraints)
    intercept: ndarray  # (working outputs,)

    @classmethod
    def zero(cls, problem: Problem) -> Self:
        program = problem.program
        alpha = np.zeros((len(problem.labels), program.n_constraints))
        return cls(alpha, np.zeros(program.n_working))

    def feasible_for(self, problem: Problem) -> "State":
        """A copy, lowered until it meets this problem's bounds."""
        return State(problem.clip(self.alpha), self.intercept * problem.fit_intercept)

    def update(self, problem: Problem, rows: ndarray, alpha: ndarray) -> Change:
        """Take new multipliers for some rows. The change reuses the memory of `alpha`."""
        steps, changed = np.empty_like(alpha), np.empty_like(rows)
        count = _take_changes(self.alpha, rows, alpha, changed, steps)
        changed, steps = changed[:count], steps[:count]
        return Change(changed, alpha[:count], problem.beta(steps, changed), steps)


@compiled
def _take_changes(
    state: ndarray, rows: ndarray, alpha: ndarray, changed: ndarray, steps: ndarray
) -> int:
    """Move the rows of `alpha` that differ from `state` to its front, and count them."""
    count = 0
    for k in range(rows.size):
        old, new, differences = state[rows[k]], alpha[k], 0
        for j in range(new.size):
            differences += new[j] != old[j]
        if differences:
            changed[count] = rows[k]
            # Three loops, as one would not vectorise.
            for j in range(new.size):
                steps[count, j] = new[j] - old[j]
            for j in range(new.size):
                old[j] = new[j]
            for j in range(new.size):
                alpha[count, j] = old[j]
            count += 1
    return count
