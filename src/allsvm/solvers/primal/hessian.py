"""Newton's direction. The Hessian is I + σ Σ a aᵀ, with one a = code ⊗ x for each *free move*.

It is factored as it stands, or by Woodbury's identity through the moves' own Gram matrix, whichever
is cheaper. The intercept has no part in I, and gets a small `damping` in its place.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import is_below
from allsvm.runtime.cholesky import factorise, solve, stride_for, update
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import TILE, add_multiple, dot, set_multiple, tile_product
from allsvm.solvers.primal.features import add_row, centre_outputs, make_canonical, score
from allsvm.solvers.primal.working import Working

# Rows whose products are summed in registers before they are added to the Hessian.
BATCH = 64


class Moves(NamedTuple):
    """The ways in which the multipliers follow the model, which are orthonormal.

    Move m is of row `rows[m]`, and its code has the entries `starts[m]:starts[m + 1]`. Moves of one
    code are of one `kind`. The arrays are longer than they need be.
    """

    rows: ndarray
    kinds: ndarray
    starts: ndarray
    outputs: ndarray  # (entries,), like all that follow
    values: ndarray
    order: ndarray  # Scratch.
    owners: ndarray  # Scratch.


class Scratch(NamedTuple):
    matrix: ndarray
    factor: ndarray
    right: ndarray
    panels: ndarray  # A tile, and a batch of rows.
    rare: ndarray  # (rare features,), zeros
    ends: ndarray  # (kinds or outputs,)


@compiled(inner=True)
def is_free(alpha: float, upper: float) -> bool:
    return (alpha > 0) & (alpha < upper)


@compiled(inner=True)
def find_moves(
    table: Constraints, working: Working, alpha: ndarray, moves: Moves, n_kinds: int
) -> int:
    """Returns how many there are."""
    free, n_free, count, entry, k, is_full = moves.order, 0, 0, 0, -1, False
    for v in range(alpha.size):  # With no branch, which could not be foreseen.
        free[n_free] = v
        n_free += is_free(alpha[v], working.upper[v])
    moves.starts[0] = 0
    for v in free[:n_free]:
        if table.is_max and working.members[v] != k:
            k, total = working.members[v], 0.0
            for other in range(working.starts[k], working.starts[k + 1]):
                total += alpha[other]
            is_full = not is_below(total, working.upper[v])
            if is_full:
                count = _append_trades(table, working, k, alpha, moves, count, n_kinds)
        if not is_full:
            y, j, entry = (
                working.labels[working.members[v]],
                working.columns[v],
                moves.starts[count],
            )
            for p in range(table.shared_outputs.shape[1]):
                moves.outputs[entry] = table.shared_outputs[y, p]
                moves.values[entry], entry = table.shared_values[y, p], entry + 1
            moves.starts[count + 1] = _append_own(table, y, j, 1.0, moves, entry)
            moves.kinds[count] = y * table.margins.shape[1] + j
            moves.rows[count], count = working.rows[working.members[v]], count + 1
    return count


@compiled(inner=True)
def _append_trades(
    table: Constraints,
    working: Working,
    k: int,
    alpha: ndarray,
    moves: Moves,
    count: int,
    n_kinds: int,
) -> int:
    """The moves that keep a full row's sum. Haar's basis of them has few entries."""
    y, first, last = working.labels[k], working.starts[k], working.starts[k + 1]
    n_used, size, entry = 0, 1, np.int64(moves.starts[count])
    for v in range(first, last):
        n_used += alpha[v] > 0
    while size < n_used:
        for left in range(0, n_used - size, 2 * size):
            other, rank, mix = min(size, n_used - left - size), -left, 0
            norm = np.sqrt(size * other / (size + other))
            for v in range(first, last):
                if alpha[v] > 0 and 0 <= rank < size + other:
                    share = norm / size if rank < size else -norm / other
                    entry = _append_own(table, y, working.columns[v], share, moves, entry)
                    mix = (mix * 211 + moves.outputs[entry - 1] + 1) & 0xFFFFFFFF
                rank += alpha[v] > 0
            moves.rows[count], moves.kinds[count] = working.rows[k], mix % n_kinds
            moves.starts[count + 1], count = entry, count + 1
        size *= 2
    return count


@compiled(inner=True)
def _append_own(table: Constraints, y: int, j: int, share: float, moves: Moves, entry: int) -> int:
    for p in range(table.outputs.shape[2]):
        moves.outputs[entry + p] = table.outputs[y, j, p]
        moves.values[entry + p] = share * table.values[y, j, p]
    return entry + table.outputs.shape[2]


@compiled(inner=True)
def _read(rows: Rows, moves: Moves, m: int, weights: ndarray) -> float:
    total = 0.0
    for e in range(moves.starts[m], moves.starts[m + 1]):
        total += moves.values[e] * score(rows, moves.rows[m], weights, moves.outputs[e])
    return total


@compiled(inner=True)
def _add(rows: Rows, moves: Moves, m: int, weights: ndarray, amount: float) -> None:
    for e in range(moves.starts[m], moves.starts[m + 1]):
        add_row(rows, moves.rows[m], weights, moves.outputs[e], amount * moves.values[e])


@compiled
def add_product(
    rows: Rows, moves: Moves, first: int, last: int, sigma: float, vector: ndarray, total: ndarray
) -> None:
    """total += σ Σ a aᵀ vector, over these moves"""
    for m in range(first, last):
        _add(rows, moves, m, total, sigma * _read(rows, moves, m, vector))


@compiled(inner=True)
def _group(keys: ndarray, n_keys: int, order: ndarray, ends: ndarray) -> None:
    """A counting sort. The places of each key's entries are in `order`, up to its `ends`."""
    total = 0
    for key in range(n_keys):
        ends[key] = 0
    for key in keys:
        ends[key] += 1
    for key in range(n_keys):
        ends[key], total = total, total + ends[key]
    for place in range(keys.size):
        order[ends[keys[place]]] = place
        ends[keys[place]] += 1


