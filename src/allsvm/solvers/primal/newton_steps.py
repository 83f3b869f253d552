"""Newton's method on w, within the method of multipliers.

Given a model, the multipliers α(w) of proximal.py follow it. The augmented Lagrangian is then
convex and piecewise quadratic in w, with the gradient w − Σ β(w) x. Newton steps with an exact line
search bring that near zero. Then α ← α(w), and σ rises, until α(w) no longer differs from α.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import TILE
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.hessian import (
    Moves,
    Scratch,
    factorise_by_features,
    find_moves,
    is_free,
    solve_by_features,
    solve_by_moves,
    update_by_features,
)
from allsvm.solvers.primal.proximal import follow
from allsvm.solvers.primal.working import Working, add_changes, read_all

# Why steps stop. After the last two they can go on where they were.
SOLVED, UPDATED, WENT_FAR, NEEDS_DIRECTION, PAUSED = range(5)

# α is updated once Newton's decrement is under this share of ‖α(w) − α‖² / σ. With more, updates
# go astray, and with less, steps are spent on a minimum that is about to move.
_ROUGHNESS = 0.35
# A line search ends where the slope is this share of the first.
_FLAT = 0.02
# Where one step did not suffice, more follow, and updates of a factor spare them much of its price.
_SHARE_IF_UPDATED = 0.4
# So many steps with no update are rounding errors that chase each other.
_MOST_STEPS = 300
# Beyond this σ‖x‖², Woodbury's identity cancels most digits.
_MOST_FOR_WOODBURY = 1e9

PROGRESS = np.dtype(
    [
        ("sigma", float),
        ("damping", float),  # See hessian.py.
        ("aim", float),
        ("most_imbalance", float),  # In the constant's part of the residual.
        ("longest", float),  # The largest ‖x‖.
        ("trusted", float),  # How far gradients may move before the working set is in doubt.
        ("read_price", float),
        ("iterations", float),  # What conjugate gradients are likely to take.
        ("work", float),  # On this working set.
        ("enough_work", float),  # After that much, an update ends the round.
        ("change", float),  # It bounds the violation of α(w).
        ("squares", float),  # ‖α(w) − α‖²
        ("residual", float),  # Its length.
        ("n_solved", int),  # See `factorise_by_features`.
        ("largest_factor", int),
        ("n_moves", int),
        ("steps", int),  # Since the last update.
        ("has_direction", bool),
        ("has_factor", bool),  # By features, at this σ and on this working set.
    ],
    align=True,
)


class Vectors(NamedTuple):
    weights: ndarray
    of_alpha: ndarray  # Σ β x
    of_following: ndarray  # Σ β(w) x
    residual: ndarray  # Minus the gradient.
    direction: ndarray
    gradient: ndarray  # (multipliers,), like all that follow
    following: ndarray  # α(w)
    trial: ndarray
    fall: ndarray  # How far the gradients drop along the direction,
    fallen: ndarray  # and how far they have on this working set.
    is_in_factor: ndarray


@compiled
def take_steps(
    table: Constraints,
    rows: Rows,
    working: Working,
    moves: Moves,
    scratch: Scratch,
    vectors: Vectors,
    now: Any,
    most_work: float,
) -> int:
    """`now` is a record of `PROGRESS`. Returns why it has stopped."""
    direction, gradient, fall = vectors.direction, vectors.gradient, vectors.fall
    decrement = moved = 0.0
    has_stepped, needs_trial = False, not now.work
    if not now.work:
        _begin(table, rows, working, vectors)
    while True:
        if not now.has_direction:
            if needs_trial:
                follow(
                    table.is_max,
                    working,
                    gradient,
                    now.sigma,
                    fall,
                    0.0,
                    vectors.following,
                    vectors.trial,
                )
            before, needs_trial = now.residual, False
            is_balanced = _take_trial(table, rows, working, vectors, now)
            if has_stepped:
                is_futile = (
                    moved < 1e-3 * now.aim and now.residual > before / 2 or now.steps > _MOST_STEPS
                )
                is_exact = is_futile or is_balanced and now.residual * now.longest < now.aim / 20
                is_rough = decrement * now.sigma < _ROUGHNESS * now.squares
                if is_exact or (is_rough and now.change > now.aim):
                    _copy(vectors.following, working.alpha)
                    _copy(vectors.of_following, vectors.of_alpha)
                    # Beside a class of tiny weight, all multipliers may be far under σ × aim.
                    is_settled = 100 * now.squares <= _inner(working.alpha, working.alpha)
                    if now.change <= now.aim and (is_settled or is_futile):
                        return SOLVED
                    now.sigma *= _growth_after(now.steps)
                    now.steps, now.has_factor, has_stepped, needs_trial = 0, False, False, True
                    if now.work > now.enough_work:
                        return UPDATED
                    continue
            if _largest(vectors.fallen) > now.trusted:
                return WENT_FAR
            if now.work > most_work:
                return PAUSED
            _copy(vectors.residual, direction)
            if not _solve(table, rows, working, moves, scratch, vectors, now):
                now.has_direction = True
                return NEEDS_DIRECTION
        now.has_direction, has_stepped, now.steps = False, True, now.steps + 1
        now.work += (working.rows.size + fall.size) * (now.read_price + 100) + 1
        read_all(table, rows, working, direction, fall)
        decrement, largest_fall = _inner(vectors.residual, direction), _largest(fall)
        length = _line_search(table, rows, working, vectors, now, decrement, largest_fall)
        _subtract(vectors.weights, -length, direction)
        _subtract(gradient, length, fall)
        _subtract(vectors.fallen, length, fall)
        moved = max(length, 1.0) * largest_fall if length else 0.0


@compiled(inner=True)
def _growth_after(steps: int) -> float:
    """σ's. Faster growth needs fewer updates, but then each has many short steps."""
    return 1.05 + 25 / (steps * steps + 8)


