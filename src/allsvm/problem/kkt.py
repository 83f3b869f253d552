"""The optimality (KKT) conditions of the dual. Every solver, backend and audit asks them here.

A multiplier's violation is how much the objective would gain, per unit, if it moved. A negative
violation says how far it is from having one. A row's violation is the largest of its multipliers'.

    "sum"  0 ≤ α ≤ its own upper bound. It should rise if its gradient is above zero, and fall if
           that is below zero.
    "max"  A row's multipliers share one bound, so one rises only as another falls. What the row
           leaves unused counts as one more multiplier, whose gradient is zero.

Under a squared loss α has no upper bound, and its gradient counts as α × `softness` lower.
"""

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.runtime.compiled import compiled

# The violation of what cannot move is minus this. It is finite so that differences are not NaN.
FAR = 1e30
# A multiplier this near to its bound, as a share of it, is at the bound.
BOUND_TOLERANCE = 1e-9


@compiled(inner=True)
def is_below(amount: float, bound: float) -> bool:
    """By more than the tolerance, or the rounding of the bound's own precision."""
    real = type(bound)
    return amount < bound * real(1 - max(BOUND_TOLERANCE, 8 * np.finfo(real).eps))


@compiled(inner=True)
def upper_bound(cost: float, is_squared: bool) -> float:
    """That of a multiplier whose row's and constraint's costs multiply to `cost`."""
    return type(cost)(np.inf) if is_squared and cost > 0 else cost


@compiled(inner=True)
def softness(cost: float) -> float:
    """The curvature that a squared loss gives to such a multiplier."""
    return type(cost)(0.5) / cost if cost > 0 else type(cost)(0)


@compiled(inner=True)
def squared_violation(gradient: float, alpha: float, cost: float) -> float:
    return sum_violation(gradient - alpha * softness(cost), alpha, upper_bound(cost, True))


@compiled(inner=True)
def sum_violation(gradient: float, alpha: float, upper: float) -> float:
    """That of one multiplier under "sum"."""
    stuck = type(gradient)(-FAR)
    return max(gradient if is_below(alpha, upper) else stuck, -gradient if alpha > 0 else stuck)


@compiled(inner=True)
def max_violation(gradient: ndarray, alpha: ndarray, bound: float, each: ndarray) -> float:
    """That of one row under "max". Its multipliers' go to `each`, which may be `gradient`."""
    total, highest, second_highest, lowest_in_use = 0.0, 0.0, -FAR, FAR
    for j in range(alpha.size):
        total += alpha[j]
        second_highest = max(second_highest, min(highest, gradient[j]))
        highest = max(highest, gradient[j])
        lowest_in_use = min(lowest_in_use, gradient[j] if alpha[j] > 0 else FAR)
    if is_below(total, bound):
        lowest_in_use = min(lowest_in_use, 0.0)
    worst = -FAR
    for j in range(alpha.size):
        own = gradient[j]
        rise = own - lowest_in_use if alpha[j] == 0 or own > lowest_in_use else -FAR
        fall = (second_highest if own == highest else highest) - own if alpha[j] > 0 else -FAR
        each[j] = max(rise, fall)
        worst = max(worst, each[j])
    return worst


def violations(
    constraints: Constraints, labels: ndarray, row_costs: ndarray, alpha: ndarray, gradient: ndarray
) -> ndarray:
    """Every multiplier's. `alpha`, `gradient` and the result have shape (rows, constraints)."""
    result = np.empty_like(gradient)
    fill_violations(constraints, labels, row_costs, alpha, gradient, result)
    return result


@compiled
def fill_violations(
    table: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    gradient: ndarray,
    result: ndarray,
) -> None:
    for i in range(labels.size):
        costs, each = table.costs[labels[i]], result[i]
        if table.is_max:
            for j in range(each.size):
                each[j] = gradient[i, j] if costs[j] else -FAR
            max_violation(each, alpha[i], row_costs[i], each)
        elif table.is_squared:
            for j in range(each.size):
                each[j] = squared_violation(gradient[i, j], alpha[i, j], row_costs[i] * costs[j])
        else:
            for j in range(each.size):
                each[j] = sum_violation(gradient[i, j], alpha[i, j], row_costs[i] * costs[j])


def free_mask(
    constraints: Constraints, labels: ndarray, row_costs: ndarray, alpha: ndarray
) -> ndarray:
    """Which multipliers are strictly between their bounds."""
    if constraints.is_squared:
        return alpha > 0
    mask = np.empty(alpha.shape, bool)
    _fill_free_mask(constraints.costs, labels, row_costs, alpha, mask)
    return mask


@compiled
def _fill_free_mask(
    costs: ndarray, labels: ndarray, row_costs: ndarray, alpha: ndarray, mask: ndarray
) -> None:
    for i in range(labels.size):
        cost, amounts, is_free = costs[labels[i]], alpha[i], mask[i]
        for j in range(amounts.size):
            is_free[j] = (amounts[j] > 0) & is_below(amounts[j], row_costs[i] * cost[j])
