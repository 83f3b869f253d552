"""Making Σβ exactly zero, once the penalty has made it small."""

import numpy as np
from numpy import ndarray

from allsvm.problem.moves import free_moves
from allsvm.problem.problem import Problem
from allsvm.runtime.linalg import solve_semidefinite


def balance(problem: Problem, alpha: ndarray, imbalance: ndarray) -> tuple[ndarray, ndarray]:
    """Spread Σβ over the free multipliers, each by its room. Returns their rows and new `alpha`.

    A multiplier that was off its bound only by that imbalance lands on the bound.
    """
    program, (moves, room) = problem.program, free_moves(problem, alpha)
    if not len(room):
        return moves.rows, alpha[:0]
    codes = moves.codes(problem)
    levels = solve_semidefinite(program.code_products(codes, room), program.outputs_of(imbalance))
    shares = codes @ program.outputs_of(levels)
    rows, new = moves.taken(alpha, -room * np.clip(shares, -1, 1))
    old, upper = alpha[rows], problem.at(rows).upper_bounds()
    rounding = 1e-6 * np.abs(new - old) + 1e-12 * old
    return rows, np.where(new <= rounding, 0.0, np.where(upper - new <= rounding, upper, new))
