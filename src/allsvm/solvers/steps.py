"""Coordinate ascent on the dual, one row at a time, compiled.

A row's step maximises, over the changes δ of its multipliers that stay within their bounds,

    g·δ − ½ k (diagonal · ‖δ‖² + coupling · (Σδ)²)

where g is the gradient and k the row's own kernel value. For most machines that is exact.
"""

import numpy as np
from numpy import ndarray, uint32, uint64

from allsvm.compiled import compiled, prefetch
from allsvm.lanes import BYTES, add, add_product, load, spread, store, width, zeros

FAR = 1e300
# Σβ counts as a violation of this many times ρ·Σβ.
DRIFT = 2.0
# A "max" row whose multipliers sum to this share of its bound is at the bound.
FULL = 1 - 1e-9
# A sweep steps the rows whose violation is at least this share of the largest.
_WORTH_A_STEP = 0.44
# As shares of that: rows that may reach it by their turn, and multipliers that join in a step.
_WORTH_A_LOOK, _WORTH_A_MOVE = 0.8, 0.32
_STRAGGLERS_WITHIN = 5.0
# Taken off a gradient that points through a bound. Float32 holds it.
_WALL = 1e30
_PRICE_OF_A_LOOK = 30
# Steps slightly longer than the exact one converge faster.
OVERSTEP = 1.15
# Rows of `work`, the scratch space for one row's multipliers.
GRADIENT, OLD, CAP, NEW = range(4)


@compiled(inner=True)
def _moved(work: ndarray, n: int, level: float, inverse: float) -> tuple[float, int]:
    """Step against gradients lowered by `level`. Returns Σδ and how many land between bounds."""
    total, free = 0.0, 0
    for k in range(n):
        wanted = work[OLD, k] + (work[GRADIENT, k] - level) * inverse
        new = min(max(wanted, 0.0), work[CAP, k])
        work[NEW, k] = new
        total += new - work[OLD, k]
        free += new == wanted
    return total, free


@compiled(inner=True)
def solve_row(work: ndarray, n: int, diagonal: float, coupling: float, room: float) -> None:
    """Set `work[NEW, :n]` to the best multipliers whose sum grows by at most `room`.

    All gradients are lowered by one level, coupling × Σδ. That is the root of a piecewise linear,
    rising function, which Newton's method finds in a few steps.
    """
    inverse, level, low, high = 1 / diagonal, 0.0, -FAR, FAR
    total = 0.0
    for _ in range(100):
        total, free = _moved(work, n, level, inverse)
        excess = level - coupling * total
        if abs(excess) <= 1e-9 * abs(level):
            break
        if excess > 0:
            high = level
        else:
            low = level
        better = level - excess / max(1 + coupling * inverse * free, 1e-9)
        if abs(better - level) <= 1e-14 * abs(level):
            break
        level = better if low < better < high else (low + high) / 2
    # With no caps of their own, Σδ is convex in the level, so Newton's method cannot overshoot.
    for _ in range(n + 1):
        if total <= room:
            break
        total, free = _moved(work, n, level, inverse)
        if free == 0:
            break
        level += (total - room) / (free * inverse)
        total, still_free = _moved(work, n, level, inverse)
        if still_free == free:
            break


@compiled(inner=True)
def step_row(
    work: ndarray,
    n: int,
    kernel: float,
    norm: float,
    diagonal: float,
    coupling: float,
    room: float,
    bound: float,
) -> None:
    """Set `work[NEW, :n]`. `norm` bounds any one code's, and `kernel` is the row's own value."""
    # A floor keeps the step finite for an all-zero row, and for a kernel that is not convex.
    kernel = max(kernel, 1e-6 / bound)
    movable, last = 0, 0
    for k in range(n):
        work[NEW, k] = work[OLD, k]
        g, old = work[GRADIENT, k], work[OLD, k]
        if (old > 0 and (g < 0 or room < FAR)) or (g > 0 and old < work[CAP, k]):
            movable, last = movable + 1, k
    if movable == 1 and (n == 1 or room == FAR):
        wanted = work[OLD, last] + min(work[GRADIENT, last] / (kernel * norm + 1e-300), room)
        work[NEW, last] = min(max(wanted, 0.0), work[CAP, last])
    else:
        solve_row(work, n, kernel * diagonal + 1e-300, kernel * coupling, room)


