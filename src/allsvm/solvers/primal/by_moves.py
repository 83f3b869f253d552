"""Newton's direction by Woodbury's identity, from the Gram matrix of the free moves."""

from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.linear import Rows
from allsvm.problem.constraints import Constraints
from allsvm.runtime.cholesky import factorise, solve, stride_for
from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import TILE, dot
from allsvm.solvers.primal.moves import (
    Moves,
    Scratch,
    add_move,
    group,
    read_move,
)


@compiled(inner=True, inline=False)
def solve_by_moves(
    table: Constraints, rows: Rows, moves: Moves, scratch: Scratch, now: Any, vector: ndarray
) -> None:
    """vector ← Hessian⁻¹ vector, but for `make_canonical`"""
    width, matrix, right = rows.dense.shape[1], scratch.matrix, scratch.right
    count, damping, stride = now.n_moves, now.damping, stride_for(now.n_moves)
    of_constant = vector[rows.constant : rows.n_outputs * width : width]
    for t in range(rows.n_outputs):
        of_constant[t] /= damping
    for m in range(count):
        line = matrix[m * stride + m - m % TILE : (m + 1) * stride]
        for k in range(line.size):
            line[k] = 0
        matrix[m * stride + m], right[m] = 1 / moves.sigmas[m], read_move(rows, moves, m, vector)
        for e in range(moves.starts[m], moves.starts[m + 1]):
            moves.owners[e] = m
    group(moves.outputs[: moves.starts[count]], rows.n_outputs, moves.order, scratch.ends)
    square, first = np.float64(rows.dense[0, rows.constant]) ** 2, 0
    for t in range(rows.n_outputs):
        entries, first = moves.order[first : scratch.ends[t]], scratch.ends[t]
        share = 1.0 if t < rows.n_weighted else 0.0
        of_features, extra = (
            table.metric[t] * share,
            table.metric[t] * square * (1 / damping - share),
        )
        _add_products(rows, moves, entries, of_features, extra, scratch, stride)
    factorise(matrix, count, scratch.factor)
    solve(scratch.factor, count, right)
    for t in range(rows.n_outputs):
        of_constant[t] *= damping
    for m in range(count):
        add_move(rows, moves, m, vector, -right[m])
    for t in range(rows.n_outputs):
        of_constant[t] /= damping


@compiled(inner=True)
def _add_products(
    rows: Rows,
    moves: Moves,
    entries: ndarray,
    of_features: float,
    extra: float,
    scratch: Scratch,
    stride: int,
) -> None:
    """Add one output's part for these entries of codes. Its kernel is of_features × x·z + extra."""
    width, has_rare, rare = rows.dense.shape[1], rows.values.size > 0, scratch.rare
    for a in range(entries.size):
        m, value = moves.owners[entries[a]], moves.values[entries[a]]
        i, line = moves.rows[m], scratch.matrix[m * stride :]
        if has_rare:
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                rare[rows.columns[entry]] += rows.values[entry]
        while a and moves.owners[entries[a - 1]] == m:  # A code may name an output twice.
            a -= 1
        for e in entries[a:]:
            other = moves.rows[moves.owners[e]]
            product = dot(rows.dense, i * width, rows.dense, other * width, width)
            if has_rare:
                for entry in range(rows.starts[other], rows.starts[other + 1]):
                    product += rare[rows.columns[entry]] * rows.values[entry]
            line[moves.owners[e]] += value * moves.values[e] * (of_features * product + extra)
        if has_rare:
            for entry in range(rows.starts[i], rows.starts[i + 1]):
                rare[rows.columns[entry]] = 0
