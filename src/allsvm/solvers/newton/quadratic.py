"""Some of a block's multipliers as an explicit quadratic program, with ½ρ‖Σβ‖² for Σβ = 0."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.problem.kkt import BOUND_TOLERANCE
from allsvm.problem.moves import Moves
from allsvm.runtime.compiled import compiled
from allsvm.solvers.subproblem import Subproblem

# A factorisation of more multipliers takes too long to be worth trying, or to be interrupted.
MOST_MULTIPLIERS = 2500
# Conditioning does not slow these methods, so they take a ρ this many times that of the steps.
RHO_FACTOR = 20.0


def newton_system(
    sub: Subproblem, moves: Moves, gradient: ndarray, rho: float
) -> tuple[ndarray, ndarray]:
    """The Hessian and the slope of the objective along these moves."""
    program, codes = sub.problem.program, moves.codes(sub.problem)
    codes = program.outputs_of(codes.toarray() if sparse.issparse(codes) else codes)
    weighted, others = np.hsplit(codes, [program.n_weighted])
    hessian = weighted @ np.ascontiguousarray(weighted.T)
    _times_kernel(sub.gram, np.ascontiguousarray(moves.rows), rho, hessian)
    if others.size:
        hessian += rho * others @ others.T
    if program.is_squared:
        softness = sub.problem.softness()
        hessian.flat[:: len(hessian) + 1] += softness[moves.rows, moves.columns]
        gradient = gradient - softness * sub.alpha
    # Rounding leaves a singular matrix slightly indefinite.
    hessian.flat[:: len(hessian) + 1] *= 1 + 1e-11 + 30 * float(np.finfo(sub.scores.dtype).eps)
    slope = moves.slopes(gradient) - rho * (codes @ program.outputs_of(sub.penalty.imbalance))
    return hessian, slope


@compiled
def _times_kernel(gram: ndarray, rows: ndarray, rho: float, products: ndarray) -> None:
    """products *= gram[rows][:, rows] + rho"""
    for a in range(rows.size):
        source, target = gram[rows[a]], products[a]
        for k in range(rows.size):
            target[k] *= source[np.uint64(rows[k])] + rho


class Quadratic(NamedTuple):
    """max slope·(x − old) − ½ (x − old)ᵀ hessian (x − old),  x ≥ 0,  Σ_{group} x ≤ limit

    Under "sum" each multiplier is a group of its own, and under "max" each row's are one.
    """

    hessian: ndarray
    slope: ndarray
    old: ndarray
    groups: ndarray
    limits: ndarray

    @classmethod
    def of(cls, sub: Subproblem, moves: Moves, gradient: ndarray, rho: float) -> "Quadratic":
        """The moves have no partners."""
        (rows, columns, _), problem = moves, sub.problem
        old = sub.alpha[rows, columns]
        if problem.constraints.is_max:
            owners, groups = np.unique(rows, return_inverse=True)
            costs, unmoved = problem.row_costs[owners], sub.alpha[owners].sum(axis=1)
            limits = np.maximum(costs - unmoved + np.bincount(groups, old), BOUND_TOLERANCE * costs)
        else:
            groups, limits = np.arange(len(rows)), problem.upper_bounds()[rows, columns]
        hessian, slope = newton_system(sub, moves, gradient, rho)
        if problem.program.is_squared:  # The optimum is no further off, so they can be bounded.
            reach = np.linalg.norm(slope) / problem.softness()[rows, columns].min()
            limits = 2 * (old + reach) + 1e-300
        return cls(hessian, slope, old, groups, limits)

    def gain(self, new: ndarray) -> float:
        step = new - self.old
        return float(step @ (self.slope - self.hessian @ step / 2))
