"""Positive definite systems. SciPy's own wrappers of LAPACK keep other threads waiting."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address
from scipy.linalg import blas


@cache
def _potrf(dtype: np.dtype) -> Callable[..., None]:
    name = "spotrf" if dtype == np.float32 else "dpotrf"
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    whole = ctypes.POINTER(ctypes.c_int)
    return ctypes.CFUNCTYPE(None, ctypes.c_char_p, whole, ctypes.c_void_p, whole, whole)(address)


def factorise(matrix: np.ndarray) -> bool:
    """Overwrite a C-ordered matrix's upper triangle with U, where it was UᵀU, if there is a U."""
    assert matrix.flags.c_contiguous and matrix.shape[0] == matrix.shape[1] > 0
    size, failed = ctypes.c_int(len(matrix)), ctypes.c_int()
    _potrf(matrix.dtype)(b"L", size, matrix.ctypes.data, size, failed)
    return not failed.value


def solve_factorised(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    solve = blas.strsv if factor.dtype == np.float32 else blas.dtrsv
    return solve(factor.T, solve(factor.T, right, lower=True), lower=True, trans=True)
