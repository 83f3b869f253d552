"""Moves of single multipliers, written so that "sum" and "max" need no code of their own."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.kkt import BOUND_TOLERANCE
from allsvm.problem.problem import Problem

# No partner. As an index, it is also the row of zeros that ends `Program.code_matrix`.
NONE = -1


class Moves(NamedTuple):
    """Move k raises `alpha[rows[k], columns[k]]`, and lowers the row's `partners[k]` as much.

    `rows` is ascending. Only a "max" row at its bound has a partner, which keeps its sum there.
    """

    rows: ndarray
    columns: ndarray
    partners: ndarray

    def at(self, places: ndarray) -> "Moves":
        return Moves(*(field[places] for field in self))

    def codes(self, problem: Problem) -> Any:
        """What a unit of each adds to β, like the rows of `Program.code_matrix`."""
        matrix = problem.program.code_matrix
        first = problem.labels[self.rows] * problem.program.n_constraints
        codes = matrix[first + self.columns]
        if not problem.constraints.is_max:
            return codes
        return codes - matrix[np.where(self.partners == NONE, NONE, first + self.partners)]

    def slopes(self, gradient: ndarray) -> ndarray:
        """What a unit of each adds to the objective."""
        of_partners = gradient[self.rows, self.partners] * (self.partners != NONE)
        return gradient[self.rows, self.columns] - of_partners

    def taken(self, alpha: ndarray, steps: ndarray) -> tuple[ndarray, ndarray]:
        """The rows that these steps change, each once, and their new multipliers."""
        is_first = np.ones(len(self.rows), bool)
        is_first[1:] = self.rows[1:] != self.rows[:-1]
        rows, places = self.rows[is_first], np.cumsum(is_first) - 1
        new, is_paid = alpha[rows], self.partners != NONE
        new[places, self.columns] += steps
        if is_paid.any():
            np.subtract.at(new, (places[is_paid], self.partners[is_paid]), steps[is_paid])
        return rows, new


def partners_of(problem: Problem, alpha: ndarray) -> ndarray:
    """For each row, its largest multiplier if it is a "max" row at its bound, or else NONE."""
    if not problem.constraints.is_max:
        return np.full(len(alpha), NONE)
    costs = problem.row_costs
    is_full = (alpha.sum(axis=1) >= (1 - BOUND_TOLERANCE) * costs) & (costs > 0)
    return np.where(is_full, alpha.argmax(axis=1), NONE)


def free_moves(problem: Problem, alpha: ndarray) -> tuple[Moves, ndarray]:
    """Those that can go either way, and how far each can while all the others do."""
    rows, columns = np.divmod(np.flatnonzero(alpha.ravel() > 0), alpha.shape[1])
    moves, amounts = Moves(rows, columns, partners_of(problem, alpha)[rows]), alpha[rows, columns]
    if problem.constraints.is_max:
        unused = (problem.row_costs - alpha.sum(axis=1))[rows]
        to_share = np.where(moves.partners == NONE, unused, alpha[rows, moves.partners])
        above = to_share / np.bincount(rows)[rows] * (columns != moves.partners)
    else:
        above = problem.row_costs[rows] * problem.constraints.costs[problem.labels[rows], columns]
        above -= amounts
    room = np.minimum(amounts, above)
    free = np.flatnonzero(room > 0)
    return moves.at(free), room[free]
