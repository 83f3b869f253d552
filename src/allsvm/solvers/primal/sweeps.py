"""Coordinate ascent on the dual, a row at a time, which keeps w = Σ β x as it goes.

The constant feature makes a step pay ½ρ‖Σβ‖², where ρ is its square. After each sweep the intercept
moves by ρ·Σβ: the method of multipliers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR, max_violation, sum_violation
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.solvers.primal.features import (
    add_own,
    add_shared,
    centre_outputs,
    read_own,
    read_shared,
)
from allsvm.solvers.primal.proximal import follow, step_under_max
from allsvm.solvers.primal.working import Working, add_changes

# The intercept's next move, ρ·Σβ, counts as a violation this many times as large.
VIOLATION_PER_PULL = 2.0
# A row is stepped if it violates by this share of the goal. After a full sweep, those that did get
# sweeps of their own, worth this many full ones.
_DUE, _EXTRA_SWEEPS = 0.2, 3
# Steps slightly longer than the exact one converge faster. Much longer ones zigzag.
_OVER_RELAXATION = 1.3
# More weights than this leave the core's own cache, and are worth fetching ahead.
_WEIGHTS_IN_CACHE = 2**17

SWEEPING = np.dtype(
    [
        ("goal", float),
        ("trusted", float),  # How far the intercept may go before the working set is in doubt.
        ("worst", float),  # The largest violation of this sweep.
        ("work", float),
        ("read_price", float),
        ("extra", float),  # The rows of the sweeps since the last full one.
        ("turn", int),
        ("length", int),
        ("sweeps_left", int),  # Full ones.
        ("streak", int),  # Leaps since the last that went wrong.
        ("random", np.uint64),
        ("is_full", bool),
        ("has_begun", bool),
    ],
    align=True,
)


class Sweep(NamedTuple):
    """The last three are empty where there is no momentum."""

    order: ndarray  # (members,)
    violations: ndarray  # (members,), as each was last seen
    centre: ndarray  # (working outputs,), the constant's weight but for what Σβ adds to it
    first_centre: ndarray  # (working outputs,), as the round began
    imbalance: ndarray  # (working outputs,), scratch
    gradient: ndarray  # (constraints,), scratch
    new: ndarray  # (constraints,), scratch
    velocity: ndarray  # (multipliers,), their move from one leap to the next
    before_leap: ndarray
    after_leap: ndarray


@compiled
def ascend(
    table: Constraints,
    rows: Rows,
    working: Working,
    sweep: Sweep,
    weights: ndarray,
    now: Any,
    most_work: float,
) -> bool:
    """`now` is a record of `SWEEPING`. If this returns False, it can go on where it was."""
    order = sweep.order
    while now.work < most_work:
        if now.turn == now.length:
            went_far = _move_intercept(table, rows, sweep, weights, now) > now.trusted
            is_done, count = went_far or (now.is_full and now.worst <= now.goal), 0
            for turn in range(0 if is_done else now.length):
                order[count] = order[turn]
                count += sweep.violations[order[turn]] > _DUE * now.goal
            now.extra += count + order.size / 200
            now.is_full = count == 0 or now.extra > _EXTRA_SWEEPS * order.size
            if now.is_full:
                if sweep.velocity.size and now.has_begun:
                    _land(working, sweep, now)
                if is_done or not now.sweeps_left:
                    return True
                if sweep.velocity.size:
                    _leap(table, rows, working, sweep, weights, now)
                count, now.extra, now.sweeps_left, now.has_begun = (
                    order.size,
                    0.0,
                    now.sweeps_left - 1,
                    True,
                )
                for k in range(count):
                    order[k] = k
            now.random = _shuffle(order[:count], now.random)
            now.turn, now.length, now.worst = 0, count, 0.0
        last = min(now.length, now.turn + 256)
        now.work += now.read_price * _step_rows(table, rows, working, sweep, weights, now, last)
        now.turn = last
    return False


@compiled(inner=True)
def _move_intercept(
    table: Constraints, rows: Rows, sweep: Sweep, weights: ndarray, now: Any
) -> float:
    """By less after a sweep of few rows, which cannot answer for all.

    Returns how far it is from where the round began.
    """
    width, imbalance = rows.dense.shape[1], sweep.imbalance
    constant, pull, travelled = np.float64(rows.dense[0, rows.constant]), 1e-300, 0.0
    for t in range(rows.n_outputs):
        imbalance[t] = weights[t * width + rows.constant] - sweep.centre[t]
    if table.metric[-1] < 0:
        centre_outputs(imbalance)
    for t in range(rows.n_outputs):
        pull = max(pull, constant * abs(imbalance[t]))
    share = min(np.sqrt(now.length / max(sweep.order.size, 1)), now.trusted / pull)
    for t in range(rows.n_outputs):
        sweep.centre[t] += share * imbalance[t]
        weights[t * width + rows.constant] += share * imbalance[t]
        travelled = max(travelled, constant * abs(sweep.centre[t] - sweep.first_centre[t]))
    now.worst = max(now.worst, VIOLATION_PER_PULL * pull)
    return travelled


@compiled(inner=True)
def _leap(
    table: Constraints, rows: Rows, working: Working, sweep: Sweep, weights: ndarray, now: Any
) -> None:
    """Nesterov's momentum: go on as the last sweeps went, nearly as far again.

    The intercept has none, as it would swing.
    """
    share, alpha, velocity = now.streak / (now.streak + 3), working.alpha, sweep.velocity
    for v in range(alpha.size):
        sweep.before_leap[v] = alpha[v]
    if table.is_max:
        follow(table.is_max, working, velocity, share, velocity, 0.0, alpha, sweep.after_leap)
    for v in range(0 if table.is_max else alpha.size):
        sweep.after_leap[v] = min(max(alpha[v] + share * velocity[v], 0.0), working.upper[v])
    add_changes(table, rows, working, alpha, sweep.after_leap, weights)
    now.work += now.read_price * alpha.size


@compiled(inner=True)
def _land(working: Working, sweep: Sweep, now: Any) -> None:
    """Momentum starts afresh if the sweeps since the leap have gone against it."""
    along = 0.0
    for v in range(working.alpha.size):
        sweep.velocity[v] = working.alpha[v] - sweep.before_leap[v]
        along += sweep.velocity[v] * (working.alpha[v] - sweep.after_leap[v])
    now.streak = now.streak + 1 if along > 0 else 0


@compiled(inner=True)
def _shuffle(order: ndarray, random: np.uint64) -> np.uint64:
    """With Knuth's linear congruential generator, whose state it returns."""
    for turn in range(order.size):
        random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((random >> np.uint64(32)) * np.uint64(turn + 1)) >> np.uint64(32)
        order[turn], order[other] = order[other], order[turn]
    return random


