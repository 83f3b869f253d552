"""The compiled loops behind a tile of kernel values. A tile is (vectors, rows)."""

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


@compiled(reorder=True)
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
def negative_l1_distances(vectors: ndarray, rows_transposed: ndarray, tile: ndarray) -> None:
    for a in range(tile.shape[0]):
        line = tile[a]
        line[:] = 0
        for k in range(vectors.shape[1]):
            value, feature = vectors[a, k], rows_transposed[k]
            for i in range(line.size):
                line[i] -= abs(feature[i] - value)


@compiled(allocates=True)
def add_sparse_matches(by_feature: tuple, by_row: tuple, l1: bool, tile: ndarray) -> None:
    """Add x·z, or what an overlap takes off ‖x‖₁ + ‖z‖₁, over features that are non-zero in both.

    `by_feature` is the vectors' CSC arrays and `by_row` the rows' CSR arrays.
    """
    feature_starts, vectors, vector_values = by_feature
    row_starts, features, row_values = by_row
    sums = np.zeros(tile.shape[0], tile.dtype)
    for i in range(tile.shape[1]):
        for entry in range(row_starts[i], row_starts[i + 1]):
            feature, x = features[entry], row_values[entry]
            # Unsigned indices spare Numba's check for negative ones.
            first, last = np.uint64(feature_starts[feature]), np.uint64(feature_starts[feature + 1])
            for match in range(first, last):
                z = vector_values[match]
                sums[np.uint32(vectors[match])] += abs(x) + abs(z) - abs(x - z) if l1 else x * z
        for a in range(sums.size):
            tile[a, i] += sums[a]
            sums[a] = 0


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


@compiled
def gather_upper(
    columns: ndarray, slots: ndarray, places: ndarray, first: int, last: int, gram: ndarray
) -> None:
    """gram[a, a:] ← columns[slots[a], places[a:]], for the lines in first:last that have a slot."""
    for a in range(first, last):
        if slots[a] >= 0:
            source, target = columns[slots[a]], gram[a]
            following = columns[max(slots[min(a + 1, last - 1)], 0)]
            for k in range(np.uint64(a), np.uint64(places.size)):
                prefetch(following, places[k])
                target[k] = source[np.uint64(places[k])]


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


@compiled
def count_terms(weights: ndarray, order: ndarray, chunk: int, starts: ndarray) -> None:
    """starts[c·T + t + 2] ← how many of chunk c's vectors have weight at output t."""
    for a in range(order.size):
        line, counts = weights[order[a]], starts[a // chunk * weights.shape[1] + 2 :]
        for t in range(line.size):
            counts[t] += line[t] != 0


@compiled
def list_terms(weights: ndarray, order: ndarray, chunk: int, lines: ndarray, terms: tuple) -> None:
    """Fill `terms`, whose starts are the running sum of what `count_terms` left."""
    starts, members, values = terms
    for a in range(order.size):
        line, ends = weights[order[a]], starts[a // chunk * weights.shape[1] + 1 :]
        for t in range(line.size):
            if line[t] != 0:
                members[ends[t]], values[ends[t]] = lines[a], line[t]
                ends[t] += 1


def add_products(tile: ndarray, first: int, terms: tuple, scores: ndarray) -> None:
    """scores += weightsᵀ @ tile[:, first:], skipping the weights that are zero."""
    _add_products(tile, first, terms, scores, np.empty(scores.shape[1], scores.dtype))


@compiled
def _add_products(
    tile: ndarray, first: int, terms: tuple, scores: ndarray, partial: ndarray
) -> None:
    starts, members, weights = terms
    width = scores.shape[1]
    left, right = first, first + width
    for group in range(starts.size - 1):
        k, end = starts[group], starts[group + 1]
        if k == end:
            continue
        line = scores[group % scores.shape[0]]
        # Many terms are summed apart: the total is larger, and would round each of them more.
        apart = end - k >= 12
        target = partial if apart else line
        for i in range(width if apart else 0):
            partial[i] = 0
        while k + 4 <= end:  # Four at a time, as loading and storing the target is the cost.
            a, b = tile[members[k], left:right], tile[members[k + 1], left:right]
            c, d = tile[members[k + 2], left:right], tile[members[k + 3], left:right]
            p, q, r, s = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            for i in range(width):
                target[i] += p * a[i] + q * b[i] + r * c[i] + s * d[i]
            k += 4
        while k < end:
            a, p = tile[members[k], left:right], weights[k]
            for i in range(width):
                target[i] += p * a[i]
            k += 1
        for i in range(width if apart else 0):
            line[i] += partial[i]


@compiled
def scatter(tile: ndarray, lines: ndarray, start: int, matrix: ndarray) -> None:
    """matrix[lines, start:] ← the first lines of `tile`"""
    for a in range(lines.size):
        source, target = tile[a], matrix[lines[a], start:]
        for i in range(source.size):
            target[i] = source[i]
