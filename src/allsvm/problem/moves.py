"""Moves of single multipliers, written so that "sum" and "max" need no code of their own."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import BOUND_TOLERANCE, upper_bound
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled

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


@compiled(allocates=True)
def free_moves(
    table: Constraints, labels: ndarray, row_costs: ndarray, alpha: ndarray
) -> tuple[Moves, ndarray]:
    """Those that can go either way, and how far each can while all the others do."""
    count = 0
    for i in range(labels.size):
        for j in range(alpha.shape[1]):
            count += alpha[i, j] > 0
    places, room, count = np.empty((3, count + 1), np.int64), np.empty(count + 1), 0
    for i in range(labels.size):
        amounts, costs = alpha[i], table.costs[labels[i]]
        unused, n_used, partner = row_costs[i], 0, NONE
        for j in range(amounts.size if table.is_max else 0):
            unused, n_used = unused - amounts[j], n_used + (amounts[j] > 0)
            partner = j if partner == NONE or amounts[j] > amounts[partner] else partner
        if not (n_used and unused <= BOUND_TOLERANCE * row_costs[i]):
            partner = NONE
        to_share = (unused if partner == NONE else amounts[partner]) / max(n_used, 1)
        for j in range(amounts.size):
            upper = upper_bound(row_costs[i] * costs[j], table.is_squared)
            above = to_share * (j != partner) if table.is_max else upper - amounts[j]
            places[0, count], places[1, count], places[2, count] = i, j, partner
            room[count] = min(amounts[j], above)
            count += room[count] > 0
    return Moves(places[0][:count], places[1][:count], places[2][:count]), room[:count]


@compiled(allocates=True)
def fill_free_products(
    table: Constraints, labels: ndarray, row_costs: ndarray, alpha: ndarray, products: ndarray
) -> None:
    """The `move_products` of the free moves, each of weight 1."""
    moves, room = free_moves(table, labels, row_costs, alpha)
    for k in range(room.size):
        room[k] = 1.0
    found = move_products(table, labels, moves, room)
    for r in range(len(found)):
        for t in range(len(found)):
            products[r, t] = found[r, t]


@compiled(allocates=True)
def move_products(table: Constraints, labels: ndarray, moves: Moves, weights: ndarray) -> ndarray:
    """Σ weight · code codeᵀ over the moves' codes, centred if they are: (outputs, outputs)."""
    n_outputs = table.metric.size - (table.metric[-1] < 0)
    products, n_own = np.zeros((n_outputs, n_outputs)), table.outputs.shape[2]
    most = n_own + max(n_own, table.shared_outputs.shape[1])
    outputs, values = np.empty(most, np.int64), np.empty(most)
    for k in range(weights.size):
        y, j, partner, count = labels[moves.rows[k]], moves.columns[k], moves.partners[k], 0
        for p in range(n_own):
            outputs[count], values[count] = table.outputs[y, j, p], table.values[y, j, p]
            count += outputs[count] < n_outputs
        for p in range(0 if partner == NONE else n_own):  # Then the shared parts cancel.
            outputs[count], values[count] = (
                table.outputs[y, partner, p],
                -table.values[y, partner, p],
            )
            count += outputs[count] < n_outputs
        for p in range(table.shared_outputs.shape[1] if partner == NONE else 0):
            outputs[count], values[count] = table.shared_outputs[y, p], table.shared_values[y, p]
            count += outputs[count] < n_outputs
        for p in range(count):
            for q in range(count):
                products[outputs[p], outputs[q]] += weights[k] * values[p] * values[q]
    # Centring takes the mean off each code, and so off the lines and then the columns.
    for _ in range(2 if table.metric[-1] < 0 else 0):
        for r in range(n_outputs):
            mean = 0.0
            for t in range(n_outputs):
                mean += products[r, t] / n_outputs
            for t in range(n_outputs):
                products[r, t] -= mean
        for r in range(n_outputs):
            for t in range(r):
                products[r, t], products[t, r] = products[t, r], products[r, t]
    return products


@compiled
def code_value(table: Constraints, y: int, j: int, working: ndarray) -> float:
    """What constraint j of class y reads from these working outputs."""
    value = 0.0
    for p in range(table.outputs.shape[2]):
        value += table.values[y, j, p] * working[table.outputs[y, j, p]]
    for p in range(table.shared_outputs.shape[1]):
        value += table.shared_values[y, p] * working[table.shared_outputs[y, p]]
    return value