@compiled(inner=True, inline=False)
def _step_rows(
    table: Constraints,
    rows: Rows,
    working: Working,
    sweep: Sweep,
    weights: ndarray,
    now: Any,
    last_turn: int,
) -> int:
    """Returns how many scores it has read or added to."""
    count, due, alpha, largest = 0, _DUE * now.goal, working.alpha, now.worst
    for turn in range(now.turn, last_turn):
        _fetch_ahead(rows, working, sweep, weights, turn, now.length - 1)
        k = sweep.order[turn]
        i, y = working.rows[k], working.labels[k]
        first, last = np.int64(working.starts[k]), np.int64(working.starts[k + 1])
        shared, worst, softest = read_shared(table, y, rows, i, weights), -FAR, 0.0
        if last == first + 1 and not table.is_max:  # The usual case, with less to do.
            j, amount, bound = working.columns[first], alpha[first], working.upper[first]
            softest = working.softness[first] if working.softness.size else 0.0
            slope = (
                working.margins[first]
                - shared
                - read_own(table, y, j, rows, i, weights)
                - softest * amount
            )
            sweep.violations[k] = worst = sum_violation(slope, amount, bound)
            largest, count = max(largest, worst), count + 2
            if worst > due:
                own = max(rows.norms[i] / _OVER_RELAXATION, 1e-6 / bound) * table.norms[y]
                alpha[first] = min(max(amount + slope * (1 / (own + softest + 1e-300)), 0.0), bound)
                add_own(table, y, j, rows, i, weights, alpha[first] - amount)
                add_shared(table, y, rows, i, weights, alpha[first] - amount)
            continue
        old, upper = alpha[first:last], working.upper[first:last]
        gradient, new, n_movable = sweep.gradient[: old.size], sweep.new[: old.size], 0
        for n in range(old.size):
            own = read_own(table, y, working.columns[first + n], rows, i, weights)
            gradient[n] = working.margins[first + n] - shared - own
            if working.softness.size:
                gradient[n] -= working.softness[first + n] * old[n]
                softest = max(softest, working.softness[first + n])
            violation = sum_violation(gradient[n], old[n], upper[n])
            worst, n_movable = max(worst, violation), n_movable + (violation > 0)
        if table.is_max:
            worst = max_violation(gradient, old, upper[0], new)
        sweep.violations[k], largest, count = worst, max(largest, worst), count + 2 + new.size
        if worst <= due:
            continue
        # A floor keeps the step finite for a row of zeros.
        own = max(rows.norms[i] / _OVER_RELAXATION, 1e-6 / upper[0])
        sigma, coupling = 1 / (own * table.diagonal[y] + softest), own * table.coupling[y]
        if table.is_max:
            step_under_max(old, gradient, new, upper[0], sigma, coupling)
        else:
            if n_movable == 1:  # Then the bound on several codes' products is not needed.
                sigma, coupling = 1 / (own * table.norms[y] + softest + 1e-300), 0.0
            _step_under_sum(old, gradient, new, upper, sigma, coupling)
        total = 0.0
        for n in range(new.size):
            step = new[n] - old[n]
            if step != 0:
                add_own(table, y, working.columns[first + n], rows, i, weights, step)
                old[n], total, count = new[n], total + step, count + 1
        if total:
            add_shared(table, y, rows, i, weights, total)
    now.worst = largest
    return count


