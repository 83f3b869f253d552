"""An interior-point solve of a few hundred multipliers. Conditioning does not slow it."""

from collections.abc import Callable

import numpy as np

from allsvm.runtime.linalg import factorise, solve_factorised
from allsvm.solvers.newton.quadratic import Quadratic


def solve_interior(
    program: Quadratic, target: float, is_late: Callable[[], bool]
) -> np.ndarray | None:
    """The optimum by Mehrotra's predictor-corrector method, or None if it is not convex."""
    hessian, slope, old, groups, limits = program
    n, curvature = len(old), np.maximum(hessian.diagonal(), 1e-300)
    sizes = np.bincount(groups)
    same_group = np.nonzero(groups[:, None] == groups) if len(sizes) < n else np.diag_indices(n)
    # x then each group's room, and their multipliers. The start is near `old`, and inside.
    inside = np.minimum((limits / (sizes + 1))[groups], 10 * old.mean() + 1 / curvature.mean())
    x = 0.9 * old + 0.1 * inside
    primal = np.concatenate([x, limits - np.bincount(groups, x)])
    gradient = slope - hessian @ (x - old)
    dual = (1 + np.abs(gradient).mean()) * inside.mean() / primal
    # A multiplier is as good as zero when dropping it moves no score.
    effect = np.concatenate([curvature, np.bincount(groups, curvature)])
    effect = np.maximum(effect, 1 / np.concatenate([limits[groups], limits]))
    ridge = 1e-13 * curvature.max()

    for _ in range(60):  # It mostly takes 10 to 20.
        residual = slope - hessian @ (primal[:n] - old) + dual[:n] - dual[n:][groups]
        unsettled = np.minimum(primal * effect * n**0.5, dual).max()
        if max(np.abs(residual).max(), unsettled) < target / 10 or is_late():
            break
        ratio = dual / primal
        system = hessian.copy()
        system[same_group] += ratio[n:][groups[same_group[0]]]
        system.flat[:: n + 1] += ratio[:n] * (1 + 1e-12) + ridge + 1e-14 * ratio[n:][groups]
        if not factorise(system):
            if not factorise(hessian + 1e-6 * curvature.sum() * np.eye(n)):
                return None
            ridge *= 100
            continue

        wanted = np.zeros_like(primal)  # Of primal × dual, entry by entry.
        for corrected in (False, True):
            pull = wanted / primal - dual
            move = solve_factorised(system, residual + pull[:n] - pull[n:][groups])
            move = np.concatenate([move, -np.bincount(groups, move)])
            dual_move = pull - ratio * move
            length = 1 / max(1.0, -(move / primal).min() / 0.995, -(dual_move / dual).min() / 0.995)
            if not corrected:
                gap = primal @ dual
                reached = (primal + length * move) @ (dual + length * dual_move)
                wanted = (reached / gap) ** 3 * gap / len(primal) - length * move * dual_move
        primal, dual = primal + length * move, dual + length * dual_move

    at_bound = (primal * effect < dual) & (primal * effect < target)
    x = np.where(at_bound[:n], 0.0, primal[:n])
    totals = np.bincount(groups, x)
    fill = (at_bound[n:] & (totals > 0)) | (totals > limits)
    return np.where(fill[groups], x / np.maximum(totals, 1e-300)[groups] * limits[groups], x)
