"""Σβ = d for multipliers that may be far from it, by their *masses*: sums over a class's rows."""

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.optimize import lsq_linear

from allsvm.kernels.ordering import shuffled_order
from allsvm.problem.problem import Problem


def evenly_balanced(problem: Problem, alpha: ndarray) -> ndarray | None:
    """Multipliers near these with Σβ = d, if there are any.

    Those of too large a mass are scaled down. Those of too small a one all move the same share of
    the way to their bounds.
    """
    if (found := _shares(problem, alpha)) is None:
        return None
    room, of_alpha, of_room = found
    return alpha * of_alpha[problem.labels] + room * of_room[problem.labels]


def sparsely_balanced(problem: Problem, alpha: ndarray) -> ndarray:
    """The same masses, with few rows filled to their bounds: each one costs a kernel column."""
    if (found := _shares(problem, alpha)) is None:
        raise ValueError("No multipliers within their bounds meet this table's balance. Lower it.")
    room, of_alpha, of_room = found
    alpha = alpha * of_alpha[problem.labels]
    for label in np.flatnonzero(of_room.any(axis=1)):
        rows = np.flatnonzero(problem.labels == label)
        rows = rows[shuffled_order(len(rows))]
        rows = rows[np.argsort(~alpha[rows].any(axis=1), kind="stable")]
        filled = room[rows].cumsum(axis=0)
        missing = of_room[label] * filled[-1] - (filled - room[rows])
        alpha[rows] += missing.clip(0, room[rows] * np.maximum(of_room[label], 1))
    return problem.clip(alpha)


def _shares(problem: Problem, alpha: ndarray) -> tuple[ndarray, ndarray, ndarray] | None:
    """Each multiplier's room, and by class and constraint, the shares of both that give Σβ = d."""
    table, codes = problem.constraints, problem.program.code_matrix[:-1]
    room = problem.costs()  # Under a squared loss, any multiple of it.
    if table.is_max:
        unused = (problem.row_costs - alpha.sum(axis=1)).clip(0)
        room = table.costs[problem.labels] * unused[:, None] / alpha.shape[1]
    elif not table.is_squared:
        room -= alpha
    mass, spare = np.zeros((2, *table.margins.shape))
    np.add.at(mass, problem.labels, alpha)
    np.add.at(spare, problem.labels, room)
    imbalance, added = problem.imbalance(alpha), np.zeros(mass.shape)
    size = mass.sum() + np.abs(imbalance).sum()
    if np.abs(imbalance).max() > 1e-13 * size:
        movable = np.flatnonzero(mass + spare > 0)
        codes = codes[movable].toarray() if sparse.issparse(codes) else codes[movable]
        most = np.where(table.is_squared & (spare > 0), np.inf, spare)
        bounds = -mass.flat[movable] / size, most.flat[movable] / size
        least_squares = lsq_linear(codes.T, -imbalance / size, bounds, "bvls", tol=1e-15)
        if np.abs(least_squares.fun).max() > 1e-12:
            return None
        added.flat[movable] = size * least_squares.x
    of_alpha = 1 + np.minimum(added, 0) / np.where(mass > 0, mass, 1)
    return room, of_alpha.clip(0), np.maximum(added, 0) / np.where(spare > 0, spare, 1)