@compiled(inner=True)
def _take_step(
    work: ndarray,
    n: int,
    members: ndarray,
    y: int,
    codes: tuple,
    alpha: ndarray,
    touched: ndarray,
    moves: ndarray,
) -> int:
    """Store a row's new multipliers. Lists the outputs whose weights move, and counts them."""
    shared_outputs, shared_values, outputs, values, metric = codes
    total, count = 0.0, 0
    for k in range(n):
        v = members[k]
        delta, alpha[v] = work[NEW, k] - work[OLD, k], work[NEW, k]
        total += delta
        for p in range(outputs.shape[1] if delta else 0):
            touched[count], moves[count] = outputs[v, p], delta * values[v, p]
            count += 1
    for p in range(shared_outputs.shape[1] if total else 0):
        t = shared_outputs[y, p]
        touched[count], moves[count] = t, total * shared_values[y, p] * metric[t]
        count += 1
    return count


@compiled(inner=True)
def _violation(rise: float, fall: float, is_max: bool, room: float, bound: float) -> float:
    """From the best gradient that can rise and the worst that can fall."""
    if not is_max or rise == -FAR:
        return max(rise, -fall)
    return max(rise, 0.0) - (min(fall, 0.0) if room > (1 - FULL) * bound else fall)


@compiled(inner=True)
def _rows_above(urges: ndarray, least: float, owners: ndarray, order: ndarray) -> int:
    """List the rows with a multiplier that violates by more than `least`, and count them."""
    listed, count, last = 0, 0, -1
    for v in range(urges.size):
        order[uint64(listed)] = v
        listed += urges[v] > least
    for k in range(listed):
        order[uint64(count)] = row = owners[order[k]]
        count, last = count + (row != last), row
    return count


@compiled(inner=True)
def _shuffle(order: ndarray, count: int, seed: int) -> int:
    """Steps in a fixed order can be hundreds of times slower. Returns the next seed."""
    for k in range(count - 1, 0, -1):
        seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
        other = (seed * (k + 1)) >> 32
        order[k], order[other] = order[other], order[k]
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
    """Set each multiplier's violation, or under "max" its row's. Returns the largest."""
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
            urges[v] = _violation(rise, fall, True, room, bounds[i])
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
def _look(
    i: int, heights: ndarray, listed: tuple, live: tuple, is_max: bool, least: float, out: tuple
) -> tuple:
    """List row i's multipliers that violate by over `least` in `out`, which is (members, work).

    Returns the row's violation, their number and the room under its bound.
    """
    (_, places, factors, margins, walls), (members, work) = listed, out
    _, bounds, starts, ends, _, _, _, _, caps, alpha, _ = live
    n, rise, fall, room = np.int64(0), -FAR, FAR, bounds[i]
    for v in range(starts[i], ends[i]):
        g = margins[v]
        for q in range(len(places)):
            g -= factors[q, v] * heights[places[q, v]]
        up, down = g - walls[0, v], g + walls[1, v]
        rise, fall, room = max(rise, up), min(fall, down), room - alpha[v]
        members[n], work[GRADIENT, n], work[OLD, n], work[CAP, n] = v, g, alpha[v], caps[v]
        # Each multiplier that moves costs a pass over the block.
        n += is_max | (max(up, -down) > least)
    return _violation(rise, fall, is_max, room, bounds[i]), n, room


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
            few = _rows_above(urges, target, owners, order) <= stragglers * stepped
            worst = min(worst, target) if few else worst
        # While Σβ ≠ 0, the centred kernel's scores are not quite the true ones.
        left = max(worst + 2 * steepest * excess, DRIFT * rho * excess) if travel > 0 else worst
        if left <= target or budget <= 0:
            return left, budget

        threshold = max(_WORTH_A_STEP * worst, target * (0.6 if worst > target else 0.05))
        count = _rows_above(urges, _WORTH_A_LOOK * threshold, owners, order)
        seed = _shuffle(order, count, seed)
        turn, least = 0, _WORTH_A_MOVE * threshold
        while turn < count:
            i, turn = order[turn], turn + 1
            urge, n, room = _look(i, heights, listed, live, is_max, least, chosen)
            if urge <= threshold:
                continue

            y, own = labels[i], ((gram[i, i] - 2 * pull[i] + centre) / overshoot + rho) / OVERSTEP
            room = max(room, 0.0) if is_max else FAR
            step_row(work, n, own, norms[y], diagonal[y], coupling[y], room, bounds[i])
            n_moves = _take_step(work, n, members, y, codes, alpha, touched, moves)
            for v in members[:n]:
                walls[0, v], walls[1, v] = _WALL * (alpha[v] >= caps[v]), _WALL * (alpha[v] <= 0)
            scalars[0] = rho * overshoot - pull[i]
            for k in range(n_moves):
                imbalance[touched[k]] += moves[k]
                intercept[touched[k]] += scalars[0] / overshoot * moves[k]
            following = i  # Whose line to fetch meanwhile: the next row that still looks due.
            while turn < count:
                following = order[turn]
                if _look(following, heights, listed, live, is_max, least, chosen)[0] > threshold:
                    break
                turn += 1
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


