"""scores += weightsᵀ @ kernel values that are in memory. The pace is that of reading them."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray

from allsvm.kernels import loops
from allsvm.kernels.expansion import shuffled_order, terms_of
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES, add, add_product, aligned, load, spread, store, width, zeros
from allsvm.runtime.threads import Workers, spans

_VALUES_WORTH_A_THREAD = 1e6
# Memory is read fastest in a few long runs.
_ROWS_A_TASK = 5120
# With fewer non-zero weights than this share, four lines have too few outputs in common.
_SPARSE, _SPARSE_LINES_A_TILE = 0.1, 128
# Summed apart, so many at a time: added one by one to a larger total, small terms would be rounded.
_LINES_A_SUM = 64
_ROWS_A_FLOAT64_TILE = 1024


def add_known(
    matrix: ndarray,
    lines: ndarray,
    weights: ndarray,
    scores: ndarray,
    workers: Workers,
    rows: slice = slice(None),
) -> None:
    """scores[:, rows] += weightsᵀ @ matrix[lines, rows], leaving out the lines that are −1."""
    begin_adding_known(matrix, lines, weights, scores, workers, rows)()


def begin_adding_known(
    matrix: ndarray,
    lines: ndarray,
    weights: ndarray,
    scores: ndarray,
    workers: Workers,
    rows: slice,
) -> Callable[[], None]:
    """Returns a function that ends this `add_known`. Until then `scores` is the caller's."""
    if not (lines >= 0).any():
        return lambda: None
    first, last, _ = rows.indices(scores.shape[1])
    sum_over, most = _summer(matrix, lines, weights), _ROWS_A_TASK
    if (last - first) * len(lines) > _VALUES_WORTH_A_THREAD:
        most = min(most, (last - first + 1) // 2)
    caller_is_done = False

    def add_or_keep(tile: slice) -> tuple[slice, ndarray] | None:
        sums = sum_over(tile)
        if not caller_is_done:
            return tile, sums
        scores[:, tile] += sums
        return None

    def finish() -> None:
        nonlocal caller_is_done
        caller_is_done = True
        for tile, sums in filter(None, end()):
            scores[:, tile] += sums

    end = workers.begin(add_or_keep, spans(last, most, first))
    return finish


def sums_in_float64(
    matrix: ndarray, lines: ndarray, places: ndarray, weights: ndarray, workers: Workers
) -> ndarray:
    """matrix[lines][:, places].T @ weights, with no rounding beside that of the matrix."""
    order = np.argsort(places)
    places, sums = places[order], np.zeros((len(places), weights.shape[1]))

    def run(span: slice) -> None:
        tile = np.empty((_LINES_A_SUM, span.stop - span.start))
        total = np.zeros((weights.shape[1], tile.shape[1]))
        for some in spans(len(lines), _LINES_A_SUM):
            loops.gather(matrix, lines[some], places[span], tile)
            total += weights[some].T @ tile[: some.stop - some.start]
        sums[order[span]] = total.T

    workers.map(run, spans(len(places), _ROWS_A_FLOAT64_TILE))
    return sums


def _summer(matrix: ndarray, lines: ndarray, weights: ndarray) -> Callable[[slice], ndarray]:
    """A function that gives the sums over some rows."""
    patterns, n_outputs = np.empty(len(lines), np.uint16), weights.shape[1]
    n_lines, n_terms = _find_patterns(lines, weights, patterns)
    if n_terms <= _SPARSE * n_lines * n_outputs:
        order = np.flatnonzero(lines >= 0)[shuffled_order(n_lines)]
        terms = terms_of(weights, order, lines[order], matrix.dtype, _SPARSE_LINES_A_TILE)
        return partial(_sum_by_output, matrix, terms, n_outputs)
    # Lines with weight at the same outputs make up a four, and the fours are mixed.
    order, fours = np.argsort(patterns, kind="stable")[:n_lines], shuffled_order(-(-n_lines // 4))
    picked = np.empty(4 * len(fours), np.int64)
    factors = np.empty((len(picked), n_outputs), matrix.dtype)
    _arrange(lines, weights, order, fours, picked, factors)
    return partial(_sum_by_fours, matrix, picked * matrix.shape[1], factors)


def _sum_by_output(matrix: ndarray, terms: tuple, n_outputs: int, rows: slice) -> ndarray:
    sums = np.zeros((n_outputs, rows.stop - rows.start), matrix.dtype)
    loops.add_products(matrix, rows.start, terms, sums)
    return sums


def _sum_by_fours(matrix: ndarray, starts: ndarray, weights: ndarray, rows: slice) -> ndarray:
    n_outputs, n_rows = weights.shape[1], rows.stop - rows.start
    total, part = aligned(matrix.dtype, n_outputs * n_rows, n_outputs * n_rows)
    total, part = total.reshape(n_outputs, n_rows), part.reshape(n_outputs, n_rows)
    _sum_lines(matrix, starts, rows.start, weights, total, part, np.empty(n_outputs + 1, np.int64))
    return total


@compiled
def _find_patterns(lines: ndarray, weights: ndarray, patterns: ndarray) -> tuple[int, int]:
    """A bit for each output that has weight, folded to 16. Lines that are left out sort last.

    Returns the number of the others, and of their non-zero weights.
    """
    n_lines, n_terms = 0, 0
    for a in range(lines.size):
        pattern, count = 0, 0
        for t in range(weights.shape[1]):
            pattern |= (weights[a, t] != 0) << (t & 15)
            count += weights[a, t] != 0
        patterns[a] = min(pattern, 0xFFFE) if lines[a] >= 0 else 0xFFFF
        n_lines, n_terms = n_lines + (lines[a] >= 0), n_terms + count * (lines[a] >= 0)
    return n_lines, n_terms


@compiled
def _arrange(
    lines: ndarray,
    weights: ndarray,
    order: ndarray,
    fours: ndarray,
    picked: ndarray,
    factors: ndarray,
) -> None:
    """The last line fills what is left of its four, with no weight."""
    for k in range(picked.size):
        place = 4 * fours[k // 4] + k % 4
        a = order[min(place, order.size - 1)]
        picked[k] = lines[a]
        for t in range(weights.shape[1]):
            factors[k, t] = weights[a, t] if place < order.size else 0


@compiled
def _sum_lines(
    matrix: ndarray,
    starts: ndarray,
    first: int,
    weights: ndarray,
    total: ndarray,
    part: ndarray,
    outputs: ndarray,
) -> None:
    """total[t, i] ← Σ_a weights[a, t] · matrix.flat[starts[a] + first + i]"""
    total[:], part[:] = 0, 0
    for head in range(0, starts.size, _LINES_A_SUM):
        for a in range(head, min(head + _LINES_A_SUM, starts.size), 4):
            count = 0
            for t in range(len(total)):
                outputs[count] = t
                in_use = (weights[a, t] != 0) | (weights[a + 1, t] != 0)
                count += in_use | (weights[a + 2, t] != 0) | (weights[a + 3, t] != 0)
            _add_four(matrix, starts, first, weights, a, outputs[:count], part)
        for t in range(len(total)):
            for i in range(total.shape[1]):
                total[t, i], part[t, i] = total[t, i] + part[t, i], 0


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
