"""Orthogonal matching pursuit: the points whose span, in the kernel's space, holds most of a w.

With r the part of w outside the span of the points taken so far, and z_a that of point a, taking a
shortens ‖r‖² by its gain ‖⟨z_a, r⟩‖² / ‖z_a‖². Each step takes the point of the largest gain.
"""

import numpy as np
from scipy.linalg import solve_triangular

from allsvm.runtime.threads import Workers
from allsvm.training.nystroem.basis import Basis
from allsvm.training.nystroem.pivoted_cholesky import BLOCK_SIZE, PivotedCholesky

# Added to ‖z_a‖², as a share of its mean. A point that is nearly inside the span would bring its
# part of w only with a huge coefficient, which the fit's penalty forbids.
_RIDGE = 0.05


def matching_pursuit(basis: Basis, values: np.ndarray, count: int, workers: Workers) -> np.ndarray:
    """Up to `count` places among the basis's points, for the w with `values` (points, outputs)."""
    cholesky, correlations = PivotedCholesky(basis, count, workers), values.copy()
    # Updating every point after each step is slow, so steps are taken on a shortlist. Once a
    # quarter of that is used, the best of the other points are likely to be better than its rest.
    while not cholesky.is_complete():
        least, ridge = cholesky.least_residual, _RIDGE * cholesky.residuals.clip(0).mean()
        best, gram = cholesky.shortlist(_gains(correlations, cholesky.residuals, least, ridge))
        n_steps = min(BLOCK_SIZE // 4, count - len(cholesky.pivots))
        taken, corner = _greedy_steps(gram, correlations[best], n_steps, least, ridge)
        if not taken:
            break
        shares = solve_triangular(corner, correlations[best[taken]], trans="T")
        correlations -= cholesky.add(best[taken], corner).T @ shares
    return cholesky.pivots


def _greedy_steps(
    gram: np.ndarray, correlations: np.ndarray, n_steps: int, least: float, ridge: float
) -> tuple[list[int], np.ndarray]:
    """The points that are taken, in order, and the Cholesky factor of `gram` among them."""
    factor, residuals, taken = np.zeros((n_steps, len(gram))), gram.diagonal().copy(), list[int]()
    for row in factor:
        best = int(_gains(correlations, residuals, least, ridge).argmax())
        if residuals[best] <= least:
            break
        length = np.sqrt(residuals[best])
        row[:] = (gram[best] - factor[:, best] @ factor) / length
        correlations = correlations - np.outer(row, correlations[best] / length)
        residuals -= row**2
        residuals[best] = 0.0
        taken.append(best)
    return taken, np.triu(factor[: len(taken), taken])


def _gains(
    correlations: np.ndarray, residuals: np.ndarray, least: float, ridge: float
) -> np.ndarray:
    """From ⟨z_a, r⟩ (points, outputs) and ‖z_a‖² (points,). It is −1 inside the span."""
    scaled = correlations / np.sqrt(np.maximum(residuals, least) + ridge)[:, None]
    return np.where(residuals > least, np.einsum("ij,ij->i", scaled, scaled), -1.0)
