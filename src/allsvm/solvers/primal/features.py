"""What steps on w do with a row: read its scores, and add it to the weights."""

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import add_multiple, dot


@compiled(inner=True)
def score(rows: Rows, i: int, weights: ndarray, t: int) -> float:
    """w_t · x_i"""
    width = rows.dense.shape[1]
    total = dot(rows.dense, i * width, weights, t * width, width)
    if rows.values.size:
        first, stride = np.uint64(rows.n_outputs * width + t), np.uint64(rows.n_outputs)
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            total += rows.values[entry] * weights[first + rows.columns[entry] * stride]
    return total


@compiled(inner=True)
def add_row(rows: Rows, i: int, weights: ndarray, t: int, amount: float) -> None:
    """w_t += amount × x_i"""
    width = rows.dense.shape[1]
    if t >= rows.n_weighted:
        weights[t * width + rows.constant] += amount * rows.dense[i, rows.constant]
        return
    add_multiple(weights, t * width, rows.dense, i * width, width, amount)
    if rows.values.size:
        first, stride = np.uint64(rows.n_outputs * width + t), np.uint64(rows.n_outputs)
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            weights[first + rows.columns[entry] * stride] += amount * rows.values[entry]


@compiled(inner=True)
def read_shared(table: Constraints, y: int, rows: Rows, i: int, weights: ndarray) -> float:
    """What all codes of class y read from the scores of row i."""
    total = 0.0
    for p in range(table.shared_outputs.shape[1]):
        total += table.shared_values[y, p] * score(rows, i, weights, table.shared_outputs[y, p])
    return total


@compiled(inner=True)
def read_own(table: Constraints, y: int, j: int, rows: Rows, i: int, weights: ndarray) -> float:
    total = 0.0
    for p in range(table.outputs.shape[2]):
        total += table.values[y, j, p] * score(rows, i, weights, table.outputs[y, j, p])
    return total


@compiled(inner=True)
def shared_part(table: Constraints, y: int, scores: ndarray, i: int) -> float:
    """As `read_shared`, from scores of shape (rows, working outputs)."""
    total = 0.0
    for p in range(table.shared_outputs.shape[1]):
        total += table.shared_values[y, p] * scores[i, table.shared_outputs[y, p]]
    return total


@compiled(inner=True)
def own_part(table: Constraints, y: int, j: int, scores: ndarray, i: int) -> float:
    total = table.values[y, j, 0] * scores[i, table.outputs[y, j, 0]]
    for p in range(1, table.outputs.shape[2]):
        total += table.values[y, j, p] * scores[i, table.outputs[y, j, p]]
    return total


@compiled(inner=True)
def add_shared(
    table: Constraints, y: int, rows: Rows, i: int, weights: ndarray, amount: float
) -> None:
    """`amount` is the sum of the changes in the row's multipliers."""
    for p in range(table.shared_outputs.shape[1]):
        t = table.shared_outputs[y, p]
        add_row(rows, i, weights, t, amount * table.shared_values[y, p] * table.metric[t])


@compiled(inner=True)
def add_own(
    table: Constraints, y: int, j: int, rows: Rows, i: int, weights: ndarray, amount: float
) -> None:
    for p in range(table.outputs.shape[2]):
        t = table.outputs[y, j, p]
        add_row(rows, i, weights, t, amount * table.values[y, j, p] * table.metric[t])


@compiled
def make_canonical(table: Constraints, rows: Rows, weights: ndarray) -> None:
    """As `Program.canonical`, for each feature. Only then is ‖w‖² the sum of their squares."""
    if table.metric[-1] < 0:
        n_outputs, width = rows.n_outputs, rows.dense.shape[1]
        for k in range(width):
            centre_outputs(weights[k : n_outputs * width : width])
        for first in range(n_outputs * width, weights.size, n_outputs):
            centre_outputs(weights[first : first + n_outputs])


@compiled(inner=True)
def centre_outputs(working: ndarray) -> None:
    mean, last = 0.0, working.size - 1
    for t in range(last):
        mean += working[t] / last
    for t in range(last):
        working[t] -= mean
    working[last] = 0


@compiled
def add_rows(rows: Rows, places: ndarray, beta: ndarray, weights: ndarray) -> None:
    """weights += Σ β x. `beta` is (places, working outputs)."""
    for k in range(places.size):
        for t in range(rows.n_outputs):
            if beta[k, t] != 0:
                add_row(rows, places[k], weights, t, beta[k, t])
