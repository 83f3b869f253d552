"""Newton's step on the free multipliers, bent at each bound that it meets.

Coordinate steps are quick to find which multipliers to free, and slow to settle them when the
kernel is ill-conditioned. This settles them at once, and never loses ground.
"""

import numpy as np
from numpy import ndarray
from scipy.linalg import lapack

from allsvm.runtime.compiled import compiled
from allsvm.runtime.deadline import check_time
from allsvm.runtime.linalg import factorise, solve_factorised
from allsvm.solvers.newton.quadratic import Quadratic


def solve_face(program: Quadratic) -> ndarray | None:
    """The optimum among points where no multiplier leaves a bound, or None if it is not convex."""
    system = program.hessian.copy()
    if not factorise(system):
        return None
    direction = solve_factorised(system, program.slope)
    check_time()
    inverse = lapack.dpotri(system.T, lower=True, overwrite_c=True)[0].T
    check_time()
    x = program.old.copy()
    starts = np.searchsorted(program.groups, np.arange(len(program.limits) + 1))
    _follow(inverse, direction, x, starts, program.limits, np.empty_like(inverse))
    return x


@compiled(allocates=True)
def _follow(
    inverse: ndarray,
    direction: ndarray,
    x: ndarray,
    starts: ndarray,
    limits: ndarray,
    held: ndarray,
) -> None:
    """Move x along `direction`. `inverse` is the Hessian's, in its upper triangle.

    Holding a bound a·x still takes one rank from the inverse. Those ranks gather in `held`.
    """
    n, n_held = x.size, 0
    at_zero, full = np.zeros(n, np.bool_), np.zeros(limits.size, np.bool_)
    while n_held < n:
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
            break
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
            break
        for k in range(n):
            direction[k] -= column[k] * (rate / size)
            column[k] *= 1 / np.sqrt(size)
        n_held += 1

    for g in range(limits.size):
        total = 0.0
        for k in range(starts[g], starts[g + 1]):
            total += x[k]
        if total > limits[g] or (full[g] and total > 0.999 * limits[g]):
            for k in range(starts[g], starts[g + 1]):
                x[k] = x[k] / total * limits[g]
