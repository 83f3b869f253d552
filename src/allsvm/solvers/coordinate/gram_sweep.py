"""The compiled sweep of steps over a block's Gram matrix."""

import numpy as np
from numpy import ndarray, uint64

from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES, add, add_product, load, spread, store, width
from allsvm.solvers.coordinate.steps import (
    CAP,
    FAR,
    GRADIENT,
    OLD,
    OVERSTEP,
    step_row,
    take_step,
    violation_of,
)

# Σβ counts as a violation of this many times ρ·Σβ.
DRIFT = 2.0
# A sweep steps the rows whose violation is at least this share of the largest.
_WORTH_A_STEP = 0.44
# As shares of that: rows that may reach it by their turn, and multipliers that join in a step.
_WORTH_A_LOOK, _WORTH_A_MOVE = 0.5, 0.32
_STRAGGLERS_WITHIN = 5.0
# Taken off a gradient that points through a bound. Float32 holds it.
_WALL = 1e30
_PRICE_OF_A_LOOK = 30


@compiled(inner=True)
def _list_above(urges: ndarray, least: float, order: ndarray) -> int:
    """List the multipliers that violate by more than `least`, and count them."""
    count, bar = 0, urges.dtype.type(least)
    for v in range(urges.size):
        order[uint64(count)] = v
        count += urges[v] > bar
    return count


@compiled(inner=True)
def _count_above(urges: ndarray, least: float) -> int:
    count, bar = 0, urges.dtype.type(least)
    for v in range(urges.size):
        count += urges[v] > bar
    return count


@compiled(inner=True)
def _shuffle(order: ndarray, count: int, seed: int) -> int:
    """Steps in a fixed order can be hundreds of times slower. Returns the next seed."""
    for k in range(count - 1, 0, -1):
        seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
        here, other = uint64(k), uint64((seed * (k + 1)) >> 32)
        order[here], order[other] = order[other], order[here]
    return seed


@compiled(inner=True)
def _excess(metric: ndarray, imbalance: ndarray) -> float:
    """The largest entry of Σβ."""
    common, excess = 0.0, 0.0
    if metric[-1] < 0:  # Codes that sum to zero ignore what all outputs share.
        for t in range(imbalance.size - 1):
            common += imbalance[t] / (imbalance.size - 1)
        imbalance[-1] = common
    for t in range(imbalance.size):
        imbalance[t] -= common
        excess = max(excess, abs(imbalance[t]))
    return excess


@compiled
def add_offsets(
    source: ndarray, tilts: ndarray, slopes: ndarray, levels: ndarray, target: ndarray
) -> None:
    for t in range(levels.size):
        for i in range(tilts.size):
            target[t, i] = source[t, i] + (slopes[t] * tilts[i] + levels[t])


@compiled
def list_readings(shared: tuple, live: tuple, stride: int, listed: tuple) -> None:
    """Multiplier v's gradient is margins[v] − Σ_q factors[q, v] · heights[places[q, v]]."""
    shared_outputs, shared_values = shared
    labels, _, starts, ends, _, outputs, values, all_margins, caps, alpha, _ = live
    owners, places, factors, margins, walls = listed
    n_own = outputs.shape[1]
    for i in range(labels.size):
        for v in range(starts[i], ends[i]):
            owners[v], margins[v] = i, all_margins[v]
            walls[0, v], walls[1, v] = _WALL * (alpha[v] >= caps[v]), _WALL * (alpha[v] <= 0)
            for p in range(n_own):
                places[p, v], factors[p, v] = outputs[v, p] * stride + i, values[v, p]
            for p in range(shared_outputs.shape[1]):
                places[n_own + p, v] = shared_outputs[labels[i], p] * stride + i
                factors[n_own + p, v] = shared_values[labels[i], p]


