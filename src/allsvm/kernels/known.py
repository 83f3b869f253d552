"""scores += weightsᵀ @ kernel values that are in memory. The pace is that of reading them."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from allsvm.compiled import compiled, prefetch
from allsvm.kernels import loops
from allsvm.kernels.expansion import terms_of
from allsvm.lanes import BYTES, add, add_product, load, spread, store, width, zeros
from allsvm.resources import Workers, spans

_VALUES_WORTH_A_THREAD = 1e6
# Memory is read fastest in a few long runs.
_ROWS_A_TASK = 5120
# With fewer non-zero weights than this share, four lines have too few outputs in common.
_SPARSE, _SPARSE_LINES_A_TILE = 0.1, 64
# Summed apart, so many at a time: added one by one to a larger total, small terms would be rounded.
_LINES_A_SUM = 64


def add_known(
    matrix: ndarray,
    lines: ndarray,
    weights: ndarray,
    order: ndarray,
    scores: ndarray,
    workers: Workers,
) -> None:
    """scores += weights[order]ᵀ @ matrix[lines]"""
    factors = weights.take(order, axis=0).astype(matrix.dtype, copy=False)
    is_sparse = np.count_nonzero(factors != 0) <= _SPARSE * factors.size
    add_to = (_by_output if is_sparse else _by_fours)(matrix, lines, factors)
    (n_outputs, n_rows), most = scores.shape, _ROWS_A_TASK
    if n_rows * len(lines) > _VALUES_WORTH_A_THREAD:
        most = min(most, (n_rows + 1) // 2)

    def add_span(span: slice) -> None:
        change = np.zeros((n_outputs, span.stop - span.start), matrix.dtype)
        add_to(change, span.start)
        scores[:, span] += change

    workers.map(add_span, spans(n_rows, most))


def _by_output(matrix: ndarray, lines: ndarray, weights: ndarray) -> Callable[[ndarray, int], None]:
    terms = terms_of(weights, np.arange(len(lines)), lines, matrix.dtype, _SPARSE_LINES_A_TILE)
    return lambda sums, first: loops.add_products(matrix, first, terms, sums)


def _by_fours(matrix: ndarray, lines: ndarray, weights: ndarray) -> Callable[[ndarray, int], None]:
    lacking, n_outputs = -len(lines) % 4, weights.shape[1]
    starts = np.concatenate([lines, lines[-1:].repeat(lacking)]) * matrix.shape[1]
    weights = np.concatenate([weights, np.zeros((lacking, n_outputs), weights.dtype)])
    return lambda sums, first: _add_lines(
        matrix, starts, first, weights, sums, np.zeros_like(sums), np.empty(n_outputs + 1, np.int64)
    )


@compiled
def _add_lines(
    matrix: ndarray,
    starts: ndarray,
    first: int,
    weights: ndarray,
    total: ndarray,
    partial: ndarray,
    outputs: ndarray,
) -> None:
    """total[t, i] += Σ_a weights[a, t] · matrix.flat[starts[a] + first + i]

    `partial` is zero before and after.
    """
    for head in range(0, starts.size, _LINES_A_SUM):
        for a in range(head, min(head + _LINES_A_SUM, starts.size), 4):
            count = 0
            for t in range(len(total)):
                outputs[count] = t
                in_use = (weights[a, t] != 0) | (weights[a + 1, t] != 0)
                count += in_use | (weights[a + 2, t] != 0) | (weights[a + 3, t] != 0)
            _add_four(matrix, starts, first, weights, a, outputs[:count], partial)
        for t in range(len(total)):
            for i in range(total.shape[1]):
                total[t, i], partial[t, i] = total[t, i] + partial[t, i], 0


@compiled(inner=True)
def _add_four(
    matrix: ndarray,
    starts: ndarray,
    first: int,
    weights: ndarray,
    a: int,
    outputs: ndarray,
    sums: ndarray,
) -> None:
    """Each value is loaded once for all `outputs`, while the next four lines are fetched."""
    (n_outputs, n_rows), lanes, following = sums.shape, width(sums), min(a + 4, starts.size - 4)
    whole = n_rows - n_rows % lanes
    for i in range(0, whole, lanes):
        at = first + i
        for line in range(4):
            for offset in range(0, lanes, 64 * lanes // BYTES):
                prefetch(matrix, starts[np.uint64(following + line)] + at + offset)
        p, q = load(matrix, starts[a] + at), load(matrix, starts[a + 1] + at)
        r, s = load(matrix, starts[a + 2] + at), load(matrix, starts[a + 3] + at)
        for t in outputs:
            k = a * n_outputs + t
            value = add_product(zeros(sums), p, spread(weights, k))
            value = add_product(value, q, spread(weights, k + n_outputs))
            value = add_product(value, r, spread(weights, k + 2 * n_outputs))
            value = add_product(value, s, spread(weights, k + 3 * n_outputs))
            store(sums, t * n_rows + i, add(value, load(sums, t * n_rows + i)))
    for line in range(a, a + 4):
        for t in outputs:
            for i in range(whole, n_rows):
                sums[t, i] += weights[line, t] * matrix.flat[starts[line] + first + i]
