"""Newton's step on the free multipliers, bent at each bound that it meets.

Coordinate steps are quick to find which multipliers to free, and slow to settle them when the
kernel is ill-conditioned. This settles them at once, and never loses ground.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.linalg import lapack

from allsvm.runtime.compiled import compiled
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS, check_time
from allsvm.runtime.linalg import factorise, solve_factorised
from allsvm.solvers.newton.quadratic import Quadratic


def solve_face(is_late: Callable[[], bool], program: Quadratic) -> ndarray | None:
    """The optimum among points where no multiplier leaves a bound, or None if it is not convex.

    Once it `is_late`, the point that it has come to.
    """
    system = program.hessian.copy()
    if not factorise(system):
        return None
    direction = solve_factorised(system, program.slope)
    check_time()
    inverse = lapack.dpotri(system.T, lower=True, overwrite_c=True)[0].T
    check_time()
    x, groups, limits = program.old.copy(), program.groups, program.limits
    starts = np.searchsorted(groups, np.arange(len(limits) + 1))
    at_zero, full = np.zeros(len(x), bool), np.zeros(len(limits), bool)
    given = inverse, direction, x, starts, limits, np.empty_like(inverse), at_zero, full
    # A bend reads all the earlier ones from memory, which is slow beside a product's multiply-adds.
    bends = 1 + int(WORK_BETWEEN_CHECKS / (10 * len(x) ** 2))
    for n_held in range(0, len(x), bends):
        if _follow(*given, n_held, min(n_held + bends, len(x))) or is_late():
            break
    totals = np.bincount(groups, x)
    fills = ((totals > limits) | (full & (totals > 0.999 * limits)))[groups]
    x[fills] = x[fills] / totals[groups[fills]] * limits[groups[fills]]
    return x


@compiled
def _follow(
    inverse: ndarray,
    direction: ndarray,
    x: ndarray,
    starts: ndarray,
    limits: ndarray,
    held: ndarray,
    at_zero: ndarray,
    full: ndarray,
    n_held: int,
    most_held: int,
) -> bool:
    """Move x along `direction`, and return whether it has arrived before `most_held` bends.

    `inverse` is the Hessian's, in its upper triangle. Holding a bound a·x still takes one rank from
    it. Those ranks gather in `held`.
    """
    n = x.size
    while n_held < most_held:
        length, first, last, group = 1.0, -1, -1, -1
        for g in range(limits.size):
            room, rate = limits[g], 0.0
            for k in range(starts[g], starts[g + 1]):
                room, rate = room - x[k], rate + direction[k]
                if not at_zero[k] and x[k] < -length * direction[k]:
                    length, first, last, group = max(0.0, -x[k] / direction[k]), k, k + 1, -1
            if not full[g] and rate > 0 and room < length * rate:
                length, first, last, group = max(0.0, room / rate), starts[g], starts[g + 1], g
        for k in range(n):
            x[k] = 0.0 if at_zero[k] else max(0.0, x[k] + length * direction[k])
            direction[k] *= 1 - length
        if first < 0:
            return True
        if group < 0:
            at_zero[first], x[first] = True, 0.0
        else:
            full[group] = True

        column = held[n_held]
        for k in range(n):
            column[k] = 0.0
            for member in range(first, last):
                column[k] += inverse[min(k, member), max(k, member)]
        for earlier in range(n_held):
            share = 0.0
            for member in range(first, last):
                share += held[earlier, member]
            for k in range(n):
                column[k] -= share * held[earlier, k]
        size, rate = 0.0, 0.0
        for member in range(first, last):
            size, rate = size + column[member], rate + direction[member]
        if not size > 0:
            return True
        for k in range(n):
            direction[k] -= column[k] * (rate / size)
            column[k] *= 1 / np.sqrt(size)
        n_held += 1
    return False
