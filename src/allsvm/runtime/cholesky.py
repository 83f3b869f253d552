"""Cholesky's method for compiled code. On a few hundred unknowns it is twice as fast as LAPACK.

The factor U, with UᵀU the matrix, is kept in *panels*: its columns in groups of `TILE`, each from
the top down to the diagonal, so that every product reads memory in order. Its diagonal is inverted.
"""

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled
from allsvm.runtime.vectors import (
    ROTATION,
    TILE,
    add_multiple,
    dot,
    set_multiple,
    tile_product,
    tile_rotate,
    tile_solve,
)

# A pivot under this share of its diagonal entry is rounding, and is raised to it.
_LEAST_PIVOT = 1e-14
# An update may leave this share of a pivot. The digits of the rest have cancelled.
_LEAST_LEFT = 1e-9


@compiled(inner=True)
def _panel(first_column: int) -> int:
    return first_column * (first_column + TILE) // 2


@compiled(inner=True)
def stride_for(size: int) -> int:
    """That of a matrix of this size, whose lines may then be written a whole tile past its end."""
    return size + -size % TILE + TILE


@compiled
def factorise(matrix: ndarray, size: int, factor: ndarray) -> None:
    """Of the upper triangle of `matrix`, which has lines of `stride_for` and is padded here."""
    stride, padded = stride_for(size), size + -size % TILE
    for k in range(size, padded):
        for i in range(padded):
            matrix[i * stride + k] = i == k
    for j in range(0, padded, TILE):
        for i in range(0, j + TILE, TILE):
            tile = _panel(j) + i * TILE
            tile_product(factor, tile, factor, _panel(i), factor, _panel(j), i)
            for k in range(TILE):
                line = tile + k * TILE
                set_multiple(factor, line, factor, line, -1.0)
                add_multiple(factor, line, matrix, (i + k) * stride + j, TILE, 1.0)
            if i < j:
                tile_solve(factor, tile, factor, _panel(i) + i * TILE)
            else:
                _factorise_tile(factor[tile:], matrix[j * stride + j :], stride)


@compiled(inner=True)
def _factorise_tile(tile: ndarray, original: ndarray, stride: int) -> None:
    for k in range(TILE):
        least = _LEAST_PIVOT * original[k * stride + k]
        inverse = 1 / np.sqrt(max(abs(tile[k * TILE + k]), least))
        for n in range(TILE):
            tile[k * TILE + n] = tile[k * TILE + n] * inverse if n > k else 0.0
        for n in range(k + 1, TILE):
            add_multiple(tile, n * TILE, tile, k * TILE, TILE, -tile[k * TILE + n])
        tile[k * TILE + k] = inverse


@compiled(inner=True)
def update(factor: ndarray, size: int, scratch: ndarray, signs: ndarray) -> bool:
    """Make it that of the matrix + Σ sign · v vᵀ, for `TILE` vectors, by Gill, Golub, Murray and
    Saunders's recurrence. Returns False, and leaves no factor, where rounding would spoil it.

    `scratch` has lines of `stride_for`: the vectors, and `ROTATION` more. All inputs are used up.
    """
    stride = stride_for(size)
    rotations = scratch[TILE * stride :]
    for j in range(0, size, TILE):
        tile_rotate(factor, _panel(j), scratch, j, rotations, 0, j, stride)
        for k in range(TILE):
            line, rotation = _panel(j) + (j + k) * TILE, rotations[(j + k) * ROTATION :]
            rotation[0] = inverse = factor[line + k]
            pivot = 1 / (inverse * inverse)
            for n in range(TILE):
                entry = scratch[n * stride + j + k]
                new = pivot + signs[n] * entry * entry
                if not new > _LEAST_LEFT * pivot:
                    return False
                share = signs[n] / new
                rotation[2 + 2 * n], rotation[3 + 2 * n] = entry, share * entry
                signs[n], pivot = share * pivot, new
            rotation[1] = np.sqrt(pivot)
            tile_rotate(factor, line, scratch, j, rotation, 0, 1, stride)
            factor[line + k] = 1 / rotation[1]
            for n in range(k):
                factor[line + n] = 0
    return True


@compiled
def solve(factor: ndarray, size: int, right: ndarray) -> None:
    """right ← (UᵀU)⁻¹ right. It is padded here."""
    while size % TILE:
        right[size], size = 0, size + 1
    for j in range(0, size, TILE):
        for i in range(j):
            add_multiple(right, j, factor, _panel(j) + i * TILE, TILE, -right[i])
        tile = factor[_panel(j) + j * TILE :]
        for k in range(TILE):
            right[j + k] *= tile[k * TILE + k]
            for n in range(k + 1, TILE):
                right[j + n] -= right[j + k] * tile[k * TILE + n]
    for j in range(size - TILE, -1, -TILE):
        tile = factor[_panel(j) + j * TILE :]
        for k in range(TILE - 1, -1, -1):
            for n in range(k + 1, TILE):
                right[j + k] -= right[j + n] * tile[k * TILE + n]
            right[j + k] *= tile[k * TILE + k]
        for i in range(j):
            right[i] -= dot(factor, _panel(j) + i * TILE, right, j, TILE)
