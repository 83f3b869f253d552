"""The audit of one pair, and bounds on its optimum, as solvers/certificate/ has them for a table.

It is much simpler here: Σβ is exact, and the residuals are float64 sums, so the only errors are
those of the kernel's values and of the model's own sums.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from allsvm.problem.kkt import FAR, sum_violation
from allsvm.problem.loss import with_loss
from allsvm.runtime.compiled import compiled
from allsvm.solvers.smo.scratch import MIDDLE, SIZE, Scratch
from allsvm.solvers.smo.steps import NO_ROW


class Rounding(NamedTuple):
    """Row i's output errs by at most `of_terms[i]` × ‖β × amplitudes‖ + `of_total` × its size.

    In that norm, the terms of equal rows are added first. `copies` has one number for such rows.
    Under a kernel that `is_distance`, a term counts only as much as it is near the row.
    """

    amplitudes: ndarray
    copies: ndarray
    of_terms: ndarray
    of_total: float
    of_target: float  # What the solver loses of each target, as a share of it.
    is_distance: bool


class Proof(NamedTuple):
    violation: float  # Bounds the largest, errors included.
    allowance: float  # The largest error of a row that may violate.
    norm: float  # ‖w‖²
    primal: float
    dual: float
    is_convex: bool


@compiled(inner=True, inline=False)
def prove(
    scratch: Scratch,
    rounding: Rounding,
    length: float,
    levels: tuple[float, float],
    masses: tuple[float, float],
) -> Proof:
    """Each side has its intercept in `levels`, and in `masses` the Σ|β| asked of it, or 0.

    `length` is the `length_of_terms`. The residuals must never have held far longer ones.
    """
    whole, size = scratch.whole, scratch.counts[SIZE]
    violation = allowance = norm = doubt = total = linear = loss = 0.0
    of_sums = 2e-16 * size  # Those here round too, as a share of their terms.
    for k in range(size):
        row, cost = scratch.rows[k], whole.upper[k] - whole.lower[k]
        if cost > 0:
            target, residual, beta = scratch.targets[k], scratch.residuals[k], whole.beta[k]
            sign, level = (1.0, levels[0]) if k < scratch.counts[MIDDLE] else (-1.0, levels[1])
            near = math.sqrt(scratch.squares[k]) if rounding.is_distance else length
            error = rounding.of_terms[row] * min(near, length)
            error += rounding.of_total * abs(target - residual) + rounding.of_target * abs(target)
            gradient, alpha = sign * (residual - level), abs(beta)
            own = sum_violation(gradient, alpha, cost) + error
            violation, allowance = max(violation, own), max(allowance, error if own > 0 else 0.0)
            norm, doubt = norm + beta * (target - residual), doubt + alpha * error
            total, linear = total + alpha, linear + beta * (target - level)
            loss += with_loss(0.0, gradient + error, cost, False, False)
    largest_norm, price = max(norm, 0.0) + doubt, masses[0] * levels[0] - masses[1] * levels[1]
    # The best multiple of these multipliers that is allowed.
    scale = max(0.0, min(1.0, linear / largest_norm)) if largest_norm > 0 and not masses[0] else 1.0
    primal, dual = largest_norm / 2 + loss, scale * (linear - scale * largest_norm / 2)
    slack = of_sums * (primal + abs(price))
    bounds, is_convex = (
        (primal + price + slack, dual + price - slack),
        norm >= -doubt - 1e-6 * total,
    )
    return Proof(min(violation, FAR), allowance, norm, bounds[0], bounds[1], is_convex)


@compiled(inner=True)
def length_of_terms(scratch: Scratch, rounding: Rounding) -> float:
    """‖β × amplitudes‖, as in `Rounding`."""
    beta, totals, apart, merged = scratch.whole.beta, scratch.of_copies, 0.0, 0.0
    for k in range(scratch.counts[SIZE]):
        row = scratch.rows[k]
        if row != NO_ROW:
            term = beta[k] * rounding.amplitudes[row]
            totals[rounding.copies[row]] += term
            apart += term * term
    for k in range(scratch.counts[SIZE]):
        row = scratch.rows[k]
        if row != NO_ROW:
            merged += totals[rounding.copies[row]] ** 2
            totals[rounding.copies[row]] = 0
    return math.sqrt(max(apart, merged))