@compiled(inner=True)
def _begin(table: Constraints, rows: Rows, working: Working, vectors: Vectors) -> None:
    read_all(table, rows, working, vectors.weights, vectors.fall)
    _copy(working.margins, vectors.gradient)
    _subtract(vectors.gradient, 1.0, vectors.fall)
    _copy(working.alpha, vectors.following)
    _copy(vectors.of_alpha, vectors.of_following)
    vectors.fallen[:] = 0


@compiled(inner=True)
def _solve(
    table: Constraints,
    rows: Rows,
    working: Working,
    moves: Moves,
    scratch: Scratch,
    vectors: Vectors,
    now: Any,
) -> bool:
    """Find the direction, unless conjugate gradients would do that for less."""
    sigma, damping, direction = now.sigma, now.damping, vectors.direction
    now.n_moves = count = find_moves(table, working, vectors.following, moves, scratch.ends.size)
    by_features, by_moves, by_iterating = prices(
        rows, count, np.int64(moves.starts[count]), table.margins.size, now
    )
    changed = moves.order[
        : _changes_since_factor(working, vectors, moves.order) if now.has_factor else 0
    ]
    size = now.n_solved * (rows.constant + 1)
    by_updating = (changed.size + TILE) * size * (size + 600) if now.has_factor else FAR
    if by_updating < min(by_features, by_moves, by_iterating):
        now.work += by_updating
        if update_by_features(
            table, rows, working, changed, vectors.is_in_factor, sigma, now.n_solved, scratch
        ):
            solve_by_features(rows, now.n_solved, scratch, direction)
            return True
    now.work += min(by_features, by_moves, by_iterating)
    by_features *= _SHARE_IF_UPDATED if now.steps and not table.is_max else 1.0
    now.has_factor = False
    if by_iterating < min(by_features, by_moves):
        return False
    if by_moves <= by_features:
        solve_by_moves(table, rows, moves, count, sigma, damping, scratch, direction)
        return True
    factorise_by_features(table, rows, moves, count, sigma, damping, now.n_solved, scratch)
    solve_by_features(rows, now.n_solved, scratch, direction)
    for v in range(working.upper.size):
        vectors.is_in_factor[v] = is_free(vectors.following[v], working.upper[v])
    now.has_factor = not table.is_max
    return True


