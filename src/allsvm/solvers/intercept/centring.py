"""The kernel about a point c amid the rows: k(x, z) − k(x, c) − k(z, c) + k(c, c).

Where Σβ = 0 the objective is the same about any point. Centring takes away the kernel's largest
eigenvalue, and so lengthens every coordinate step. A polynomial's diagonal can span eight orders
of magnitude, so far rows must have no say in c, nor in what counts as a typical distance from it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled

# So many rows stand for the others. More cost time, and centre no better.
_SAMPLE = 48
# Each cuts the pull of a far row to a small share of what it was.
_REWEIGHTINGS = 3


class Centre(NamedTuple):
    own: float  # k(c, c)
    with_last: float  # k(c, the last centre)
    typical: float  # The geometric mean of the sample's squared distances from c.
    distances: ndarray  # (rows,), squared
    effects: ndarray  # (rows,), |k(c, c) − k(row, c)|: what centring makes of a unit of Σβ there


@compiled(allocates=True)
def centre_amid(gram: ndarray, violations: ndarray, is_centred: bool, to_centre: ndarray) -> Centre:
    """Amid the rows that are free or violate, or else the origin. Sets `to_centre` to k(row, c)."""
    rows, count = np.empty(len(gram), np.int64), 0
    for i in range(rows.size):
        rows[count] = i
        count += violations[i] >= 0
    n = min(count if count >= _SAMPLE // 4 else rows.size, _SAMPLE)  # A few tell no scale.
    sample, weights = np.empty((n, n)), np.empty(n)
    for a in range(n):
        rows[a] = rows[a * count // n] if count >= _SAMPLE // 4 else a * rows.size // n
        weights[a] = is_centred / n
    for a in range(n):
        for b in range(n):
            sample[a, b] = gram[rows[a], rows[b]]
    rounding, n_turns = 16 * np.finfo(gram.dtype).eps, _REWEIGHTINGS * is_centred
    own, typical = _weigh_sample(sample, weights, np.float64(rounding), n_turns, np.empty(n))
    with_last = 0.0
    for a in range(n):
        with_last += weights[a] * to_centre[rows[a]]
    for i in range(rows.size):
        to_centre[i] = 0
    for a in range(n * is_centred):
        line, weight = gram[rows[a]], weights[a]
        for i in range(rows.size):
            to_centre[i] += weight * line[i]
    distances, effects = np.empty(rows.size), np.empty(rows.size)
    for i in range(rows.size):
        distances[i], effects[i] = gram[i, i] - 2 * to_centre[i] + own, abs(own - to_centre[i])
    return Centre(own, with_last, typical, distances, effects)


@compiled
def _weigh_sample(
    gram: ndarray, weights: ndarray, rounding: float, n_turns: int, distances: ndarray
) -> tuple[float, float]:
    """Shift the weights that make c to the rows nearest to it. Returns `own` and `typical`."""
    n = weights.size
    while True:
        own, logarithms, count, total = 0.0, 0.0, 0, 0.0
        for b in range(n):
            distances[b] = 0
        for a in range(n):
            for b in range(n):
                distances[b] += weights[a] * gram[a, b]
        for a in range(n):
            own += weights[a] * distances[a]
        for a in range(n):
            distances[a] = abs(gram[a, a] - 2 * distances[a] + own)
            if distances[a] > rounding * abs(own):  # Or the row is c itself.
                logarithms, count = logarithms + math.log(distances[a]), count + 1
        typical = math.exp(logarithms / count) if count else 0.0
        if not (n_turns and count):
            return own, typical
        for a in range(n):
            total += 1 / (distances[a] + typical)
        for a in range(n):
            weights[a] = 1 / (distances[a] + typical) / total
        n_turns -= 1
