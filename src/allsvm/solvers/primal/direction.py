"""Newton's direction, in whichever way is cheapest. Prices are in a product's multiply-adds."""

from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import TILE
from allsvm.solvers.primal.by_features import (
    factorise_by_features,
    solve_by_features,
    update_by_features,
)
from allsvm.solvers.primal.by_moves import solve_by_moves
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.moves import Moves, Scratch, find_moves, is_free
from allsvm.solvers.primal.working import Working

# Where one step did not suffice, more follow, and updates of a factor spare them much of its price.
_SHARE_IF_UPDATED = 0.4
# Nothing can stop a Hessian's sums, so those that would take over half a second are left alone.
_LONGEST_WAIT = 2e10
# Beyond this σ‖x‖², Woodbury's identity cancels most digits.
_MOST_FOR_WOODBURY = 1e9


@compiled(inner=True, inline=False)
def find_direction(
    table: Constraints,
    rows: Rows,
    working: Working,
    following: ndarray,
    is_in_factor: ndarray,
    moves: Moves,
    scratch: Scratch,
    now: Any,
    vector: ndarray,
) -> bool:
    """vector ← Hessian⁻¹ vector, unless conjugate gradients would do that for less."""
    now.n_moves = count = find_moves(table, working, following, now.sigma, moves, scratch.ends.size)
    n_entries, size = np.int64(moves.starts[count]), now.n_solved * (rows.constant + 1)
    by_features, by_moves, by_iterating = prices(rows, count, n_entries, table.margins.size, now)
    afresh = min(by_features, by_moves, by_iterating)
    if now.has_factor:
        changed = moves.order[: _list_changes(working, following, is_in_factor, moves.order)]
        by_updating = (changed.size + TILE) * size * (size + 600)
        now.work += min(by_updating, afresh)
        now.has_factor = by_updating < afresh and update_by_features(
            table, rows, working, changed, is_in_factor, scratch, now
        )
    else:
        now.work += afresh
    by_features *= _SHARE_IF_UPDATED if now.steps and not table.is_max else 1.0
    if now.has_factor or by_features < min(by_moves, by_iterating):
        if not now.has_factor:
            factorise_by_features(table, rows, moves, scratch, now)
            for v in range(following.size):
                is_in_factor[v] = is_free(following[v], working.upper[v])
        solve_by_features(rows, now.n_solved, scratch, vector)
        now.has_factor = not table.is_max
    elif by_moves <= by_iterating:
        solve_by_moves(table, rows, moves, scratch, now, vector)
    else:
        return False
    make_canonical(table, rows, vector)
    return True


@compiled(inner=True)
def _list_changes(working: Working, following: ndarray, is_in: ndarray, room: ndarray) -> int:
    """List the multipliers that have become free, then those that no longer are, and count them."""
    count = 0
    for v in range(is_in.size):
        if is_free(following[v], working.upper[v]) != is_in[v]:
            room[count], is_in[v], count = v, not is_in[v], count + 1
    n_new = 0
    for k in range(count):  # Taking out first could cancel all of a pivot.
        if is_in[room[k]]:
            room[k], room[n_new], n_new = room[n_new], room[k], n_new + 1
    return count


@compiled
def prices(rows: Rows, count: int, entries: int, n_kinds: int, now: Any) -> tuple[float, ...]:
    """Those of a direction by features, by moves and by iterating, for so many free moves."""
    width, size = rows.dense.shape[1], now.n_solved * (rows.constant + 1)
    blocks = (entries / max(count, 1)) ** 2 / 2
    products = entries * (entries / rows.n_outputs / 2 + 2)
    by_features = size**2 * (size / 6 + 30) + width**2 * (count + 12 * blocks * min(count, n_kinds))
    if rows.n_rare or size > now.largest_factor:
        by_features = FAR
    elif min(now.sigma, now.most_sigma) * now.longest**2 > _MOST_FOR_WOODBURY:
        return by_features, FAR, FAR
    by_moves = count**2 * (count / 6 + 30) + products * now.read_price
    n_weights = rows.n_outputs * (width + rows.n_rare)
    by_iterating = now.iterations * (2 * entries * now.read_price + 200 * n_weights + 2e6)
    by_features = by_features if by_features < _LONGEST_WAIT else FAR
    return by_features, by_moves if count <= now.largest_factor else FAR, by_iterating
