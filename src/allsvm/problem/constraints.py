"""A table's constraints as compiled loops read them, and the two maps that its codes make:

from multipliers to β    β_i = Σ_j α_ij code_j
from scores to gradients g_ij = margin_j − code_j · (score_i + intercept)
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled

# Rows of one class read the same outputs, so a run of them is read a vector at a time. A longer
# run's scratch would leave the core's first cache.
RUN_LENGTH = 512


class Constraints(NamedTuple):
    """For K classes, J constraints and E working outputs.

    A code is the part that its class's codes share, plus its own. The products of one class's codes
    are at most `diagonal`·I + `coupling`·11ᵀ, and equal to that for most machines.
    """

    shared_outputs: ndarray  # (K, H)
    shared_values: ndarray  # (K, H)
    outputs: ndarray  # (K, J, P)
    values: ndarray  # (K, J, P)
    margins: ndarray  # (K, J)
    costs: ndarray  # (K, J); 0 or 1 where `is_max`
    norms: ndarray  # (K,), the largest ⟨code, code⟩
    diagonal: ndarray  # (K,)
    coupling: ndarray  # (K,)
    metric: ndarray  # (E,), so that ⟨a, b⟩ = Σ a·metric·b
    is_max: bool


def beta_of(constraints: Constraints, labels: ndarray, alpha: ndarray) -> ndarray:
    """What each row's kernel column adds to the scores, of shape (rows, working outputs)."""
    beta = np.zeros((len(labels), len(constraints.metric)))
    _add_beta(constraints, labels, alpha, beta)
    return beta


@compiled
def _add_beta(table: Constraints, labels: ndarray, alpha: ndarray, beta: ndarray) -> None:
    for i in range(labels.size):
        y, total = labels[i], 0.0
        for j in range(alpha.shape[1]):
            if alpha[i, j] != 0:
                total += alpha[i, j]
                for p in range(table.outputs.shape[2]):
                    beta[i, table.outputs[y, j, p]] += alpha[i, j] * table.values[y, j, p]
        for p in range(table.shared_outputs.shape[1]):
            t = table.shared_outputs[y, p]
            beta[i, t] += total * table.shared_values[y, p] * table.metric[t]


def gradients(
    constraints: Constraints, labels: ndarray, scores: ndarray, intercept: ndarray
) -> ndarray:
    """Of shape (rows, constraints), from scores of shape (working outputs, rows)."""
    gradient = np.empty((len(labels), constraints.margins.shape[1]))
    _fill_gradients(constraints, labels, scores, intercept, gradient, np.empty((2, RUN_LENGTH)))
    return gradient


@compiled
def _fill_gradients(
    table: Constraints,
    labels: ndarray,
    scores: ndarray,
    intercept: ndarray,
    gradient: ndarray,
    scratch: ndarray,
) -> None:
    start = 0
    while start < labels.size:
        y, stop = labels[start], end_of_run(labels, start, labels.size)
        shared, line = scratch[0, : stop - start], scratch[1, : stop - start]
        read_shared(table, y, scores, start, shared)
        for j in range(gradient.shape[1]):
            read_gradients(table, y, j, scores, intercept, start, shared, line)
            column = gradient[start:stop, j]
            for i in range(line.size):
                column[i] = line[i]
        start = stop


@compiled(inner=True)
def end_of_run(labels: ndarray, start: int, last: int) -> int:
    stop = start + 1
    while stop < min(last, start + RUN_LENGTH) and labels[stop] == labels[start]:
        stop += 1
    return stop


@compiled(inner=True)
def read_shared(table: Constraints, y: int, scores: ndarray, start: int, shared: ndarray) -> None:
    """shared ← what all codes of class y read from the scores of a run that begins at `start`."""
    for i in range(shared.size):
        shared[i] = 0
    for p in range(table.shared_outputs.shape[1]):
        value = shared.dtype.type(table.shared_values[y, p])
        score = scores[table.shared_outputs[y, p], start:]
        for i in range(shared.size):
            shared[i] += value * score[i]


@compiled(inner=True)
def read_gradients(
    table: Constraints,
    y: int,
    j: int,
    scores: ndarray,
    intercept: ndarray,
    start: int,
    shared: ndarray,
    gradient: ndarray,
) -> None:
    """gradient ← that of constraint j, along the run for which `shared` was read."""
    real, margin = gradient.dtype.type, table.margins[y, j]
    for p in range(table.shared_outputs.shape[1]):
        margin -= table.shared_values[y, p] * intercept[table.shared_outputs[y, p]]
    for p in range(table.outputs.shape[2]):
        margin -= table.values[y, j, p] * intercept[table.outputs[y, j, p]]
    value, score = real(table.values[y, j, 0]), scores[table.outputs[y, j, 0], start:]
    for i in range(gradient.size):
        gradient[i] = real(margin) - shared[i] - value * score[i]
    for p in range(1, table.outputs.shape[2]):
        value, score = real(table.values[y, j, p]), scores[table.outputs[y, j, p], start:]
        for i in range(gradient.size):
            gradient[i] -= value * score[i]
