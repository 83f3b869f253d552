"""The compiled sweep of steps on w itself, for the linear kernel."""

import numpy as np
from numpy import ndarray, uint32

from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import add_product, load, spread, store, width, zeros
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
        violations[i] = violation_of(rise, fall, is_max, room, bounds[i])

        if violations[i] > threshold:
            room, own = max(room, 0.0) if is_max else FAR, (own_kernel[i] + rho) / OVERSTEP
            step_row(work, n, own, norms[y], diagonal[y], coupling[y], room, bounds[i])
            for k in range(take_step(work, n, members, y, codes, alpha, touched, moves)):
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
