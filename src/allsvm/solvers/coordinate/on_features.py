"""Coordinate ascent for the linear kernel, on w itself and with no Gram matrix."""

import time
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.kernels.features import Features
from allsvm.problem.constraints import Constraints
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES, add_product, load, spread, store, width, zeros
from allsvm.runtime.threads import tasks
from allsvm.solvers.coordinate.active import ActiveMultipliers
from allsvm.solvers.coordinate.row_step import RowScratch, enter, members_violation, step_row
from allsvm.solvers.intercept.penalty import Penalty

# Sweeps over all of a block's rows. After more, a new block would have served better.
_FULL_SWEEPS = 4
# After each, the rows that still violate get sweeps of their own, worth this many full ones.
_EXTRA_SWEEPS = 2


class _Rows(NamedTuple):
    """Row i of the block is row `places[i]` of the dense features and of the rare ones' CSR."""

    places: ndarray
    own_values: ndarray  # (block's rows,), ‖x‖²
    dense: ndarray
    rare_starts: ndarray
    rare_columns: ndarray
    rare_values: ndarray


class _Moved(NamedTuple):
    """How far the model has moved since the multipliers had the gradients `first_gradient`."""

    first_gradient: ndarray  # (multipliers,)
    dense: ndarray  # (working outputs, dense features)
    rare: ndarray  # (rare features and some padding, working outputs)
    intercept: ndarray


def ascend_on_features(
    active: ActiveMultipliers,
    gradient: ndarray,
    features: Features,
    places: ndarray,
    penalty: Penalty,
    target: float,
    deadline: float,
) -> ndarray:
    """Improve the multipliers of these rows of `features`, towards a violation of `target`.

    `gradient` is (rows, constraints). Keeps Σβ current, and returns the intercept's move.
    """
    program, rows, dtype = penalty.problem.program, _rows_of(features, places), features.dense.dtype
    n_rare = 0 if features.rare is None else features.rare.shape[1]
    moved = _Moved(
        gradient[active.rows, active.columns],
        np.zeros((program.n_working, rows.dense.shape[1]), dtype),
        # A vector register that is loaded with the last feature's weights reaches past their end.
        np.zeros((n_rare + BYTES, program.n_working), dtype),
        np.zeros(program.n_working),
    )
    fixed = program.constraints, active, rows, moved, RowScratch.of(program.constraints)
    random, due = np.random.default_rng(len(active.alpha)), target / 10
    for _ in range(_FULL_SWEEPS):
        busy = np.flatnonzero(np.diff(active.starts))
        n_all, visits = len(busy), 0.0
        while len(busy) and visits <= _EXTRA_SWEEPS * n_all:
            order = random.permutation(busy)
            for span in tasks(len(order), program.n_constraints):
                _sweep(*fixed, order[span], penalty.imbalance, penalty.rho, due)
                if time.monotonic() > deadline:
                    return moved.intercept
            if not visits and active.violations.max() <= target:
                return moved.intercept
            moved.intercept[:] += penalty.rho * program.canonical(penalty.imbalance)
            # A sweep of a few rows still costs a trip through Python.
            busy, visits = busy[active.violations[busy] > due], visits + max(len(busy), n_all / 150)
    return moved.intercept


def _rows_of(features: Features, places: ndarray) -> _Rows:
    dense, rare = features.dense, features.rare
    if rare is None:
        csr = np.zeros(len(dense) + 1, np.int32), np.empty(0, np.int32), np.empty(0, dense.dtype)
    else:
        csr = rare.indptr, rare.indices, rare.data
    # Unsigned indices spare Numba's check for negative ones.
    starts, columns = (indices.view(f"u{indices.itemsize}") for indices in csr[:2])
    own_values = 2 * features.norms[places].astype(np.float64)
    return _Rows(places, own_values, dense, starts, columns, csr[2])


