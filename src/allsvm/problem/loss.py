"""The primal's loss: C Σ_i s_i AGG_j cost_j · L(gradient_ij).

AGG is sum or max, and L(z) is max(0, z) or its square.
"""

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.runtime.compiled import compiled


@compiled(inner=True)
def with_loss(
    row_loss: float, gradient: float, cost: float, is_max: bool, is_squared: bool
) -> float:
    """A row's loss so far, with that of one more constraint."""
    hinge = cost * max(gradient, type(gradient)(0))
    if is_squared:
        return row_loss + hinge * gradient
    return max(row_loss, hinge) if is_max else row_loss + hinge


def total_loss(
    constraints: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    gradient: ndarray,
    other: ndarray | None = None,
    share: float = 0.0,
) -> float:
    """At `gradient`, or a `share` of the way from it to `other`. Both are (rows, constraints)."""
    losses = np.empty(len(labels))
    other = gradient if other is None else other
    _fill_losses(constraints, labels, gradient, other, share, losses)
    # Under a hard margin a row costs infinity, but only if it has a loss.
    return float(losses @ np.where(losses > 0, row_costs, 0.0))


@compiled
def _fill_losses(
    table: Constraints,
    labels: ndarray,
    start: ndarray,
    end: ndarray,
    share: float,
    losses: ndarray,
) -> None:
    for i in range(labels.size):
        costs, loss = table.costs[labels[i]], 0.0
        for j in range(costs.size):
            gradient = start[i, j] + share * (end[i, j] - start[i, j])
            loss = with_loss(loss, gradient, costs[j], table.is_max, table.is_squared)
        losses[i] = loss
