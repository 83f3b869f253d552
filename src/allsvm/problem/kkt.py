"""Compiled passes over many rows' constraints."""

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled

FAR = 1e30


@compiled
def weights_of(constraints: tuple, labels: ndarray, alpha: ndarray, out: ndarray) -> None:
    """out[i] += metric × Σ_j alpha[i, j] × code_j, the weights of row i's kernel column."""
    shared_outputs, shared_values, outputs, values = constraints[:4]
    metric = constraints[9]
    for i in range(labels.size):
        y, total = labels[i], 0.0
        for j in range(alpha.shape[1]):
            amount = alpha[i, j]
            if amount != 0:
                total += amount
                for p in range(outputs.shape[2]):
                    out[i, outputs[y, j, p]] += amount * values[y, j, p]
        for p in range(shared_outputs.shape[1]):
            t = shared_outputs[y, p]
            out[i, t] += total * shared_values[y, p] * metric[t]


@compiled
def add_rows(target: ndarray, rows: ndarray, values: ndarray) -> None:
    """target[rows] += values, without the two copies that NumPy makes. A row of −1 is none."""
    for k in range(rows.size):
        line, added = target[rows[k]], values[k]
        for t in range(line.size if rows[k] >= 0 else 0):
            line[t] += added[t]


@compiled
def copy_changed(
    alpha: ndarray, steps: ndarray, lines: ndarray, places: ndarray, transposed: ndarray
) -> None:
    """transposed[:, places] ← alpha[lines].T, touching only the few entries that have moved."""
    for k in range(lines.size):
        for j in range(alpha.shape[1]):
            if steps[lines[k], j] != 0:
                transposed[j, places[k]] = alpha[lines[k], j]


@compiled
def scan(
    constraints: tuple,
    labels: ndarray,
    bounds: ndarray,
    alpha: ndarray,
    scores: ndarray,
    intercept: ndarray,
    first: int,
    last: int,
    violations: ndarray,
    work: ndarray,
) -> float:
    """Set `violations[first:last]` to each row's largest KKT violation, and return their slackness.

    A negative violation says how far a row is from having one. `alpha` is (constraints, rows) and
    `scores` (outputs, rows), so each run of one class is read a vector at a time. `work` is
    scratch of shape (7, run).
    """
    shared_outputs, shared_values, outputs, values, margins, costs = constraints[:6]
    is_max = constraints[10]
    real = scores.dtype.type
    zero, one, far = real(0), real(1), real(FAR)
    nearly = real(1 - 1e-6) if scores.itemsize == 4 else real(1 - 1e-9)
    common, gradient, slackness = work[0], work[1], work[2]
    total, count, highest, lowest = work[3], work[4], work[5], work[6]
    result, start = 0.0, first
    while start < last:
        y, stop = labels[start], start + 1
        while stop < min(last, start + work.shape[1]) and labels[stop] == y:
            stop += 1
        n, bound, worst = stop - start, bounds[start:stop], violations[start:stop]
        for i in range(n):
            common[i], slackness[i], total[i], count[i] = zero, zero, zero, zero
            worst[i], highest[i], lowest[i] = -far, -far, far
        shift = 0.0
        for p in range(shared_outputs.shape[1]):
            t, value = shared_outputs[y, p], real(shared_values[y, p])
            shift += shared_values[y, p] * intercept[t]
            score = scores[t, start:stop]
            for i in range(n):
                common[i] += value * score[i]
        for j in range(alpha.shape[0]):
            if costs[y, j] == 0:
                continue
            wanted = margins[y, j] - shift
            for p in range(outputs.shape[2]):
                wanted -= values[y, j, p] * intercept[outputs[y, j, p]]
            read = common
            for p in range(1, outputs.shape[2]):
                score, value = scores[outputs[y, j, p], start:stop], real(values[y, j, p])
                for i in range(n):
                    gradient[i] = read[i] + value * score[i]
                read = gradient
            score, value = scores[outputs[y, j, 0], start:stop], real(values[y, j, 0])
            margin, cost, a = real(wanted), real(costs[y, j]), alpha[j, start:stop]
            if is_max:
                for i in range(n):
                    gradient[i] = margin - read[i] - value * score[i]
                for i in range(n):
                    g, used = gradient[i], a[i] > 0
                    worst[i] = max(worst[i], -far if used else g)
                    highest[i] = max(highest[i], g if used else -far)
                    lowest[i] = min(lowest[i], g if used else far)
                for i in range(n):
                    slackness[i] -= a[i] * gradient[i]
                    total[i] += a[i]
                    count[i] += one if a[i] > 0 else zero
            else:
                for i in range(n):
                    g, cap = margin - read[i] - value * score[i], bound[i] * cost
                    rise = g if a[i] < cap * nearly else -far
                    worst[i] = max(worst[i], rise, -g if a[i] > 0 else -far)
                    slackness[i] += cap * max(g, zero) - a[i] * g
        for i in range(n):
            if is_max:
                # What a row leaves unused is one more multiplier, whose gradient is zero.
                unused, high, low, used = worst[i], highest[i], lowest[i], count[i]
                slackness[i] += bound[i] * max(unused, high, zero)
                if total[i] < bound[i] * nearly:
                    high, low, used = max(high, zero), min(low, zero), used + one
                else:
                    unused = max(unused, zero)
                worst[i] = max(-far, (unused if used == 1 else max(unused, high)) - low)
            result += slackness[i]
        start = stop
    return result


def scratch_for_scan(dtype: np.dtype) -> ndarray:
    return np.empty((7, 512), dtype)