@compiled(allocates=True)
def _sweep(
    table: Constraints,
    active: ActiveMultipliers,
    rows: _Rows,
    moved: _Moved,
    row: RowScratch,
    order: ndarray,
    imbalance: ndarray,
    rho: float,
    due: float,
) -> None:
    """One step for each row of `order` that violates by more than `due`."""
    n_working = moved.intercept.size
    of_rare, summed_in = np.empty(n_working + BYTES, rows.dense.dtype), np.full(n_working, -1)
    for turn in range(order.size):
        _fetch_ahead(active, rows, moved, order, turn)
        i = order[turn]
        y, place, first = active.labels[i], rows.places[i], active.starts[i]
        n, shared = np.int64(active.starts[i + 1] - first), 0.0
        for p in range(table.shared_outputs.shape[1]):
            move = _output_move(rows, moved, place, table.shared_outputs[y, p], of_rare, summed_in)
            shared += table.shared_values[y, p] * move
        for k in range(n):
            gradient = moved.first_gradient[first + k] - shared
            for p in range(active.outputs.shape[1]):
                t = active.outputs[first + k, p]
                move = _output_move(rows, moved, place, t, of_rare, summed_in)
                gradient -= active.values[first + k, p] * move
            enter(row, k, active, first + k, gradient)
        active.violations[i] = members_violation(row, n, table.is_max, active.row_costs[i])
        if active.violations[i] > due:
            for k in range(step_row(table, active, i, rows.own_values[i] + rho, row, n)):
                imbalance[row.outputs[k]] += row.amounts[k]
                moved.intercept[row.outputs[k]] += rho * row.amounts[k]
                _add_row(rows, moved, place, row.outputs[k], rows.dense.dtype.type(row.amounts[k]))


@compiled(inner=True)
def _output_move(
    rows: _Rows, moved: _Moved, place: int, t: int, of_rare: ndarray, summed_in: ndarray
) -> float:
    """How far output t has moved at one row.

    The rare features give a vector of outputs for the price of one. Those wait in `of_rare`, and
    `summed_in` says for which row. A sweep meets no row twice.
    """
    first_lane = t - t % width(moved.rare)
    if summed_in[first_lane] != place:
        summed_in[first_lane], total = place, zeros(moved.rare)
        for entry in range(rows.rare_starts[place], rows.rare_starts[place + 1]):
            weights = load(moved.rare, rows.rare_columns[entry] * moved.intercept.size + first_lane)
            total = add_product(total, spread(rows.rare_values, entry), weights)
        store(of_rare, first_lane, total)
    return of_rare[t] + _dot(rows.dense, place, moved.dense, t) + moved.intercept[t]


@compiled(reorder=True, inner=True)
def _dot(a: ndarray, i: int, b: ndarray, t: int) -> float:
    total = a.dtype.type(0)
    for k in range(a.shape[1]):
        total += a[i, k] * b[t, k]
    return total


@compiled(inner=True)
def _add_row(rows: _Rows, moved: _Moved, place: int, t: int, amount: float) -> None:
    """w_t += amount × the row's features"""
    for feature in range(rows.dense.shape[1]):
        moved.dense[t, feature] += amount * rows.dense[place, feature]
    for entry in range(rows.rare_starts[place], rows.rare_starts[place + 1]):
        moved.rare[rows.rare_columns[entry], t] += amount * rows.rare_values[entry]


@compiled(inner=True)
def _fetch_ahead(
    active: ActiveMultipliers, rows: _Rows, moved: _Moved, order: ndarray, turn: int
) -> None:
    """Rows come in random order, and the weights of rare features fit in no cache.

    Each stage fetches what holds the addresses for the next, a few turns before that one.
    """
    last, n_working = order.size - 1, moved.intercept.size
    i = order[min(turn + 6, last)]
    prefetch(rows.places, i), prefetch(rows.own_values, i), prefetch(active.starts, i)
    prefetch(active.labels, i), prefetch(active.row_costs, i), prefetch(active.violations, i)
    prefetch(rows.rare_starts, rows.places[order[min(turn + 4, last)]])
    i = order[min(turn + 3, last)]
    v, entry, n_own = active.starts[i], rows.rare_starts[rows.places[i]], active.outputs.shape[1]
    prefetch(rows.rare_columns, entry), prefetch(rows.rare_values, entry)
    prefetch(active.alpha, v), prefetch(active.upper, v), prefetch(moved.first_gradient, v)
    prefetch(active.outputs, v * n_own), prefetch(active.values, v * n_own)
    place = rows.places[order[min(turn + 1, last)]]
    for entry in range(rows.rare_starts[place], rows.rare_starts[place + 1]):
        for t in range(0, min(n_working + 15, 128), 16):
            prefetch(moved.rare, rows.rare_columns[entry] * n_working + t)
