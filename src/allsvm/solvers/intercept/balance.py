"""Making Σβ exactly zero, once the penalty has made it small."""

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import upper_bound
from allsvm.problem.moves import NONE, code_value, free_moves, move_products
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled

# A pivot below this share of the largest is rounding.
_NO_PIVOT = 1e-13


def balance(problem: Problem, alpha: ndarray, imbalance: ndarray) -> tuple[ndarray, ndarray]:
    """The rows that `spread_imbalance` would change, and their new `alpha`."""
    new, rows = alpha.copy(), np.empty(len(alpha), np.int64)
    fixed = problem.constraints, problem.labels, problem.row_costs
    rows = rows[: spread_imbalance(*fixed, new, imbalance, np.full(len(new), np.inf), rows)]
    return rows, new[rows]


@compiled(allocates=True)
def spread_imbalance(
    table: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    imbalance: ndarray,
    most: ndarray,
    rows: ndarray,
) -> int:
    """Take Σβ off the free multipliers in `alpha`, each by its room.

    Lists their `rows`, and returns how many. `most` limits the moves of each row's. A multiplier
    that was off its bound only by that imbalance lands on the bound.
    """
    moves, room = free_moves(table, labels, row_costs, alpha)
    for k in range(room.size):
        room[k] = min(room[k], most[moves.rows[k]])
    products, levels = move_products(table, labels, moves, room), imbalance.copy()
    _take_off_mean(table, levels)
    factorise_semidefinite(products, _NO_PIVOT)
    _solve(products, levels)
    _take_off_mean(table, levels)
    count = 0
    for k in range(room.size):
        i, j, partner = moves.rows[k], moves.columns[k], moves.partners[k]
        share = code_value(table, labels[i], j, levels)
        if partner != NONE:
            share -= code_value(table, labels[i], partner, levels)
        step = -room[k] * min(max(share, -1.0), 1.0)
        upper = upper_bound(row_costs[i] * table.costs[labels[i], j], table.is_squared)
        alpha[i, j] = _stepped(alpha[i, j], step, upper)
        if partner != NONE:
            alpha[i, partner] = _stepped(alpha[i, partner], -step, upper)
        rows[count] = i
        count += k + 1 == room.size or moves.rows[k + 1] != i
    return count


@compiled
def _stepped(old: float, step: float, upper: float) -> float:
    new, rounding = old + step, 1e-6 * abs(step) + 1e-12 * old
    return 0.0 if new <= rounding else upper if upper - new <= rounding else new


@compiled
def _take_off_mean(table: Constraints, values: ndarray) -> None:
    """Codes that sum to zero ignore what all outputs share."""
    if table.metric[-1] < 0:
        mean, values[-1] = 0.0, 0.0
        for t in range(values.size - 1):
            mean += values[t] / (values.size - 1)
        for t in range(values.size - 1):
            values[t] -= mean


@compiled(reorder=True)
def factorise_semidefinite(matrix: ndarray, least_share: float) -> int:
    """Cholesky's factor in the lower triangle, with its diagonal inverted. Returns the rank.

    A pivot under `least_share` of the largest leaves a column of zeros.
    """
    least, rank = 0.0, 0
    for r in range(len(matrix)):
        least = max(least, least_share * matrix[r, r])
    for r in range(len(matrix)):
        line = matrix[r]
        for s in range(r + 1):
            other, rest = matrix[s], line[s]
            for k in range(s):
                rest -= line[k] * other[k]
            line[s] = rest * other[s] if s < r else 1 / np.sqrt(rest) if rest > least else 0.0
        rank += line[r] > 0
    return rank


@compiled
def _solve(factor: ndarray, right: ndarray) -> None:
    """In place, as much of the system as has a solution."""
    for r in range(len(factor)):
        for k in range(r):
            right[r] -= factor[r, k] * right[k]
        right[r] *= factor[r, r]
    for r in range(len(factor) - 1, -1, -1):
        right[r] *= factor[r, r]
        for k in range(r):
            right[k] -= factor[r, k] * right[r]
