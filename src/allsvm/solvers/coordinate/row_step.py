"""One row's step of coordinate ascent on the dual.

The step maximises, over the changes δ of the row's multipliers that stay within their bounds,

    g·δ − ½ k (diagonal · ‖δ‖² + coupling · (Σδ)²) − ½ softness · ‖δ‖²

where g is the gradient and k the row's own kernel value. For most machines that is exact.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.runtime.compiled import compiled
from allsvm.solvers.coordinate.active import ActiveMultipliers

# Steps slightly longer than the exact one converge faster. Much longer ones zigzag.
_OVER_RELAXATION = 1.15


class RowScratch(NamedTuple):
    """The multipliers that take part in a step."""

    members: ndarray  # Their places among the `ActiveMultipliers`.
    gradient: ndarray
    old: ndarray
    upper: ndarray
    new: ndarray


@compiled(allocates=True)
def row_scratch(most: int) -> RowScratch:
    numbers = np.empty((4, most))
    return RowScratch(np.empty(most, np.uint32), numbers[0], numbers[1], numbers[2], numbers[3])


@compiled(inner=True)
def enter(row: RowScratch, k: int, active: ActiveMultipliers, v: int, gradient: float) -> None:
    """Make active multiplier v the step's member k."""
    row.members[k], row.gradient[k] = v, gradient
    row.old[k], row.upper[k] = active.alpha[v], active.upper[v]


@compiled(inner=True)
def step_row(
    table: Constraints,
    y: int,
    row_cost: float,
    kernel: float,
    softness: float,
    squares: float,
    row: RowScratch,
    n: int,
) -> None:
    """Set `row.new` for n members of a row of class y, whose own value is `kernel`.

    `squares` is at least the sum of ‖own part‖² over their codes. Where codes overlap, as they do
    under "max" with costs, it bounds the products of a few far better than the table's `diagonal`.
    """
    # A floor keeps the step finite for an all-zero row, and for a kernel that is not convex.
    kernel = max(kernel * (1 / _OVER_RELAXATION), 1e-6 / row_cost)
    softness += 1e-300
    room = row_cost if table.is_max else np.inf
    for k in range(n if table.is_max else 0):
        room = max(room - row.old[k], 0.0)
    if n == 1:
        norm = min(table.norms[y], table.coupling[y] + squares)
        step = min(row.gradient[0] / (kernel * norm + softness), room)
        row.new[0] = min(max(row.old[0] + step, 0.0), row.upper[0])
    else:
        diagonal = kernel * min(table.diagonal[y], squares) + softness
        _solve_coupled(row, n, diagonal, kernel * table.coupling[y], room)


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
    if total > room:  # Where the gradients dwarf the kernel, the level's rounding is a long step.
        _scale_to_fit(row, n, room)


@compiled(inner=True)
def _scale_to_fit(row: RowScratch, n: int, room: float) -> None:
    most, total = room, 1e-300
    for k in range(n):
        most, total = most + row.old[k], total + row.new[k]
    for k in range(n):
        row.new[k] *= min(most / total, 1.0)


@compiled(inner=True)
def _step_at_level(row: RowScratch, n: int, level: float, inverse: float) -> tuple[float, int]:
    """Step along gradients lowered by `level`. Returns Σδ and how many land between bounds."""
    total, n_free = 0.0, 0
    for k in range(n):
        wanted = row.old[k] + (row.gradient[k] - level) * inverse
        row.new[k] = new = min(max(wanted, 0.0), row.upper[k])
        total, n_free = total + (new - row.old[k]), n_free + (new == wanted)
    return total, n_free
