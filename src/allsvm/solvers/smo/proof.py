"""The audit of one pair, and bounds on its optimum, as solvers/certificate/ has them for a table.

It is much simpler here: Σβ = 0 exactly, and the residuals are float64 sums, so the only errors are
those of the kernel's values and of the model's own sums.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from allsvm.problem.kkt import FAR, sum_violation
from allsvm.problem.loss import with_loss
from allsvm.runtime.compiled import compiled
from allsvm.solvers.smo.scratch import SIZE, Scratch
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
    is_distance: bool


class Proof(NamedTuple):
    violation: float  # Bounds the largest, errors included.
    allowance: float  # The largest error of a row that may violate.
    norm: float  # ‖w‖²
    primal: float
    dual: float
    is_convex: bool


@compiled
def prove(scratch: Scratch, rounding: Rounding, intercept: float) -> Proof:
    whole, length = scratch.whole, _length_of_terms(scratch, rounding)
    violation = allowance = norm = doubt = mass = loss = 0.0
    for k in range(scratch.counts[SIZE]):
        row, cost = scratch.rows[k], whole.upper[k] - whole.lower[k]
        if cost > 0:
            target, residual, alpha = scratch.targets[k], scratch.residuals[k], abs(whole.beta[k])
            near = math.sqrt(scratch.squares[k]) if rounding.is_distance else length
            error = rounding.of_terms[row] * min(near, length)
            error += rounding.of_total * abs(target - residual)
            gradient = target * (residual - intercept)
            own = sum_violation(gradient, alpha, cost) + error
            violation, allowance = max(violation, own), max(allowance, error if own > 0 else 0.0)
            norm, doubt = norm + whole.beta[k] * (target - residual), doubt + alpha * error
            mass, loss = mass + alpha, loss + with_loss(0.0, gradient + error, cost, False)
    largest_norm = max(norm, 0.0) + doubt
    # The best multiple of these multipliers that keeps them within their bounds.
    scale = min(1.0, mass / largest_norm) if largest_norm > 0 else 1.0
    dual, is_convex = scale * (mass - scale * largest_norm / 2), norm >= -doubt - 1e-6 * mass
    of_sums = 1 + 2e-16 * scratch.counts[SIZE]  # Those above round too.
    primal = (largest_norm / 2 + loss) * of_sums
    return Proof(min(violation, FAR), allowance, norm, primal, dual / of_sums, is_convex)


@compiled(inner=True)
def _length_of_terms(scratch: Scratch, rounding: Rounding) -> float:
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
