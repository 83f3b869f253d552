"""Positive definite and semi-definite systems."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import blas, lapack


@cache
def _dpotrf() -> Callable[..., None]:
    """LAPACK's Cholesky. SciPy's own wrapper holds the GIL, and keeps other threads waiting."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
    whole = ctypes.POINTER(ctypes.c_int)
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, whole, ctypes.c_void_p, whole, whole)(address)


def factorise(matrix: np.ndarray) -> bool:
    """Overwrite a C-ordered matrix's upper triangle with U, where it was UᵀU, if there is a U."""
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    assert matrix.shape[0] == matrix.shape[1] > 0
    size, failed = ctypes.c_int(len(matrix)), ctypes.c_int()
    _dpotrf()(b"L", size, matrix.ctypes.data, size, failed)
    return not failed.value


def solve_factorised(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    return blas.dtrsv(factor.T, blas.dtrsv(factor.T, right, lower=True), lower=True, trans=True)


def solve_semidefinite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A solution of the system, or of as much of it as has one."""
    factor, order, rank, _ = lapack.dpstrf(matrix, tol=1e-13 * matrix.diagonal().max())
    solution, order = np.zeros(len(right)), order[:rank] - 1
    if rank:
        solution[order] = lapack.dpotrs(factor[:rank, :rank], right[order])[0]
    return solution
