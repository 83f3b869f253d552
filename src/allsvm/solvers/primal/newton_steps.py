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
from allsvm.solvers.primal.direction import find_direction
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.moves import Moves, Scratch
from allsvm.solvers.primal.proximal import follow
from allsvm.solvers.primal.working import Working, add_changes, read_all

# Why steps stop. After the last two they can go on where they were.
SOLVED, UPDATED, WENT_FAR, NEEDS_DIRECTION, PAUSED = range(5)

# α is updated once Newton's decrement is under this share of ‖α(w) − α‖² / σ. With more, updates
# go astray, and with less, steps are spent on a minimum that is about to move.
_ROUGHNESS = 0.35
# More slows the intercept, and less costs Woodbury's identity its digits.
_DAMPING = 1e-5
# A line search ends where the slope is this share of the first.
_FLAT = 0.02
# So many steps with no update are rounding errors that chase each other, which a lower σ calms.
_MOST_STEPS = 150

PROGRESS = np.dtype(
    [
        ("sigma", float),
        ("damping", float),  # See moves.py.
        ("most_sigma", float),  # What σ amounts to at most, under a squared loss.
        ("aim", float),
        ("most_residual", float),  # At an update, times `longest`.
        ("most_imbalance", float),  # In the constant's part of the residual.
        ("bearable_imbalance", float),  # With more, even very short steps are no mere rounding.
        ("longest", float),  # The largest ‖x‖.
        ("trusted", float),  # How far gradients may move before the working set is in doubt.
        ("read_price", float),
        ("iterations", float),  # What conjugate gradients are likely to take.
        ("work", float),  # On this working set.
        ("enough_work", float),  # After that much, an update ends the round.
        ("change", float),  # It bounds the violation of α(w).
        ("squares", float),  # ‖α(w) − α‖²
        ("residual", float),  # Its length.
        ("n_solved", int),  # See by_features.py.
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
    direction, fall, decrement, moved = vectors.direction, vectors.fall, 0.0, 0.0
    has_stepped, needs_trial, is_balanced = False, not now.work, False
    if not now.work:
        _begin(table, rows, working, vectors)
        _set_sigma(rows, now, now.sigma)
    while True:
        if not now.has_direction:
            if needs_trial:
                _try(table, working, vectors, now, 0.0)
            before, needs_trial = now.residual, False
            imbalance = _take_trial(table, rows, working, vectors, now)
            is_balanced = imbalance <= now.most_imbalance
            is_futile = moved < 1e-3 * now.aim and now.residual > before / 2
            is_futile &= imbalance <= now.bearable_imbalance
            is_exact = is_futile or (is_balanced and now.residual * now.longest < now.aim / 20)
            is_rough = decrement * now.sigma < _ROUGHNESS * now.squares and now.change > now.aim
            is_close = now.residual * now.longest < now.most_residual
            is_update = has_stepped and (is_exact or (is_rough and is_close))
            if is_update:
                _copy(vectors.following, working.alpha)
                _copy(vectors.of_following, vectors.of_alpha)
                # Beside a class of tiny weight, all multipliers may be far under σ × aim.
                is_settled = is_futile or 100 * now.squares <= _inner(working.alpha, working.alpha)
                if now.change <= now.aim and (is_settled or now.sigma > 100 * now.most_sigma):
                    now.steps = 0
                    return SOLVED
            if is_update or now.steps > _MOST_STEPS:
                _set_sigma(rows, now, now.sigma * (_growth_after(now.steps) if is_update else 0.25))
                has_stepped, needs_trial = False, True
                if now.work > now.enough_work:
                    return UPDATED
                continue
            if _largest(vectors.fallen) > now.trusted:
                return WENT_FAR
            if now.work > most_work:
                return PAUSED
            _copy(vectors.residual, direction)
            following, is_in_factor = vectors.following, vectors.is_in_factor
            if not find_direction(
                table, rows, working, following, is_in_factor, moves, scratch, now, direction
            ):
                now.has_direction = True
                return NEEDS_DIRECTION
        now.has_direction, has_stepped, now.steps = False, True, now.steps + 1
        now.work += (working.rows.size + fall.size) * (now.read_price + 100) + 1
        read_all(table, rows, working, direction, fall)
        decrement, largest_fall = _inner(vectors.residual, direction), _largest(fall)
        if not is_balanced and now.trusted < FAR and _is_unseen(rows, direction, largest_fall):
            return WENT_FAR  # No multiplier here would stop the intercept.
        length = _line_search(table, rows, working, vectors, now, decrement, largest_fall)
        _subtract(vectors.weights, -length, direction)
        _subtract(vectors.gradient, length, fall)
        _subtract(vectors.fallen, length, fall)
        moved = max(length, 1.0) * largest_fall if length else 0.0


@compiled(inner=True)
def _is_unseen(rows: Rows, direction: ndarray, largest_fall: float) -> bool:
    """Whether it moves an intercept, and hardly any gradient of the working set."""
    width, largest = rows.dense.shape[1], 0.0
    for at in range(rows.constant, rows.n_outputs * width, width):
        largest = max(largest, abs(direction[at]))
    return largest_fall < 1e-6 * largest * rows.dense[0, rows.constant]


@compiled(inner=True)
def _set_sigma(rows: Rows, now: Any, sigma: float) -> None:
    """The damping stays above the rounding of what the moves add to the intercept's curvature."""
    curvature = min(sigma, now.most_sigma) * rows.dense[0, rows.constant] ** 2
    now.sigma, now.damping = sigma, max(_DAMPING, 1e-9 * curvature)
    now.steps, now.has_factor = 0, False


@compiled(inner=True)
def _try(
    table: Constraints, working: Working, vectors: Vectors, now: Any, length: float
) -> tuple[float, float]:
    gradient, fall, following = vectors.gradient, vectors.fall, vectors.following
    return follow(
        table.is_max, working, gradient, now.sigma, fall, length, following, vectors.trial
    )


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
def _take_trial(
    table: Constraints, rows: Rows, working: Working, vectors: Vectors, now: Any
) -> float:
    """Make it α(w), and measure what is left to do. Returns the imbalance."""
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
    return imbalance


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
        gain, rate = _try(table, working, vectors, now, length)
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