@compiled(inner=True)
def factorise_by_features(
    table: Constraints,
    rows: Rows,
    moves: Moves,
    count: int,
    sigma: float,
    damping: float,
    n_solved: int,
    scratch: Scratch,
) -> None:
    """For rows with no rare features.

    Where the codes sum to zero, so do the weights. `n_solved` may then leave out the last output:
    the unknowns are the others' differences from it.
    """
    used, matrix = rows.constant + 1, scratch.matrix
    size, first = n_solved * used, 0
    stride = stride_for(size)
    for i in range(stride):
        line = matrix[i * stride + max(i - TILE, 0) : (i + 1) * stride]
        for k in range(line.size):
            line[k] = 0
    _group(moves.kinds[:count], scratch.ends.size, moves.order, scratch.ends)
    for last in range(1, count + 1):
        if last in (count, first + BATCH) or not _are_alike(
            moves, moves.order[first], moves.order[last]
        ):
            _add_batch(rows, moves, moves.order[first:last], sigma, scratch, size)
            first = last
    if table.metric[-1] < 0:
        _centre_matrix(matrix, size, stride, used)
    share = (rows.n_outputs - n_solved) / rows.n_outputs
    for i in range(size):
        own = damping if i % used == rows.constant else 1.0
        matrix[i * stride + i] += own
        for other in range(i, size if share else i, used):
            matrix[i * stride + other] -= share * own
    factorise(matrix, size, scratch.factor)


@compiled(inner=True)
def update_by_features(
    table: Constraints,
    rows: Rows,
    working: Working,
    changed: ndarray,
    is_in: ndarray,
    sigma: float,
    n_solved: int,
    scratch: Scratch,
) -> bool:
    """Under "sum", put the `changed` multipliers in that factor, or take them out, as `is_in` says.

    Returns whether there still is a factor.
    """
    used, width, lines = rows.constant + 1, rows.dense.shape[1], scratch.matrix
    size, signs, n_shared = n_solved * used, scratch.panels, table.shared_outputs.shape[1]
    stride = stride_for(size)
    for first in range(0, changed.size, TILE):
        for k in range(TILE * stride):
            lines[k] = 0
        for n in range(TILE):
            v = changed[min(first + n, changed.size - 1)]
            signs[n] = 0.0 if first + n >= changed.size else sigma if is_in[v] else -sigma
            y, j, i = (
                working.labels[working.members[v]],
                working.columns[v],
                working.rows[working.members[v]],
            )
            for p in range(-n_shared, table.outputs.shape[2]):
                t = table.shared_outputs[y, p] if p < 0 else table.outputs[y, j, p]
                value = table.shared_values[y, p] if p < 0 else table.values[y, j, p]
                if t < n_solved:
                    add_multiple(lines, n * stride + t * used, rows.dense, i * width, width, value)
            for k in range(used if table.metric[-1] < 0 else 0):
                centre_outputs(lines[n * stride + k : n * stride + size : used])
        if not update(scratch.factor, size, lines, signs):
            return False
    return True


@compiled(inner=True)
def solve_by_features(rows: Rows, n_solved: int, scratch: Scratch, vector: ndarray) -> None:
    """vector ← Hessian⁻¹ vector, by that factor"""
    used, width, right = rows.constant + 1, rows.dense.shape[1], scratch.right
    for t in range(n_solved):
        for k in range(used):
            right[t * used + k] = vector[t * width + k]
    solve(scratch.factor, n_solved * used, right)
    share = (rows.n_outputs - n_solved) / rows.n_outputs
    for k in range(used):
        mean = 0.0
        for t in range(n_solved):
            mean += share * right[t * used + k]
        for t in range(rows.n_outputs):
            vector[t * width + k] = (right[t * used + k] if t < n_solved else 0.0) - mean


@compiled(inner=True)
def _are_alike(moves: Moves, m: int, other: int) -> bool:
    a, b, length = moves.starts[m], moves.starts[other], moves.starts[m + 1] - moves.starts[m]
    if moves.starts[other + 1] - b != length:
        return False
    for e in range(length):
        if (
            moves.outputs[a + e] != moves.outputs[b + e]
            or moves.values[a + e] != moves.values[b + e]
        ):
            return False
    return True


