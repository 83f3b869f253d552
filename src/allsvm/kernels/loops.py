"""The compiled loops behind a tile of kernel values. A tile is (vectors, rows)."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import SQUARE, power_of_two, transpose


@compiled
def radial(tile: ndarray, vector_norms: ndarray, row_norms: ndarray) -> None:
    """tile ← 2^(tile − norm − norm)"""
    for a in range(tile.shape[0]):
        line, norm = tile[a], vector_norms[a]
        for i in range(line.size):
            line[i] = power_of_two(line[i] - norm - row_norms[i])


@compiled(reorder=True, sees_nan=True)
def shift_and_scale(
    X: ndarray, rows: ndarray, centre: ndarray, scale: float, out: ndarray, norms: ndarray
) -> None:
    """out ← (X[rows] − centre) × scale, and norms ← ½‖out‖²."""
    for i in range(rows.size):
        source, target, total = X[rows[i]], out[i], 0.0
        for k in range(centre.size):
            target[k] = (source[k] - centre[k]) * scale
        # Beside a store, the order of this sum would depend on where the arrays lie in memory.
        for k in range(centre.size):
            value = (source[k] - centre[k]) * scale
            total += value * value
        norms[i] = total / 2


@compiled
def gather(matrix: ndarray, rows: ndarray, columns: ndarray, out: ndarray) -> None:
    """out ← matrix[rows][:, columns]"""
    for i in range(rows.size):
        source, target = matrix[rows[i]], out[i]
        for k in range(columns.size):
            target[k] = source[np.uint64(columns[k])]


@compiled
def reorder_columns(matrix: ndarray, order: ndarray, spare: ndarray) -> None:
    """matrix[:, : len(order)] ← matrix[:, order], in place. `spare` is as long as `order`."""
    for i in range(len(matrix)):
        line = matrix[i]
        for k in range(order.size):
            spare[k] = line[k]
        for run in range(0, order.size, 16):
            prefetch(matrix, (i + 1) * line.size + run)
            for k in range(np.uint64(run), np.uint64(min(run + 16, order.size))):
                line[k] = spare[order[k]]


def mirror(gram: ndarray, lines: slice, columns: slice) -> None:
    """Copy this part of the upper triangle into the lower. Both slices begin on a `SQUARE`."""
    _mirror(gram, np.arange(lines.stop), lines.start, columns.start, columns.stop)


@compiled
def _mirror(gram: ndarray, numbers: ndarray, top: int, first: int, last: int) -> None:
    n, bottom = len(gram), numbers.size
    side = 4 * SQUARE  # Whole cache lines are read and written together.
    for left in range(top, bottom, side):
        for a in range(max(first, left), last, SQUARE):
            for k in range(left, min(left + side, a + SQUARE, bottom), SQUARE):
                if k + SQUARE <= min(a, bottom) and a + SQUARE <= last:
                    transpose(gram, numbers[k:], a, gram, a * n + k, n)
                    continue
                for line in range(a, min(a + SQUARE, last)):
                    for place in range(k, min(k + SQUARE, line, bottom)):
                        gram[line, place] = gram[place, line]


class Entries(NamedTuple):
    """The non-zero weights of an expansion, a chunk of vectors at a time and by output within it.

    Those of chunk c and output t, of T outputs, are `starts[c·T + t]:starts[c·T + t + 1]`.
    """

    starts: ndarray
    vectors: ndarray  # Counted from the chunk's first.
    weights: ndarray
    chunk: int  # How many vectors one has.


@compiled
def count_entries(weights: ndarray, chunk: int, starts: ndarray) -> None:
    """starts[c·T + t + 2] ← how many of chunk c's vectors have weight at output t."""
    for a in range(len(weights)):
        line, counts = weights[a], starts[a // chunk * weights.shape[1] + 2 :]
        for t in range(line.size):
            counts[t] += line[t] != 0


@compiled
def list_entries(weights: ndarray, entries: Entries) -> None:
    """Fill `entries`, whose starts are the running sum of what `count_entries` left."""
    chunk = entries.chunk
    for a in range(len(weights)):
        line, ends = weights[a], entries.starts[a // chunk * weights.shape[1] + 1 :]
        for t in range(line.size):
            if line[t] != 0:
                entries.vectors[ends[t]], entries.weights[ends[t]] = a % chunk, line[t]
                ends[t] += 1


@compiled
def add_products(
    tile: ndarray, entries: Entries, first: int, scores: ndarray, partial: ndarray
) -> None:
    """scores += weightsᵀ @ tile, for the chunk whose entries begin at `starts[first]`."""
    for t in range(len(scores)):
        own = slice(entries.starts[first + t], entries.starts[first + t + 1])
        add_lines(tile, 0, entries.vectors[own], entries.weights[own], scores[t], partial)


@compiled(inner=True)
def add_lines(
    matrix: ndarray, left: int, lines: ndarray, weights: ndarray, total: ndarray, partial: ndarray
) -> None:
    """total += weights @ matrix[lines, left:]. `partial` is scratch as long as `total`."""
    # Many terms are summed apart: the total is larger, and would round each of them more.
    apart, whole = lines.size >= 12, lines.size - lines.size % 4
    target = partial if apart else total
    for i in range(total.size if apart else 0):
        partial[i] = 0
    for k in range(0, whole, 4):  # Four at a time, as loading and storing the target is the cost.
        a, b = matrix[lines[k], left:], matrix[lines[k + 1], left:]
        c, d = matrix[lines[k + 2], left:], matrix[lines[k + 3], left:]
        p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in range(total.size):
            target[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
    for k in range(whole, lines.size):
        a, p = matrix[lines[k], left:], weights[k]
        for i in range(total.size):
            target[i] += p * a[i]
    for i in range(total.size if apart else 0):
        total[i] += partial[i]


@compiled
def scatter(tile: ndarray, lines: ndarray, start: int, matrix: ndarray) -> None:
    """matrix[lines, start:] ← the first lines of `tile`"""
    for a in range(lines.size):
        source, target = tile[a], matrix[lines[a], start:]
        for i in range(source.size):
            target[i] = source[i]