@compiled(reorder=True, inner=True)
def _dot(a: ndarray, i: int, b: ndarray, t: int) -> float:
    total = a.dtype.type(0)
    for k in range(a.shape[1]):
        total += a[i, k] * b[t, k]
    return total


@compiled(inner=True)
def _fetch_ahead(order: ndarray, turn: int, live: tuple, features: tuple, by_row: tuple) -> None:
    """Rows come in random order, and the weights of rare features fit in no cache.

    Each stage fetches what holds the addresses for the next, a few turns before that one.
    """
    labels, bounds, starts, ends, columns, outputs, values, margins, caps, alpha, violations = live
    (_, entries, rare_columns, rare_values, _, rare_moves), (rows, own_kernel) = features, by_row
    last, n_outputs = order.size - 1, rare_moves.shape[1]
    i = order[min(turn + 6, last)]
    prefetch(rows, i), prefetch(starts, i), prefetch(ends, i), prefetch(labels, i)
    prefetch(bounds, i), prefetch(own_kernel, i), prefetch(violations, i)
    prefetch(entries, rows[order[min(turn + 4, last)]])
    i = order[min(turn + 3, last)]
    v, first = starts[i], entries[rows[i]]
    prefetch(rare_columns, first), prefetch(rare_values, first)
    prefetch(alpha, v), prefetch(margins, v), prefetch(caps, v), prefetch(columns, v)
    prefetch(outputs, v * outputs.shape[1]), prefetch(values, v * outputs.shape[1])
    row = rows[order[min(turn + 1, last)]]
    for entry in range(entries[row], entries[row + 1]):
        for t in range(0, min(n_outputs + 15, 128), 16):
            prefetch(rare_moves, rare_columns[entry] * n_outputs + t)


