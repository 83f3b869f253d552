"""One row's step of coordinate ascent on the dual. Both kinds of sweep take it.

The step maximises, over the changes δ of the row's multipliers that stay within their bounds,

    g·δ − ½ k (diagonal · ‖δ‖² + coupling · (Σδ)²)

where g is the gradient and k the row's own kernel value. For most machines that is exact.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR, max_violation, sum_violation
from allsvm.runtime.compiled import compiled
from allsvm.solvers.coordinate.active import ActiveMultipliers

# Steps slightly longer than the exact one converge faster. Much longer ones zigzag.
_OVER_RELAXATION = 1.15


class RowScratch(NamedTuple):
    """The multipliers that take part in a step, and then what it adds to the row's β."""

    members: ndarray  # Their places among the `ActiveMultipliers`.
    gradient: ndarray
    old: ndarray
    upper: ndarray
    new: ndarray
    outputs: ndarray  # β[outputs[k]] grows by amounts[k]. An output may come twice.
    amounts: ndarray

    @classmethod
    def of(cls, table: Constraints) -> "RowScratch":
        _, most, n_own = table.outputs.shape
        n_terms = most * n_own + table.shared_outputs.shape[1]
        members, outputs = np.empty(most, np.uint32), np.empty(n_terms, np.uint32)
        gradient, old, upper, new = np.empty((4, most))
        return cls(members, gradient, old, upper, new, outputs, np.empty(n_terms))


@compiled(inner=True)
def enter(row: RowScratch, k: int, active: ActiveMultipliers, v: int, gradient: float) -> None:
    """Make active multiplier v the step's member k."""
    row.members[k], row.gradient[k] = v, gradient
    row.old[k], row.upper[k] = active.alpha[v], active.upper[v]


@compiled(inner=True)
def members_violation(row: RowScratch, n: int, is_max: bool, row_cost: float) -> float:
    """The largest of the first n members'."""
    if is_max:
        return max_violation(row.gradient[:n], row.old[:n], row_cost, row.new[:n])
    worst = -FAR
    for k in range(n):
        worst = max(worst, sum_violation(row.gradient[k], row.old[k], row.upper[k]))
    return worst


@compiled(inner=True)
def step_row(
    table: Constraints, active: ActiveMultipliers, i: int, kernel: float, row: RowScratch, n: int
) -> int:
    """Step n members of row i, whose own value is `kernel`. Returns how many terms β grows by."""
    y, room = active.labels[i], active.row_costs[i] if table.is_max else np.inf
    # A floor keeps the step finite for an all-zero row, and for a kernel that is not convex.
    kernel = max(kernel / _OVER_RELAXATION, 1e-6 / active.row_costs[i])
    n_movable, last = 0, 0
    for k in range(n):
        row.new[k], room = row.old[k], max(room - row.old[k], 0.0)
        if table.is_max or sum_violation(row.gradient[k], row.old[k], row.upper[k]) > 0:
            n_movable, last = n_movable + 1, k
    if n_movable == 1:
        step = min(row.gradient[last] / (kernel * table.norms[y] + 1e-300), room)
        row.new[last] = min(max(row.old[last] + step, 0.0), row.upper[last])
    else:
        _solve_coupled(
            row, n, kernel * table.diagonal[y] + 1e-300, kernel * table.coupling[y], room
        )
    return _store(table, active, y, row, n)


@compiled(inner=True)
def _solve_coupled(row: RowScratch, n: int, diagonal: float, coupling: float, room: float) -> None:
    """Set `row.new` to the best multipliers whose sum grows by at most `room`.

    All gradients are lowered by one level, coupling × Σδ. That is the root of a piecewise linear,
    rising function, which Newton's method finds in a few steps.
    """
    inverse, level, low, high, total = 1 / diagonal, 0.0, -np.inf, np.inf, 0.0
    for _ in range(100):
        total, n_free = _step_at_level(row, n, level, inverse)
        excess = level - coupling * total
        better = level - excess / max(1 + coupling * inverse * n_free, 1e-9)
        if abs(excess) <= 1e-9 * abs(level) or abs(better - level) <= 1e-14 * abs(level):
            break
        low, high = (low, level) if excess > 0 else (level, high)
        level = better if low < better < high else (low + high) / 2
    # Under "max" the level rises until the sum fits. Σδ is convex in it, so no step overshoots.
    for _ in range(n + 1):
        if total <= room:
            break
        total, n_free = _step_at_level(row, n, level, inverse)
        if n_free == 0:
            break
        level += (total - room) / (n_free * inverse)
        total, still_free = _step_at_level(row, n, level, inverse)
        if still_free == n_free:
            break


@compiled(inner=True)
def _step_at_level(row: RowScratch, n: int, level: float, inverse: float) -> tuple[float, int]:
    """Step along gradients lowered by `level`. Returns Σδ and how many land between bounds."""
    total, n_free = 0.0, 0
    for k in range(n):
        wanted = row.old[k] + (row.gradient[k] - level) * inverse
        row.new[k] = new = min(max(wanted, 0.0), row.upper[k])
        total, n_free = total + (new - row.old[k]), n_free + (new == wanted)
    return total, n_free


@compiled(inner=True)
def _store(table: Constraints, active: ActiveMultipliers, y: int, row: RowScratch, n: int) -> int:
    total, count = 0.0, 0
    for k in range(n):
        v, step = row.members[k], row.new[k] - row.old[k]
        active.alpha[v], total = row.new[k], total + step
        for p in range(active.outputs.shape[1] if step else 0):
            row.outputs[count], row.amounts[count] = (
                active.outputs[v, p],
                step * active.values[v, p],
            )
            count += 1
    for p in range(table.shared_outputs.shape[1] if total else 0):
        row.outputs[count] = t = table.shared_outputs[y, p]
        row.amounts[count] = total * table.shared_values[y, p] * table.metric[t]
        count += 1
    return count
