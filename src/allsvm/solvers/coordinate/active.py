"""Shrinking within a block: steps look only at multipliers that violate, or nearly do."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled

# A multiplier is active within this share of the largest violation of having one. With less, a step
# is cheaper, but more multipliers are left out that then need another pass.
REACH = 0.3


class ActiveMultipliers(NamedTuple):
    """Row i has the multipliers `starts[i]:starts[i + 1]`, each with a copy of its own code."""

    labels: ndarray  # (rows,)
    row_costs: ndarray  # (rows,)
    violations: ndarray  # (rows,), as a sweep last saw them
    starts: ndarray  # (rows + 1,)
    rows: ndarray  # (multipliers,), like all that follow
    columns: ndarray
    alpha: ndarray
    upper: ndarray  # Infinite under "max", where only the row has a bound.
    outputs: ndarray  # (multipliers, P)
    values: ndarray  # (multipliers, P)

    def write_to(self, alpha: ndarray) -> None:
        alpha[self.rows, self.columns] = self.alpha


def active_multipliers(
    problem: Problem, alpha: ndarray, gradient: ndarray, worst: float
) -> ActiveMultipliers:
    """`alpha` and `gradient` are (rows, constraints), and `worst` is the largest violation."""
    places = np.flatnonzero(problem.violations(alpha, gradient).ravel() > -REACH * worst)
    count, n_rows = len(places), len(alpha)
    codes = count, problem.constraints.outputs.shape[2]
    active = ActiveMultipliers(
        labels=problem.labels.astype(np.uint32),
        row_costs=problem.row_costs,
        violations=np.full(n_rows, -np.inf),
        starts=np.empty(n_rows + 1, np.uint32),
        rows=np.empty(count, np.uint32),
        columns=np.empty(count, np.uint32),
        alpha=np.empty(count),
        upper=np.empty(count),
        outputs=np.empty(codes, np.uint32),
        values=np.empty(codes),
    )
    _fill(problem.constraints, alpha, places, active)
    return active


@compiled
def _fill(table: Constraints, alpha: ndarray, places: ndarray, active: ActiveMultipliers) -> None:
    v, n_columns = 0, alpha.shape[1]
    for i in range(len(alpha)):
        active.starts[i], y = v, active.labels[i]
        while v < places.size and places[v] < (i + 1) * n_columns:
            j = places[v] - i * n_columns
            active.rows[v], active.columns[v], active.alpha[v] = i, j, alpha[i, j]
            active.upper[v] = np.inf if table.is_max else active.row_costs[i] * table.costs[y, j]
            for p in range(active.outputs.shape[1]):
                active.outputs[v, p] = table.outputs[y, j, p]
                active.values[v, p] = table.values[y, j, p]
            v += 1
    active.starts[len(alpha)] = v
