"""Some of a block's multipliers as an explicit quadratic program, for second-order methods."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels import loops
from allsvm.problem.program import Program
from allsvm.solvers.coordinate.steps import FULL


class Quadratic(NamedTuple):
    """max slope·(x − old) − ½ (x − old)ᵀ hessian (x − old),  x ≥ 0,  Σ_{group} x ≤ limit"""

    hessian: ndarray
    slope: ndarray
    old: ndarray
    groups: ndarray
    limits: ndarray

    def gain(self, new: ndarray) -> float:
        step = new - self.old
        return float(step @ (self.slope - self.hessian @ step / 2))


def quadratic_of(
    program: Program,
    gram: ndarray,
    labels: ndarray,
    bounds: ndarray,
    alpha: ndarray,
    gradient: ndarray,
    chosen: tuple[ndarray, ...],
    imbalance: ndarray,
    rho: float,
) -> Quadratic:
    """Over the `chosen` (rows, columns) of `alpha`, with ½ρ‖Σβ‖² in place of Σβ = 0."""
    rows, columns = chosen
    old = alpha[chosen]
    codes = program.code_matrix[labels[rows] * program.n_constraints + columns]
    codes = program.outputs_of(codes.toarray() if sparse.issparse(codes) else codes)
    hessian = np.empty((len(rows), len(rows)))
    loops.gather(gram, np.ascontiguousarray(rows), np.ascontiguousarray(rows), hessian)
    # Rounding leaves a singular matrix slightly indefinite.
    hessian.flat[:: len(rows) + 1] *= 1 + 30 * float(np.finfo(gram.dtype).eps)
    hessian += rho
    hessian *= codes @ np.ascontiguousarray(codes.T)
    slope = gradient[chosen] - rho * (codes @ program.outputs_of(imbalance))
    if not program.constraints.is_max:
        limits = bounds[rows] * program.constraints.costs[labels[rows], columns]
        return Quadratic(hessian, slope, old, np.arange(len(rows)), limits)
    owners, groups = np.unique(rows, return_inverse=True)
    limits = bounds[owners] - alpha[owners].sum(axis=1) + np.bincount(groups, old)
    return Quadratic(hessian, slope, old, groups, np.maximum(limits, (1 - FULL) * bounds[owners]))


def most_urgent(
    program: Program,
    labels: ndarray,
    bounds: ndarray,
    alpha: ndarray,
    gradient: ndarray,
    count: int | None,
) -> tuple[ndarray, ...]:
    """The free multipliers and, up to `count` in all, those nearest to leaving a bound."""
    caps = bounds[:, None] * program.constraints.costs[labels]
    free = (alpha > 0) & (alpha < FULL * caps)
    if count is None:
        return np.nonzero(free)
    if program.constraints.is_max:
        full = alpha.sum(axis=1) >= FULL * bounds
        level = np.where(full, np.where(alpha > 0, gradient, np.inf).min(axis=1), 0.0)
        urge = np.where(caps > 0, gradient - level[:, None], -np.inf)
        # A row's one full multiplier must be able to fall if another is to rise.
        leaving = np.maximum(np.where(alpha > 0, -np.inf, urge).max(axis=1), -level)
        urge = np.where(alpha > 0, leaving[:, None] + 1e-12, urge)
    else:
        urge = np.where(caps > 0, np.where(alpha > 0, -gradient, gradient), -np.inf)
    urge = np.where(free, 1e6 + np.abs(gradient), urge).ravel()
    chosen = np.sort(np.argsort(-urge, kind="stable")[:count])
    return np.unravel_index(chosen[urge[chosen] > -np.inf], alpha.shape)
