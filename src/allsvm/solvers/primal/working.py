"""Shrinking: between two passes over all rows, steps see only the multipliers that may move."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR
from allsvm.problem.problem import Problem
from allsvm.runtime.compiled import compiled
from allsvm.solvers.primal.features import (
    add_own,
    add_shared,
    own_part,
    read_own,
    read_shared,
    shared_part,
)


class Working(NamedTuple):
    """Member k is row `rows[k]`, with the multipliers `starts[k]:starts[k + 1]`.

    Under "max" these include all of the row's that are above zero.
    """

    rows: ndarray  # (members,)
    labels: ndarray
    starts: ndarray  # (members + 1,)
    members: ndarray  # (multipliers,), like all that follow
    columns: ndarray
    alpha: ndarray
    upper: ndarray  # Under "max", the bound on the row's sum.
    margins: ndarray  # Less what the code reads from the row's offsets.
    softness: ndarray  # Under a squared loss 1 / 2 cost, and else empty.


def working_set(problem: Problem, alpha: ndarray, offsets: ndarray, places: ndarray) -> Working:
    """The multipliers at these ascending, flat places of `alpha`.

    `offsets` is (rows, working outputs), and is added to the scores. It may have no rows.
    """
    indices, numbers = np.empty((5, len(places) + 1), np.uint32), np.empty((3, len(places)))
    given = problem.constraints, problem.labels, problem.row_costs, alpha, offsets, places
    count = _fill(*given, indices, numbers)
    rows, labels, starts = indices[0, :count], indices[1, :count], indices[2, : count + 1]
    softness = numbers[1, :0]
    if problem.program.is_squared:
        softness, numbers[1] = 0.5 / numbers[1], FAR
    return Working._make((rows, labels, starts, indices[3], indices[4], *numbers, softness))


@compiled
def _fill(
    table: Constraints,
    labels: ndarray,
    row_costs: ndarray,
    alpha: ndarray,
    offsets: ndarray,
    places: ndarray,
    indices: ndarray,
    numbers: ndarray,
) -> int:
    n_columns, k, last = np.uint64(alpha.shape[1]), -1, np.uint64(len(alpha))
    for v in range(places.size):
        i = np.uint64(places[v]) // n_columns if n_columns > 1 else np.uint64(places[v])
        y, j = np.uint64(labels[i]), np.uint64(places[v]) - i * n_columns
        k, last = k + (i != last), i
        indices[0, k], indices[1, k], indices[2, k + 1], indices[3, v], indices[4, v] = (
            i,
            y,
            v + 1,
            k,
            j,
        )
        numbers[0, v], numbers[1, v] = alpha[i, j], row_costs[i] * table.costs[y, j]
        numbers[2, v] = table.margins[y, j]
        if len(offsets):
            numbers[2, v] -= shared_part(table, y, offsets, i) + own_part(table, y, j, offsets, i)
    indices[2, 0] = 0
    return k + 1


@compiled(inner=True, inline=False)
def read_all(
    table: Constraints, rows: Rows, working: Working, weights: ndarray, values: ndarray
) -> None:
    """values ← code · scores, for each multiplier"""
    for k in range(working.rows.size):
        i, y = working.rows[k], working.labels[k]
        shared = read_shared(table, y, rows, i, weights)
        for v in range(working.starts[k], working.starts[k + 1]):
            values[v] = shared + read_own(table, y, working.columns[v], rows, i, weights)


@compiled(inner=True, inline=False)
def add_changes(
    table: Constraints, rows: Rows, working: Working, old: ndarray, new: ndarray, weights: ndarray
) -> None:
    """Add to the weights what this change of the multipliers adds to Σ β x, and set old ← new."""
    k, total = 0, 0.0
    for v in range(new.size + 1):
        if v < new.size and new[v] == old[v]:
            continue
        if total != 0 and (v == new.size or working.members[v] != k):
            add_shared(table, working.labels[k], rows, working.rows[k], weights, total)
            total = 0.0
        if v < new.size:
            k, step = working.members[v], new[v] - old[v]
            add_own(
                table, working.labels[k], working.columns[v], rows, working.rows[k], weights, step
            )
            old[v], total = new[v], total + step