@compiled(allocates=True)
def sweep_on_features(
    constraints: tuple,
    live: tuple,
    features: tuple,
    rows: ndarray,
    own_kernel: ndarray,
    order: ndarray,
    moved: ndarray,
    imbalance: ndarray,
    rho: float,
    threshold: float,
    reach: float,
) -> None:
    """One step for each row of `order` that violates by more than `threshold`, on w itself.

    `live` holds each gradient at the start in place of its margin. `features` gathers the change of
    w since then, and `moved` that of the intercept. A multiplier at a bound by more than `reach` is
    dropped.
    """
    shared_outputs, shared_values = constraints[:2]
    norms, diagonal, coupling, metric, is_max = constraints[6:]
    labels, bounds, starts, ends, columns, outputs, values, margins, caps, alpha, violations = live
    n_shared, n_own, most = shared_outputs.shape[1], outputs.shape[1], constraints[4].shape[1]
    work, touched = np.empty((4, most)), np.empty(n_shared + most * n_own, uint32)
    dense, entries, rare_columns, rare_values, dense_moves, rare_moves = features
    sums, moves, members = np.empty(touched.size), np.empty(touched.size), np.empty(most, uint32)
    codes = (shared_outputs, shared_values, outputs, values, metric)
    lanes = width(rare_moves)
    of_rare, summed_in = np.empty(moved.size + lanes, dense.dtype), np.full(moved.size, -1)
    for turn in range(order.size):
        _fetch_ahead(order, turn, live, features, (rows, own_kernel))
        i, row = order[turn], rows[order[turn]]
        y, first, n = labels[i], starts[i], np.int64(ends[i] - starts[i])
        for p in range(n_shared):
            touched[p] = shared_outputs[y, p]
        for p in range(n_own):
            for k in range(n):
                touched[n_shared + p * n + k] = outputs[first + k, p]
        for k in range(n_shared + n * n_own if n else 0):
            t = touched[k]
            first_lane = t - t % lanes
            if summed_in[first_lane] != turn:  # A run of outputs costs as little as one.
                summed_in[first_lane], total = turn, zeros(rare_moves)
                for entry in range(entries[row], entries[row + 1]):
                    weights = load(rare_moves, rare_columns[entry] * moved.size + first_lane)
                    total = add_product(total, spread(rare_values, entry), weights)
                store(of_rare, first_lane, total)
            sums[k] = (
                of_rare[t] + _dot(dense, row, dense_moves, t) if dense.shape[1] else of_rare[t]
            )
        common, rise, fall, room = 0.0, -FAR, FAR, bounds[i]
        for p in range(n_shared):
            common += shared_values[y, p] * (sums[p] + moved[touched[p]])
        for k in range(n):
            members[k] = v = first + k
            g = margins[v] - common
            for p in range(n_own):
                g -= values[v, p] * (sums[n_shared + p * n + k] + moved[outputs[v, p]])
            work[GRADIENT, k], work[OLD, k], work[CAP, k] = g, alpha[v], caps[v]
            rise = max(rise, g - FAR * (alpha[v] >= caps[v]))
            fall = min(fall, g + FAR * (alpha[v] <= 0))
            room -= alpha[v]
        violations[i] = _violation(rise, fall, is_max, room, bounds[i])

        if violations[i] > threshold:
            room, own = max(room, 0.0) if is_max else FAR, (own_kernel[i] + rho) / OVERSTEP
            step_row(work, n, own, norms[y], diagonal[y], coupling[y], room, bounds[i])
            for k in range(_take_step(work, n, members, y, codes, alpha, touched, moves)):
                t, amount = touched[k], dense.dtype.type(moves[k])
                imbalance[t] += moves[k]
                moved[t] += rho * moves[k]
                for feature in range(dense.shape[1]):
                    dense_moves[t, feature] += amount * dense[row, feature]
                for entry in range(entries[row], entries[row + 1]):
                    rare_moves[rare_columns[entry], t] += amount * rare_values[entry]

        for k in range(n - 1, -1, -1):
            v, g = first + k, work[GRADIENT, k]
            if (alpha[v] <= 0 and g < -reach) or (alpha[v] >= caps[v] and g > reach):
                ends[i] -= 1
                last = ends[i]
                columns[v], columns[last] = columns[last], columns[v]
                alpha[v], alpha[last] = alpha[last], alpha[v]
                margins[v], caps[v] = margins[last], caps[last]
                for p in range(n_own):
                    outputs[v, p], values[v, p] = outputs[last, p], values[last, p]
