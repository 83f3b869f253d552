"""A block's live multipliers: those between their bounds, or near to leaving one."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.program import Problem
from allsvm.runtime.compiled import compiled

_NEARLY = 0.999999


class Live(NamedTuple):
    """Row i has the multipliers `starts[i]:ends[i]`, each with a copy of its constraint."""

    labels: ndarray
    bounds: ndarray
    starts: ndarray
    ends: ndarray
    columns: ndarray
    outputs: ndarray
    values: ndarray
    margins: ndarray
    caps: ndarray
    alpha: ndarray
    violations: ndarray  # By row, as a solver last saw them.

    def write_to(self, alpha: ndarray) -> None:
        _write(self.starts, self.columns, self.alpha, alpha)

    def rows(self) -> ndarray:
        """Those that have any."""
        return np.flatnonzero(self.ends > self.starts[:-1])

    def weigh_free(self, weights: ndarray) -> tuple[int, float]:
        """How many are between their bounds, and the sum of those times their rows' weights."""
        return _weigh_free(self.starts, self.bounds, self.caps, self.alpha, weights)


@compiled
def _weigh_free(
    starts: ndarray, bounds: ndarray, caps: ndarray, alpha: ndarray, weights: ndarray
) -> tuple[int, float]:
    count, total = 0, 0.0
    for i in range(bounds.size):
        for v in range(starts[i], starts[i + 1]):
            if 0 < alpha[v] < _NEARLY * min(caps[v], bounds[i]):
                count, total = count + 1, total + alpha[v] * weights[i]
    return count, total


def count_free(problem: Problem, alpha: ndarray) -> ndarray:
    """How many of each row's multipliers are between their bounds."""
    counts = np.empty(len(alpha), np.int64)
    _count_free(problem.program.constraints.costs, problem.labels, problem.bounds, alpha, counts)
    return counts


@compiled
def _count_free(
    costs: ndarray, labels: ndarray, bounds: ndarray, alpha: ndarray, counts: ndarray
) -> None:
    for i in range(labels.size):
        bound, count, cost, amounts = _NEARLY * bounds[i], 0, costs[labels[i]], alpha[i]
        for j in range(amounts.size):
            count += (amounts[j] > 0) & (amounts[j] < bound * cost[j])
        counts[i] = count


def live_multipliers(
    problem: Problem, alpha: ndarray, gradient: ndarray, reach: float, from_gradients: bool
) -> Live:
    """Those whose gradient is within `reach` of moving them.

    With `from_gradients`, the gradients stand in for the margins, so scores count from zero.
    """
    program, labels, bounds = problem.program, problem.labels, problem.bounds
    starts, columns = np.empty(len(labels) + 1, np.uint32), np.empty(alpha.size + 1, np.uint32)
    _choose(program.packed, labels, bounds, alpha, gradient, reach, starts, columns)
    count, n_own = int(starts[-1]), program.constraints.outputs.shape[2]
    live = Live(
        labels.astype(np.uint32),
        bounds,
        starts,
        starts[1:].copy(),
        columns[:count],
        np.empty((count, n_own), np.uint32),
        np.empty((count, n_own)),
        np.empty(count),
        np.empty(count),
        np.empty(count),
        np.empty(len(labels)),
    )
    _fill(program.packed, alpha, gradient, from_gradients, tuple(live))
    return live


@compiled
def _choose(
    constraints: tuple,
    labels: ndarray,
    bounds: ndarray,
    alpha: ndarray,
    gradient: ndarray,
    reach: float,
    starts: ndarray,
    columns: ndarray,
) -> None:
    costs, is_max = constraints[5], constraints[10]
    count = 0
    for i in range(labels.size):
        starts[i], level = count, 0.0
        if is_max:  # There a multiplier must beat those in use, not zero.
            level, used = 1e300, 0.0
            for j in range(alpha.shape[1]):
                level = min(level, gradient[i, j] if alpha[i, j] > 0 else 1e300)
                used += alpha[i, j]
            level = max(level, 0.0) if used > 0.999 * bounds[i] else 0.0
        for j in range(alpha.shape[1]):
            amount, g, cap = alpha[i, j], gradient[i, j], bounds[i] * costs[labels[i], j]
            columns[count] = j
            may_rise, may_fall = g > level - reach, is_max | (g < reach)
            count += (cap > 0) & ((amount > 0) | may_rise) & ((amount < cap) | may_fall)
    starts[labels.size] = count


@compiled
def _fill(
    constraints: tuple, alpha: ndarray, gradient: ndarray, from_gradients: bool, live: tuple
) -> None:
    all_outputs, all_values, all_margins, costs = constraints[2:6]
    labels, bounds, starts, ends, columns, outputs, values, margins, caps, amounts, _ = live
    for i in range(labels.size):
        for v in range(starts[i], ends[i]):
            y, j = labels[i], columns[v]
            for p in range(outputs.shape[1]):
                outputs[v, p], values[v, p] = all_outputs[y, j, p], all_values[y, j, p]
            margins[v] = gradient[i, j] if from_gradients else all_margins[y, j]
            amounts[v] = alpha[i, j]
            caps[v] = 1e300 if constraints[10] else bounds[i] * costs[y, j]


@compiled
def _write(starts: ndarray, columns: ndarray, amounts: ndarray, alpha: ndarray) -> None:
    for i in range(alpha.shape[0]):
        for v in range(starts[i], starts[i + 1]):
            alpha[i, columns[v]] = amounts[v]
