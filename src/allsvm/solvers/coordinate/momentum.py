"""Nesterov's momentum across sweeps.

At a large C multipliers drift a long way, in directions that the kernel hardly sees. So every few
sweeps they *leap* on by a share of their move since the last leap. The outputs follow by the same
share of theirs, which takes no kernel values.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import is_below
from allsvm.runtime.compiled import compiled
from allsvm.solvers.coordinate.active import ActiveMultipliers, BlockArrays
from allsvm.solvers.coordinate.cells import Cells, aligned_zeros, take_step
from allsvm.solvers.coordinate.row_step import RowScratch, enter


class Trail(NamedTuple):
    """All that leaps, as it was just before the last one."""

    alpha: ndarray
    moves: ndarray
    intercept: ndarray
    imbalance: ndarray


@compiled(allocates=True)
def trail_from(block: BlockArrays, active: ActiveMultipliers, cells: Cells) -> Trail:
    moves = aligned_zeros(cells.moves, cells.moves.size)
    return Trail(active.alpha.copy(), moves, block.intercept.copy(), block.imbalance.copy())


@compiled(reorder=True)
def slope_of_last_move(
    active: ActiveMultipliers, trail: Trail, gradient: ndarray
) -> tuple[float, int]:
    """The objective's, and the number of free multipliers."""
    slope, n_free, alpha = 0.0, 0, active.alpha
    for v in range(alpha.size):
        slope += gradient[v] * (alpha[v] - trail.alpha[v])
        n_free += (alpha[v] > 0) & is_below(alpha[v], active.upper[v])
    return slope, n_free


@compiled
def leap(
    table: Constraints,
    block: BlockArrays,
    active: ActiveMultipliers,
    cells: Cells,
    trail: Trail,
    row: RowScratch,
    curvature: float,
    rho: float,
    momentum: float,
) -> float:
    """Leap, and step back to any bound that this passes. Returns the multiply-adds spent."""
    _go_on(cells.moves, trail.moves, momentum)
    _go_on(active.alpha, trail.alpha, momentum)
    _go_on(block.intercept, trail.intercept, momentum)
    _go_on(block.imbalance, trail.imbalance, momentum)
    alpha, work, v = active.alpha, 2.0 * cells.moves.size, uint64(0)
    while v < uint64(alpha.size if momentum else 0):
        if not table.is_max and 0 <= alpha[v] <= active.upper[v]:
            v += uint64(1)
            continue
        i, n, total = active.rows[v], uint64(0), 0.0
        first, v = active.starts[i], uint64(active.starts[i + 1])
        for u in range(uint64(first), v if table.is_max else uint64(first)):
            total += max(alpha[u], 0.0)
        scale = 1.0 if total <= (1 + 1e-12) * block.row_costs[i] else block.row_costs[i] / total
        for u in range(uint64(first), v):
            enter(row, n, active, u, cells.moves.dtype.type(0))
            row.new[n] = min(max(scale * alpha[u], 0.0), active.upper[u])
            n += uint64(row.new[n] != row.old[n])
        if n:
            work += take_step(table, block, active, cells, curvature, rho, row, np.int64(n), first)
    return work


@compiled
def _go_on(values: ndarray, last: ndarray, momentum: float) -> None:
    share = values.dtype.type(momentum)
    for k in range(values.size):
        value = values[k]
        values[k], last[k] = value + share * (value - last[k]), value
