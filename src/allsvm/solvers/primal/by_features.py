"""Newton's direction from a Cholesky factor of the Hessian itself, for rows with no rare features.

Where the codes sum to zero, so do the weights. `n_solved` may then leave out the last output: the
unknowns are the others' differences from it.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.runtime.cholesky import factorise, solve, stride_for, update
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import TILE, add_multiple, set_multiple, tile_product
from allsvm.solvers.primal.features import centre_outputs
from allsvm.solvers.primal.moves import BATCH, Moves, Scratch, group
from allsvm.solvers.primal.proximal import sigma_of
from allsvm.solvers.primal.working import Working


@compiled(inner=True, inline=False)
def factorise_by_features(
    table: Constraints, rows: Rows, moves: Moves, scratch: Scratch, now: Any
) -> None:
    used, matrix, count = rows.constant + 1, scratch.matrix, now.n_moves
    size, first = now.n_solved * used, 0
    stride = stride_for(size)
    for i in range(stride):
        line = matrix[i * stride + max(i - TILE, 0) : (i + 1) * stride]
        for k in range(line.size):
            line[k] = 0
    group(moves.kinds[:count], scratch.ends.size, moves.order, scratch.ends)
    for last in range(1, count + 1):
        if last in (count, first + BATCH) or not _are_alike(
            moves, moves.order[first], moves.order[last]
        ):
            _add_batch(rows, moves, moves.order[first:last], scratch, size)
            first = last
    if table.metric[-1] < 0:
        _centre_matrix(matrix, size, stride, used)
    for i in range(rows.n_weighted * used, size):  # These outputs have only the constant.
        for other in range(0 if i % used == rows.constant else size):
            matrix[min(i, other) * stride + max(i, other)] = 0
    share = (rows.n_outputs - now.n_solved) / rows.n_outputs
    for i in range(size):
        own = now.damping if i % used == rows.constant else 1.0
        matrix[i * stride + i] += own
        for other in range(i, size if share else i, used):
            matrix[i * stride + other] -= share * own
    factorise(matrix, size, scratch.factor)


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
def _add_batch(rows: Rows, moves: Moves, batch: ndarray, scratch: Scratch, size: int) -> None:
    """Moves of one code add (code codeᵀ) ⊗ Σ σ x xᵀ. Their padding adds zeros next door."""
    width, used, panels, depth = rows.dense.shape[1], rows.constant + 1, scratch.panels, batch.size
    stride = stride_for(size)
    for n in range(depth):
        start, root = moves.rows[batch[n]] * width, np.sqrt(moves.sigmas[batch[n]])
        for a in range(0, width, TILE):
            set_multiple(panels, (TILE + n) * TILE + a * depth, rows.dense, start + a, root)
    first, last, skip = moves.starts[batch[0]], moves.starts[batch[0] + 1], TILE * TILE
    for a in range(0, width, TILE):
        for b in range(a if last - first == 1 else 0, width, TILE):
            tile_product(panels, 0, panels, skip + a * depth, panels, skip + b * depth, depth)
            for e in range(first, last):
                for f in range(first, last):
                    s, t = np.int64(moves.outputs[e]), np.int64(moves.outputs[f])
                    if t * used < size and (s < t or (s == t and a <= b)):
                        corner = (s * used + a) * stride + t * used + b
                        factor = moves.values[e] * moves.values[f]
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


@compiled(inner=True, inline=False)
def update_by_features(
    table: Constraints,
    rows: Rows,
    working: Working,
    changed: ndarray,
    is_in: ndarray,
    scratch: Scratch,
    now: Any,
) -> bool:
    """Under "sum", put the `changed` multipliers in that factor, or take them out, as `is_in` says.

    Returns whether there still is a factor.
    """
    used, width, lines = rows.constant + 1, rows.dense.shape[1], scratch.matrix
    size, signs, n_shared = now.n_solved * used, scratch.panels, table.shared_outputs.shape[1]
    stride = stride_for(size)
    for first in range(0, changed.size, TILE):
        for at in range(TILE * stride):
            lines[at] = 0
        for n in range(TILE):
            v = changed[min(first + n, changed.size - 1)]
            sigma = sigma_of(working, v, now.sigma) if first + n < changed.size else 0.0
            signs[n], k = sigma if is_in[v] else -sigma, working.members[v]
            y, j, i = working.labels[k], working.columns[v], working.rows[k]
            for p in range(-n_shared, table.outputs.shape[2]):
                t = table.shared_outputs[y, p] if p < 0 else table.outputs[y, j, p]
                value = table.shared_values[y, p] if p < 0 else table.values[y, j, p]
                at = n * stride + t * used
                if t >= rows.n_weighted:
                    lines[at + rows.constant] += value * rows.dense[i, rows.constant]
                elif t < now.n_solved:
                    add_multiple(lines, at, rows.dense, i * width, width, value)
            for at in range(n * stride, n * stride + used * (table.metric[-1] < 0)):
                centre_outputs(lines[at : n * stride + size : used])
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
