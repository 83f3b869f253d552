import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from allsvm.runtime import cholesky
from allsvm.runtime.vectors import ROTATION, TILE


@njit
def update(factor, size, scratch, signs):
    return cholesky.update(factor, size, scratch, signs)


def padded(matrix, n_lines):
    lines = np.zeros((n_lines, cholesky.stride_for.py_func(matrix.shape[1])))
    lines[: len(matrix), : matrix.shape[1]] = matrix
    return lines.ravel()


def factor_of(matrix):
    factor = np.full((len(matrix) + 2 * TILE) ** 2 // 2, np.nan)
    cholesky.factorise(padded(np.triu(matrix), len(matrix) + TILE), len(matrix), factor)
    return factor


def assert_solves(factor, matrix, right):
    found = np.r_[right, np.full(TILE, np.nan)]
    cholesky.solve(factor, len(matrix), found)
    np.testing.assert_allclose(found[: len(matrix)], np.linalg.solve(matrix, right), atol=1e-10)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(size=st.integers(1, 70), n_added=st.integers(0, TILE))
def test_a_factor_solves_its_system_before_and_after_an_update(size, n_added):
    random = np.random.default_rng(size)
    rows, right = random.normal(size=(size + TILE, size)), random.normal(size=size)
    before, after = (np.eye(size) + 3 * A.T @ A for A in (rows[n_added:], rows[TILE:]))
    after += 3 * rows[:n_added].T @ rows[:n_added]
    factor, signs = factor_of(before), np.where(np.arange(TILE) < n_added, 3.0, -3.0)
    assert_solves(factor, before, right)
    assert update(factor, size, padded(rows[:TILE], TILE + ROTATION), signs)
    assert_solves(factor, after, right)


def test_an_update_that_leaves_no_positive_matrix_is_refused():
    vectors = padded(np.eye(TILE, 3), TILE + ROTATION)
    assert not update(factor_of(np.eye(3)), 3, vectors, np.full(TILE, -1.0))