@compiled(inner=True)
def _measure(heights: ndarray, listed: tuple, live: tuple, is_max: bool, urges: ndarray) -> float:
    """Set each multiplier's violation, or under "max" each row's first. Returns the largest."""
    _, places, factors, margins, walls = listed
    read = margins
    for q in range(len(places)):
        for v in range(urges.size):
            urges[v] = read[v] - factors[q, v] * heights[places[q, v]]
        read = urges
    _, bounds, starts, ends, _, _, _, _, _, alpha, _ = live
    for i in range(bounds.size if is_max else 0):
        rise, fall, room = -FAR, FAR, bounds[i]
        for v in range(starts[i], ends[i]):
            rise, fall = max(rise, urges[v]), min(fall, urges[v] + walls[1, v])
            room -= alpha[v]
        for v in range(starts[i], ends[i]):
            urges[v] = violation_of(rise, fall, True, room, bounds[i]) if v == starts[i] else -_WALL
    for v in range(0 if is_max else urges.size):
        urges[v] = max(urges[v] - walls[0, v], -urges[v] - walls[1, v])
    worst = urges.dtype.type(0)
    for v in range(urges.size):
        worst = max(worst, urges[v])
    return worst


@compiled(inner=True)
def _add_line(
    line: ndarray,
    next_line: ndarray,
    tilts: ndarray,
    scalars: ndarray,
    heights: ndarray,
    first: int,
    second: int,
) -> None:
    """heights[first:], heights[second:] += scalars[1], scalars[2] × (line + tilts + scalars[0])"""
    lanes, whole = width(line), line.size - line.size % width(line)
    shift, a, b = spread(scalars, 0), spread(scalars, 1), spread(scalars, 2)
    for k in range(0, whole, lanes):
        prefetch(next_line, k)
        if BYTES > 64:  # Then a load spans two cache lines.
            prefetch(next_line, k + lanes // 2)
        value = add(add(load(line, k), shift), load(tilts, k))
        store(heights, first + k, add_product(load(heights, first + k), a, value))
        if second >= 0:
            store(heights, second + k, add_product(load(heights, second + k), b, value))
    for k in range(uint64(whole), uint64(line.size)):
        one = line[k] + scalars[0] + tilts[k]
        heights[uint64(first) + k] += scalars[1] * one
        if second >= 0:
            heights[uint64(second) + k] += scalars[2] * one


@compiled(inner=True)
def _gradient(v: int, heights: ndarray, listed: tuple) -> float:
    _, places, factors, margins, _ = listed
    g = margins[v]
    for q in range(len(places)):
        g -= factors[q, v] * heights[places[q, v]]
    return g


@compiled(inner=True)
def _next_due(
    order: ndarray,
    turn: int,
    count: int,
    heights: ndarray,
    listed: tuple,
    is_max: bool,
    threshold: float,
) -> int:
    """The first turn from here on whose multiplier violates. Most no longer do by their turn.

    Under "max" one multiplier cannot tell, so every turn is due.
    """
    walls = listed[4]
    while turn < count and not is_max:
        v = order[uint64(turn)]
        g = _gradient(v, heights, listed)
        if max(g - walls[0, v], -g - walls[1, v]) > threshold:
            break
        turn += 1
    return turn


@compiled(inner=True)
def _look(
    i: int, heights: ndarray, listed: tuple, live: tuple, is_max: bool, least: float, out: tuple
) -> tuple:
    """List row i's multipliers that violate by over `least` in `out`, which is (members, work).

    Returns the row's violation, their number and the room under its bound.
    """
    walls, (members, work) = listed[4], out
    _, bounds, starts, ends, _, _, _, _, caps, alpha, _ = live
    n, rise, fall, room = np.int64(0), -FAR, FAR, bounds[i]
    for v in range(starts[i], ends[i]):
        g = _gradient(v, heights, listed)
        up, down = g - walls[0, v], g + walls[1, v]
        rise, fall, room = max(rise, up), min(fall, down), room - alpha[v]
        members[n], work[GRADIENT, n], work[OLD, n], work[CAP, n] = v, g, alpha[v], caps[v]
        # Each multiplier that moves costs a pass over the block.
        n += is_max | (max(up, -down) > least)
    return violation_of(rise, fall, is_max, room, bounds[i]), n, room


@compiled
def sweep_on_gram(
    constraints: tuple,
    live: tuple,
    kernel: tuple,
    balance: tuple,
    listed: tuple,
    scratch: tuple,
    target: float,
    stragglers: float,
    budget: float,
) -> tuple[float, float]:
    """See `ascend_on_gram`. Heights are scores under the centred kernel, with the intercept."""
    shared_outputs, shared_values = constraints[:2]
    norms, diagonal, coupling, metric, is_max = constraints[6:]
    labels, bounds, _, _, _, outputs, values, _, caps, alpha, _ = live
    gram, pull, centre, overshoot = kernel
    intercept, imbalance, rho, travel = balance
    owners, walls = listed[0], listed[4]
    heights, tilts, steepest, urges, scalars, has_stepped = scratch[:6]
    order, members, touched, moves, work = scratch[6:]
    n_rows, stride, chosen = labels.size, heights.size // intercept.size, (members, work)
    codes = (shared_outputs, shared_values, outputs, values, metric)
    seed, stepped, least_travel = int(budget) & 0xFFFF, 0, min(travel, 1.0) / 100
    excess = _excess(metric, imbalance)
    while True:
        worst: float = np.float64(_measure(heights, listed, live, is_max, urges))
        budget -= 200 + _PRICE_OF_A_LOOK * alpha.size
        if stragglers and worst <= _STRAGGLERS_WITHIN * target:
            few = _count_above(urges, target) <= stragglers * stepped
            worst = min(worst, target) if few else worst
        # While Σβ ≠ 0, the centred kernel's scores are not quite the true ones.
        left = max(worst + steepest * excess, DRIFT * rho * excess) if travel > 0 else worst
        if left <= target or budget <= 0:
            return left, budget

        threshold = max(_WORTH_A_STEP * worst, target * (0.6 if worst > target else 0.05))
        count = _list_above(urges, _WORTH_A_LOOK * threshold, order)
        seed = _shuffle(order, count, seed)
        turn, least = np.int64(0), _WORTH_A_MOVE * threshold
        while turn < count:
            i, turn = owners[order[turn]], turn + 1
            urge, n, room = _look(i, heights, listed, live, is_max, least, chosen)
            if urge <= threshold:
                turn = _next_due(order, turn, count, heights, listed, is_max, threshold)
                continue

            y, own = labels[i], ((gram[i, i] - 2 * pull[i] + centre) / overshoot + rho) / OVERSTEP
            room = max(room, 0.0) if is_max else FAR
            step_row(work, n, own, norms[y], diagonal[y], coupling[y], room, bounds[i])
            n_moves = take_step(work, n, members, y, codes, alpha, touched, moves)
            for v in members[:n]:
                walls[0, v], walls[1, v] = _WALL * (alpha[v] >= caps[v]), _WALL * (alpha[v] <= 0)
            scalars[0] = rho * overshoot - pull[i]
            for k in range(n_moves):
                imbalance[touched[k]] += moves[k]
                intercept[touched[k]] += scalars[0] / overshoot * moves[k]
            # The line of the next row that still looks due is fetched meanwhile.
            turn = _next_due(order, turn, count, heights, listed, is_max, threshold)
            following = owners[order[min(turn, count - 1)]]
            for k in range(0, n_moves, 2):
                other = min(k + 1, n_moves - 1)
                scalars[1], scalars[2] = moves[k] / overshoot, moves[other] / overshoot
                second = touched[other] * stride if other > k else -1
                _add_line(
                    gram[i], gram[following], tilts, scalars, heights, touched[k] * stride, second
                )
            budget -= n_moves * (n_rows + 100.0) + 2000
            stepped, has_stepped[i] = stepped + (has_stepped[i] == 0), 1

        excess = _excess(metric, imbalance)
        if travel > 0 and (worst <= target or rho * excess > worst / 4):
            travel -= max(rho * excess, least_travel)
            for output in range(intercept.size):
                intercept[output] += rho * imbalance[output]
                line, shift = heights[output * stride :], gram.dtype.type(rho * imbalance[output])
                for row in range(n_rows):
                    line[row] += shift