@compiled(inner=True)
def _add_batch(
    rows: Rows, moves: Moves, batch: ndarray, sigma: float, scratch: Scratch, size: int
) -> None:
    """Moves of one code add (code codeᵀ) ⊗ Σ x xᵀ. The rows' padding adds zeros next door."""
    width, used, panels, depth = rows.dense.shape[1], rows.constant + 1, scratch.panels, batch.size
    stride = stride_for(size)
    for n in range(depth):
        start = moves.rows[batch[n]] * width
        for a in range(0, width, TILE):
            set_multiple(panels, (TILE + n) * TILE + a * depth, rows.dense, start + a, 1.0)
    first, last, skip = moves.starts[batch[0]], moves.starts[batch[0] + 1], TILE * TILE
    for a in range(0, width, TILE):
        for b in range(a if last - first == 1 else 0, width, TILE):
            tile_product(panels, 0, panels, skip + a * depth, panels, skip + b * depth, depth)
            for e in range(first, last):
                for f in range(first, last):
                    s, t = np.int64(moves.outputs[e]), np.int64(moves.outputs[f])
                    if t * used < size and (s < t or (s == t and a <= b)):
                        corner = (s * used + a) * stride + t * used + b
                        factor = sigma * moves.values[e] * moves.values[f]
                        for k in range(min(TILE, used - a)):
                            line = corner + k * stride
                            add_multiple(scratch.matrix, line, panels, k * TILE, TILE, factor)


@compiled(inner=True)
def _centre_matrix(matrix: ndarray, size: int, stride: int, used: int) -> None:
    """Gives the codes their constant, on both sides."""
    for i in range(size):
        for k in range(i):
            matrix[i * stride + k] = matrix[k * stride + i]
    for i in range(size):
        for k in range(used):
            centre_outputs(matrix[i * stride + k : i * stride + size : used])
    for k in range(used):
        for i in range(size):
            centre_outputs(matrix[k * stride + i : size * stride : used * stride])


@compiled(inner=True)
def solve_by_moves(
    table: Constraints,
    rows: Rows,
    moves: Moves,
    count: int,
    sigma: float,
    damping: float,
    scratch: Scratch,
    vector: ndarray,
) -> None:
    """vector ← Hessian⁻¹ vector"""
    width, matrix, right, stride = (
        rows.dense.shape[1],
        scratch.matrix,
        scratch.right,
        stride_for(count),
    )
    of_constant = vector[rows.constant : rows.n_outputs * width : width]
    for t in range(rows.n_outputs):
        of_constant[t] /= damping
    for m in range(count):
        line = matrix[m * stride + m - m % TILE : (m + 1) * stride]
        for k in range(line.size):
            line[k] = 0
        matrix[m * stride + m], right[m] = 1 / sigma, _read(rows, moves, m, vector)
        for e in range(moves.starts[m], moves.starts[m + 1]):
            moves.owners[e] = m
    _group(moves.outputs[: moves.starts[count]], rows.n_outputs, moves.order, scratch.ends)
    extra, first = np.float64(rows.dense[0, rows.constant]) ** 2 * (1 / damping - 1), 0
    for t in range(rows.n_outputs):
        entries, first = moves.order[first : scratch.ends[t]], scratch.ends[t]
        _add_products(rows, moves, entries, table.metric[t], extra, scratch, stride)
    factorise(matrix, count, scratch.factor)
    solve(scratch.factor, count, right)
    for t in range(rows.n_outputs):
        of_constant[t] *= damping
    for m in range(count):
        _add(rows, moves, m, vector, -right[m])
    for t in range(rows.n_outputs):
        of_constant[t] /= damping
    make_canonical(table, rows, vector)


@compiled(inner=True)
def _add_products(
    rows: Rows,
    moves: Moves,
    entries: ndarray,
    metric: float,
    extra: float,
    scratch: Scratch,
    stride: int,
) -> None:
    """What one output adds to the Gram matrix of the moves whose codes have these entries there."""
    width, has_rare, rare = rows.dense.shape[1], rows.values.size > 0, scratch.rare
    for a in range(entries.size):
        m, value = moves.owners[entries[a]], metric * moves.values[entries[a]]
        i, line = moves.rows[m], scratch.matrix[m * stride :]
        if has_rare:
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                rare[rows.columns[entry]] += rows.values[entry]
        while a and moves.owners[entries[a - 1]] == m:  # A code may name an output twice.
            a -= 1
        for e in entries[a:]:
            other = moves.rows[moves.owners[e]]
            product = extra + dot(rows.dense, i * width, rows.dense, other * width, width)
            if has_rare:
                for entry in range(rows.starts[other], rows.starts[other + 1]):
                    product += rare[rows.columns[entry]] * rows.values[entry]
            line[moves.owners[e]] += value * moves.values[e] * product
        if has_rare:
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                rare[rows.columns[entry]] = 0