@compiled(inner=True)
def _changes_since_factor(working: Working, vectors: Vectors, room: ndarray) -> int:
    """List the multipliers that have become free, then those that no longer are, and count them."""
    count, is_in = 0, vectors.is_in_factor
    for v in range(is_in.size):
        if is_free(vectors.following[v], working.upper[v]) != is_in[v]:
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
    blocks, products = (
        (entries / max(count, 1)) ** 2 / 2,
        entries * (entries / rows.n_outputs / 2 + 2),
    )
    by_features = size**2 * (size / 6 + 30) + width**2 * (count + 12 * blocks * min(count, n_kinds))
    if rows.n_rare or size > now.largest_factor:
        by_features = FAR
    elif now.sigma * now.longest**2 > _MOST_FOR_WOODBURY:
        return by_features, FAR, FAR
    by_moves = count**2 * (count / 6 + 30) + products * now.read_price
    n_weights = rows.n_outputs * (width + rows.n_rare)
    by_iterating = now.iterations * (2 * entries * now.read_price + 200 * n_weights + 2e6)
    return by_features, by_moves if count <= now.largest_factor else FAR, by_iterating


@compiled(inner=True)
def _take_trial(
    table: Constraints, rows: Rows, working: Working, vectors: Vectors, now: Any
) -> bool:
    """Make it α(w), and measure what is left to do. Returns whether Σβ is about zero."""
    add_changes(table, rows, working, vectors.following, vectors.trial, vectors.of_following)
    residual, width, imbalance = vectors.residual, rows.dense.shape[1], 0.0
    _copy(vectors.of_following, residual)
    _subtract(residual, 1.0, vectors.weights)
    for at in range(rows.constant, rows.n_outputs * width, width):
        residual[at] = vectors.of_following[at]
    make_canonical(table, rows, residual)
    for at in range(rows.constant, rows.n_outputs * width, width):
        imbalance = max(imbalance, abs(residual[at]))
    changes = vectors.fall
    _copy(vectors.following, changes)
    _subtract(changes, 1.0, working.alpha)
    now.residual, now.squares = np.sqrt(_inner(residual, residual)), _inner(changes, changes)
    # Under "max" a violation is a difference of two gradients.
    now.change = (1 + table.is_max) * _largest(changes) / now.sigma
    return imbalance <= now.most_imbalance


@compiled(inner=True)
def _line_search(
    table: Constraints,
    rows: Rows,
    working: Working,
    vectors: Vectors,
    now: Any,
    decrement: float,
    largest_fall: float,
) -> float:
    """About the root of the slope, which is piecewise linear and rises. It sets the trial."""
    direction, width = vectors.direction, rows.dense.shape[1]
    curvature = _inner(direction, direction)
    for at in range(rows.constant, rows.n_outputs * width, width):
        curvature -= direction[at] * direction[at]
    longest = min(1.5 * now.trusted / max(largest_fall, 1e-300), 1e9) if decrement > 0 else 0.0
    low, high, length, curvature = 0.0, 2 * longest, min(1.0, longest), max(curvature, 0.0)
    for turns_left in range(60, -1, -1):
        gain, rate = follow(
            table.is_max,
            working,
            vectors.gradient,
            now.sigma,
            vectors.fall,
            length,
            vectors.following,
            vectors.trial,
        )
        slope = length * curvature + gain - decrement
        if (
            abs(slope) <= _FLAT * decrement
            or (slope <= 0 and length == longest)
            or not (turns_left and longest)
        ):
            break
        low, high = (length, high) if slope < 0 else (low, length)
        length -= slope / (curvature + rate + 1e-300)
        if not low < length < high:
            length = (
                min((low + high) / 2, 10 * low) if low else high * decrement / (decrement + slope)
            )
        length = min(length, longest)
    return length


@compiled(inner=True)
def _copy(source: ndarray, target: ndarray) -> None:
    for k in range(source.size):
        target[k] = source[k]


@compiled(inner=True)
def _subtract(target: ndarray, factor: float, source: ndarray) -> None:
    for k in range(source.size):
        target[k] -= factor * source[k]


@compiled(reorder=True, inner=True)
def _inner(a: ndarray, b: ndarray) -> float:
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@compiled(inner=True)
def _largest(values: ndarray) -> float:
    """In size. Their bits are in the same order, and integers are compared a vector at a time."""
    most = np.int64(0)
    for k in range(values.size):
        most = max(most, np.float64(abs(values[k])).view(np.int64))
    return np.int64(most).view(np.float64)