@compiled(inner=True)
def _step_under_sum(
    old: ndarray, gradient: ndarray, new: ndarray, upper: ndarray, sigma: float, coupling: float
) -> None:
    """As `step_under_max`. The level is the root of a piecewise linear, rising function."""
    level, low, high = 0.0, -FAR, FAR
    for _ in range(100):
        total, n_free = 0.0, 0
        for n in range(old.size):
            wanted = old[n] + (gradient[n] - level) * sigma
            new[n] = min(max(wanted, 0.0), upper[n])
            total, n_free = total + (new[n] - old[n]), n_free + (new[n] == wanted)
        excess = level - coupling * total
        if abs(excess) <= 1e-6 * abs(level):
            break
        low, high = (low, level) if excess > 0 else (level, high)
        level -= excess / max(1 + coupling * sigma * n_free, 1e-9)
        level = level if low < level < high else (low + high) / 2


@compiled(inner=True)
def _fetch_ahead(
    rows: Rows, working: Working, sweep: Sweep, weights: ndarray, turn: int, last: int
) -> None:
    """Rows come in random order. Each stage fetches what holds the addresses for the next."""
    k, width = sweep.order[min(turn + 8, last)], rows.dense.shape[1]
    prefetch(working.rows, k), prefetch(working.labels, k), prefetch(working.starts, k)
    prefetch(sweep.violations, k)
    k = sweep.order[min(turn + 4, last)]
    i, v = working.rows[k], working.starts[k]
    prefetch(working.alpha, v), prefetch(working.upper, v), prefetch(working.margins, v)
    prefetch(working.columns, v), prefetch(rows.norms, i)
    if rows.values.size:
        prefetch(rows.starts, i)
        entry = rows.starts[working.rows[sweep.order[min(turn + 2, last)]]]
        prefetch(rows.columns, entry), prefetch(rows.values, entry)
        prefetch(rows.values, entry + 8)
        if weights.size > _WEIGHTS_IN_CACHE and rows.n_outputs > 1:
            i, stride = working.rows[sweep.order[min(turn + 1, last)]], rows.n_outputs
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                first = stride * (width + rows.columns[entry])
                for at in range(first, first + min(stride + 7, 64), 8):
                    prefetch(weights, at)
    i = working.rows[sweep.order[min(turn + 2, last)]]
    for at in range(i * width, i * width + min(width, 128), 8):
        prefetch(rows.dense, at)
