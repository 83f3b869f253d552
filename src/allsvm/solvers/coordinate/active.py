"""Shrinking within a block: steps look only at multipliers that violate, or nearly do."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import softness, upper_bound
from allsvm.runtime.compiled import compiled

# A row brings in about so many idle multipliers, and twice as many as it has in use. Among
# hundreds of classes all its rivals violate at first, and few will matter.
_FEWEST_NEW = 32


class BlockArrays(NamedTuple):
    """A block as compiled code reads it. All from `alpha` on change in place."""

    labels: ndarray  # (rows,)
    row_costs: ndarray  # (rows,)
    gram: ndarray  # (rows, rows)
    alpha: ndarray  # (rows, constraints)
    scores: ndarray  # (working outputs, rows)
    intercept: ndarray  # (working outputs,)
    imbalance: ndarray  # (working outputs,), Σβ over the whole problem
    to_centre: ndarray  # (rows,), k(row, c) for the last centre c; zero with no intercept
    violations: ndarray  # (rows,), as they were last measured


class ActiveMultipliers(NamedTuple):
    """Row i has the multipliers `starts[i]:starts[i + 1]`, each with a copy of its code.

    A code's terms are its own and then its class's shared ones. Multiplier v's gradient is
    first_gradient[v] − Σ_q factors[q, v] × how far the cell cells[q, v] has moved.
    """

    starts: ndarray  # (rows + 1,)
    rows: ndarray  # (multipliers,)
    columns: ndarray
    alpha: ndarray
    upper: ndarray  # Infinite under "max", where only the row has a bound.
    softness: ndarray  # Empty, unless the loss is squared.
    own_values: ndarray  # What a step takes its row's own kernel value to be.
    weights: ndarray  # That of its row's violations.
    first_gradient: ndarray
    outputs: ndarray  # (terms, multipliers)
    factors: ndarray
    cells: ndarray


@compiled(allocates=True)
def choose_active(
    table: Constraints,
    block: BlockArrays,
    gradient: ndarray,
    violations: ndarray,
    weights: ndarray,
    reach: float,
) -> tuple[ActiveMultipliers, bool]:
    """Those whose violation, times their row's weight, is above −`reach`, and whether that
    is all that violate.

    `gradient` and `violations` are (rows, constraints). It sets neither `cells` nor `own_values`.
    """
    (n_rows, n_columns), n_own = gradient.shape, table.outputs.shape[2]
    bars, starts = np.empty(n_rows), np.empty(n_rows + 1, np.uint32)
    count, is_complete = 0, True
    for i in range(n_rows):
        bars[i], starts[i] = -reach / weights[i], count
        if block.violations[i] > bars[i]:
            bars[i], n = _raised_bar(violations[i], block.alpha[i], bars[i], block.violations[i], i)
            count, is_complete = count + n, is_complete & (bars[i] <= 0)
    starts[n_rows] = count
    # One more, for what is written before it is known to be wanted.
    rows, columns = np.empty(count + 1, np.uint32), np.empty(count + 1, np.uint32)
    terms = n_own + table.shared_outputs.shape[1], count
    active = ActiveMultipliers(
        starts,
        rows[:count],
        columns[:count],
        np.empty(count),
        np.empty(count),
        np.empty(count * table.is_squared),
        np.empty(count),
        np.empty(count, block.gram.dtype),
        np.empty(count, block.gram.dtype),
        np.empty(terms, np.uint32),
        np.empty(terms, block.gram.dtype),
        np.empty(terms, np.uint32),
    )
    for i in range(n_rows):
        v, bar = np.uint64(starts[i]), -reach / weights[i]
        for j in range(n_columns if v < starts[i + 1] else 0):
            rows[v], columns[v] = i, j
            v += np.uint64(violations[i, j] > (bar if block.alpha[i, j] else bars[i]))
    _copy_codes(table, block, gradient, weights, active)
    return active, is_complete


@compiled
def _raised_bar(
    violations: ndarray, alpha: ndarray, least: float, worst: float, seed: int
) -> tuple[float, int]:
    """What one row's idle multipliers must pass, and how many of all are then active.

    Where they are too many, it shifts their violations a little, so that none are equal.
    """
    n_used, n_idle = 0, 0
    for j in range(alpha.size):
        n_used += (violations[j] > least) & (alpha[j] != 0)
        n_idle += (violations[j] > least) & (alpha[j] == 0)
    most = _FEWEST_NEW + 2 * n_used
    if n_idle <= 2 * most:
        return least, n_used + n_idle
    spread = (worst - least) / 2**16 / 100
    for j in range(alpha.size):
        violations[j] += spread * ((j * 40503 + seed * 25173) & 0xFFFF) * (alpha[j] == 0)
    low, high = least, worst + (worst - least) / 50
    for turn in range(24):
        middle, count = (low + high) / 2 if turn else low, 0
        for j in range(alpha.size):
            count += (violations[j] > middle) & (alpha[j] == 0)
        if count >= most // 2:
            low, n_idle = middle, count
        else:
            high = middle
        if n_idle <= most:
            break
    return low, n_used + n_idle


@compiled
def _copy_codes(
    table: Constraints,
    block: BlockArrays,
    gradient: ndarray,
    weights: ndarray,
    active: ActiveMultipliers,
) -> None:
    n_own = table.outputs.shape[2]
    for v in range(active.rows.size):
        i, j = active.rows[v], active.columns[v]
        y, active.weights[v] = np.uint64(block.labels[i]), weights[i]
        active.alpha[v], active.first_gradient[v] = block.alpha[i, j], gradient[i, j]
        cost = block.row_costs[i] * table.costs[y, j]
        active.upper[v] = np.inf if table.is_max else upper_bound(cost, table.is_squared)
        if table.is_squared:
            active.softness[v] = softness(cost)
        for p in range(n_own):
            active.outputs[p, v] = table.outputs[y, j, p]
            active.factors[p, v] = table.values[y, j, p]
        for p in range(table.shared_outputs.shape[1]):
            active.outputs[n_own + p, v] = table.shared_outputs[y, p]
            active.factors[n_own + p, v] = table.shared_values[y, p]


@compiled
def shuffle(order: ndarray, seed: int) -> int:
    """In place. Returns the next seed."""
    for k in range(order.size - 1, 0, -1):
        seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
        here, other = np.uint64(k), np.uint64((seed * (k + 1)) >> 32)
        order[here], order[other] = order[other], order[here]
    return seed
