"""One pass over many rows' scores, which finds each row's KKT violation."""

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import (
    RUN_LENGTH,
    Constraints,
    end_of_run,
    read_gradients,
    read_shared,
)
from allsvm.problem.kkt import FAR, max_violation, softness, squared_violation, sum_violation
from allsvm.problem.loss import with_loss
from allsvm.runtime.compiled import compiled


def scan(
    constraints: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    scores: ndarray,
    intercept: ndarray,
    violations: ndarray,
    rows: slice = slice(None),
) -> float:
    """Fill `violations[rows]`. Returns those rows' part of the duality gap: their loss less α·g.

    `alpha` is (constraints, rows) and `scores` (working outputs, rows). All are in one precision.
    """
    first, last, _ = rows.indices(len(violations))
    scratch = np.empty((3 + (len(alpha) if constraints.is_max else 1), RUN_LENGTH), scores.dtype)
    arrays = labels, row_costs, alpha, scores, intercept, violations
    return _scan(constraints, *arrays, first, last, scratch)


@compiled
def _scan(
    table: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    scores: ndarray,
    intercept: ndarray,
    violations: ndarray,
    start: int,
    last: int,
    scratch: ndarray,
) -> float:
    gap, is_max, gradients = 0.0, table.is_max, scratch[3:]
    while start < last:
        y, stop = labels[start], end_of_run(labels, start, last)
        n, row_cost, worst = stop - start, row_costs[start:stop], violations[start:stop]
        shared, loss, gain = scratch[0, :n], scratch[1, :n], scratch[2, :n]
        for i in range(n):
            worst[i], loss[i], gain[i] = -FAR, 0, 0
        read_shared(table, y, scores, start, shared)
        for j in range(len(alpha)):
            # Only "max" needs all of a row's gradients at once.
            gradient, amount = gradients[j if is_max else 0, :n], alpha[j, start:stop]
            cost = scores.dtype.type(table.costs[y, j])
            if not cost:
                gradient[:] = -FAR
                continue
            read_gradients(table, y, j, scores, intercept, start, shared, gradient)
            for i in range(n if table.is_squared else 0):
                bound = row_cost[i] * cost
                loss[i] = with_loss(loss[i], gradient[i], cost, is_max, table.is_squared)
                gain[i] += amount[i] * (gradient[i] - amount[i] * softness(bound) / 2)
                worst[i] = max(worst[i], squared_violation(gradient[i], amount[i], bound))
            for i in range(0 if table.is_squared else n):
                loss[i] = with_loss(loss[i], gradient[i], cost, is_max, False)
                gain[i] += amount[i] * gradient[i]
                worst[i] = max(worst[i], sum_violation(gradient[i], amount[i], row_cost[i] * cost))
        for i in range(n if is_max else 0):  # Replaces what "sum" would make of the row.
            own = gradients[:, i]
            worst[i] = max_violation(own, alpha[:, start + i], row_cost[i], own)
        for i in range(n):
            gap += row_cost[i] * loss[i] - gain[i]
        start = stop
    return gap
