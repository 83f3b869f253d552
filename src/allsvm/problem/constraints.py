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
# Fewer fill no vector, and are quicker read a row at a time.
_SHORT_RUN = 16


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
    is_squared: bool
    n_weighted: int  # The working outputs from here on are an intercept alone.


def beta_of(constraints: Constraints, labels: ndarray, alpha: ndarray) -> ndarray:
    """Of shape (rows, working outputs)."""
    beta = np.zeros((len(labels), len(constraints.metric)))
    _fill_beta(constraints, labels, alpha, np.zeros(alpha.shape[1]), beta)
    return beta


@compiled
def _fill_beta(
    table: Constraints, labels: ndarray, alpha: ndarray, zeros: ndarray, beta: ndarray
) -> None:
    for i in range(labels.size):
        add_beta(table, labels[i], alpha[i], zeros, beta[i])


@compiled(inner=True)
def add_beta(table: Constraints, y: int, alpha: ndarray, old: ndarray, beta: ndarray) -> bool:
    """beta += that of one row's step from `old` to `alpha`. Returns whether they differ."""
    total, count = 0.0, 0
    for j in range(alpha.size):
        count += alpha[j] != old[j]
    for j in range(alpha.size if count else 0):
        if alpha[j] != old[j]:
            total += alpha[j] - old[j]
            for p in range(table.outputs.shape[2]):
                t = table.outputs[y, j, p]
                beta[t] += (alpha[j] - old[j]) * table.values[y, j, p] * table.metric[t]
    for p in range(table.shared_outputs.shape[1]):
        t = table.shared_outputs[y, p]
        beta[t] += total * table.shared_values[y, p] * table.metric[t]
    return count > 0


def gradients(
    constraints: Constraints, labels: ndarray, scores: ndarray, intercept: ndarray
) -> ndarray:
    """Of shape (rows, constraints), from scores of shape (working outputs, rows)."""
    gradient = np.empty((len(labels), constraints.margins.shape[1]))
    fill_gradients(constraints, labels, scores, intercept, gradient)
    return gradient


@compiled(allocates=True)
def fill_gradients(
    table: Constraints, labels: ndarray, scores: ndarray, intercept: ndarray, gradient: ndarray
) -> None:
    scratch, tile = np.empty((2, RUN_LENGTH)), np.empty((_SHORT_RUN, len(scores)))
    start = 0
    while start < labels.size:
        y, stop = labels[start], end_of_run(labels, start, labels.size)
        if stop - start < _SHORT_RUN:
            stop = min(start + _SHORT_RUN, labels.size)
            for t in range(len(scores)):
                for i in range(start, stop):
                    tile[i - start, t] = scores[t, i] + intercept[t]
            for i in range(start, stop):
                _fill_row(table, labels[i], tile[i - start], gradient[i])
            start = stop
            continue
        shared, line = scratch[0, : stop - start], scratch[1, : stop - start]
        read_shared(table, y, scores, start, shared)
        for j in range(gradient.shape[1]):
            read_gradients(table, y, j, scores, intercept, start, shared, line)
            column = gradient[start:stop, j]
            for i in range(line.size):
                column[i] = line[i]
        start = stop


@compiled(inner=True)
def _fill_row(table: Constraints, y: int, outputs: ndarray, gradient: ndarray) -> None:
    shared, margins, places, values = 0.0, table.margins[y], table.outputs[y], table.values[y]
    for p in range(table.shared_outputs.shape[1]):
        shared += table.shared_values[y, p] * outputs[table.shared_outputs[y, p]]
    for j in range(gradient.size):
        gradient[j] = margins[j] - shared
    for p in range(places.shape[1]):
        for j in range(gradient.size):
            gradient[j] -= values[j, p] * outputs[places[j, p]]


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
