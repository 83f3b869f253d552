"""The Hessian of a Newton step is I + Σ σ a aᵀ, with one a = code ⊗ x for each *free move*.

The intercept has no part in I, and gets a small `damping` in its place.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import is_below
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import ROTATION, TILE
from allsvm.solvers.primal.features import add_row, score
from allsvm.solvers.primal.proximal import sigma_of
from allsvm.solvers.primal.working import Working

# Rows whose products are summed in registers before they are added to the Hessian.
BATCH = 64


class Moves(NamedTuple):
    """The ways in which the multipliers follow the model, which are orthonormal.

    Move m is of row `rows[m]`, and its code has the entries `starts[m]:starts[m + 1]`. Moves of one
    code are of one `kind`. The arrays are longer than they need be.
    """

    rows: ndarray
    kinds: ndarray
    starts: ndarray
    sigmas: ndarray
    values: ndarray  # (entries,), like all that follow
    outputs: ndarray
    order: ndarray  # Scratch.
    owners: ndarray  # Scratch.


def room_for_moves(table: Constraints, count: int) -> Moves:
    """For a working set of so many multipliers."""
    n_columns, n_own = table.outputs.shape[1:]
    n_levels = n_columns.bit_length() if table.is_max else 1
    n_entries = count * (n_own * n_levels + table.shared_outputs.shape[1])
    by_move, by_entry = np.empty((3, count + 1), np.uint32), np.empty((3, n_entries), np.uint32)
    return Moves._make((*by_move, np.empty(count), np.empty(n_entries), *by_entry))


class Scratch(NamedTuple):
    matrix: ndarray
    factor: ndarray
    right: ndarray
    panels: ndarray  # A tile, and a batch of rows.
    rare: ndarray  # (rare features,), zeros
    ends: ndarray  # (kinds or outputs,)


def scratch_for(table: Constraints, rows: Rows, largest_factor: int) -> Scratch:
    side = largest_factor + 2 * TILE
    return Scratch(
        matrix=np.empty(side * max(side, TILE + ROTATION)),
        factor=np.empty(side * side // 2),
        right=np.empty(side),
        panels=np.empty(TILE * TILE + BATCH * rows.dense.shape[1]),
        rare=np.zeros(rows.n_rare),
        ends=np.empty(table.margins.size * (1 + 3 * table.is_max) + rows.n_outputs, np.int64),
    )


@compiled(inner=True)
def is_free(alpha: float, upper: float) -> bool:
    return (alpha > 0) & (alpha < upper)


@compiled(inner=True, inline=False)
def find_moves(
    table: Constraints, working: Working, alpha: ndarray, sigma: float, moves: Moves, n_kinds: int
) -> int:
    """Returns how many there are."""
    free, n_free, count, entry, k, is_full = moves.order, 0, np.int64(0), 0, -1, False
    for v in range(alpha.size):  # With no branch, which could not be foreseen.
        free[n_free] = v
        n_free += is_free(alpha[v], working.upper[v])
    moves.starts[0] = 0
    for v in free[:n_free]:
        if table.is_max and working.members[v] != k:
            k, total = working.members[v], 0.0
            for other in range(working.starts[k], working.starts[k + 1]):
                total += alpha[other]
            is_full = not is_below(total, working.upper[v])
            if is_full:
                before, count = (
                    count,
                    _append_trades(table, working, k, alpha, moves, count, n_kinds),
                )
                moves.sigmas[before:count] = sigma
        if not is_full:
            y, j, entry = (
                working.labels[working.members[v]],
                working.columns[v],
                moves.starts[count],
            )
            for p in range(table.shared_outputs.shape[1]):
                moves.outputs[entry] = table.shared_outputs[y, p]
                moves.values[entry], entry = table.shared_values[y, p], entry + 1
            moves.starts[count + 1] = _append_own(table, y, j, 1.0, moves, entry)
            moves.kinds[count], moves.sigmas[count] = (
                y * table.margins.shape[1] + j,
                sigma_of(working, v, sigma),
            )
            moves.rows[count], count = working.rows[working.members[v]], count + 1
    return int(count)


@compiled(inner=True)
def _append_trades(
    table: Constraints,
    working: Working,
    k: int,
    alpha: ndarray,
    moves: Moves,
    count: int,
    n_kinds: int,
) -> int:
    """The moves that keep a full row's sum. Haar's basis of them has few entries."""
    y, first, last = working.labels[k], working.starts[k], working.starts[k + 1]
    n_used, size, entry = 0, 1, np.int64(moves.starts[count])
    for v in range(first, last):
        n_used += alpha[v] > 0
    while size < n_used:
        for left in range(0, n_used - size, 2 * size):
            other, rank, mix = min(size, n_used - left - size), -left, 0
            norm = np.sqrt(size * other / (size + other))
            for v in range(first, last):
                if alpha[v] > 0 and 0 <= rank < size + other:
                    share = norm / size if rank < size else -norm / other
                    entry = _append_own(table, y, working.columns[v], share, moves, entry)
                    mix = (mix * 211 + moves.outputs[entry - 1] + 1) & 0xFFFFFFFF
                rank += alpha[v] > 0
            moves.rows[count], moves.kinds[count] = working.rows[k], mix % n_kinds
            moves.starts[count + 1], count = entry, count + 1
        size *= 2
    return count


@compiled(inner=True)
def _append_own(table: Constraints, y: int, j: int, share: float, moves: Moves, entry: int) -> int:
    for p in range(table.outputs.shape[2]):
        moves.outputs[entry + p] = table.outputs[y, j, p]
        moves.values[entry + p] = share * table.values[y, j, p]
    return entry + table.outputs.shape[2]


@compiled(inner=True)
def read_move(rows: Rows, moves: Moves, m: int, weights: ndarray) -> float:
    total = 0.0
    for e in range(moves.starts[m], moves.starts[m + 1]):
        total += moves.values[e] * score(rows, moves.rows[m], weights, moves.outputs[e])
    return total


@compiled(inner=True)
def add_move(rows: Rows, moves: Moves, m: int, weights: ndarray, amount: float) -> None:
    for e in range(moves.starts[m], moves.starts[m + 1]):
        add_row(rows, moves.rows[m], weights, moves.outputs[e], amount * moves.values[e])


@compiled
def add_product(
    rows: Rows, moves: Moves, first: int, last: int, vector: ndarray, total: ndarray
) -> None:
    """total += Σ σ a aᵀ vector, over these moves"""
    for m in range(first, last):
        add_move(rows, moves, m, total, moves.sigmas[m] * read_move(rows, moves, m, vector))


@compiled(inner=True, inline=False)
def group(keys: ndarray, n_keys: int, order: ndarray, ends: ndarray) -> None:
    """A counting sort. The places of each key's entries are in `order`, up to its `ends`."""
    total = 0
    for key in range(n_keys):
        ends[key] = 0
    for key in keys:
        ends[key] += 1
    for key in range(n_keys):
        ends[key], total = total, total + ends[key]
    for place in range(keys.size):
        order[ends[keys[place]]] = place
        ends[keys[place]] += 1
