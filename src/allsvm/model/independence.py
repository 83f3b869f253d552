"""Checks what the bounds on float32 assume: that the terms of a sum round independently.

They do not where thousands of vectors are so alike, under the kernel, that their values are within
a few roundings of each other, as with a tiny gamma. Such an error belongs to a crowd of vectors and
not to a rare row, so the crowd's own rows show it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.matrices import as_floats
from allsvm.kernels.rounding import RowSizes, Terms, bound_of
from allsvm.model.sums import KernelSums
from allsvm.runtime.threads import Workers

# Fewer terms, of equal size, stay within their bound even if their errors have one sign.
_LONG_SUM = 1500
_N_PROBES = 48
# Independent errors stay under a fifth of their bound. The rest is room for rows between probes.
_SHARE_OF_BOUND = 0.3


def long_sums(coefficients: Any) -> ndarray:
    """The outputs that have enough terms to need the check."""
    if coefficients.shape[1] <= _LONG_SUM:
        return np.empty(0, np.int64)
    sizes, squares = abs(coefficients).sum(axis=1), (coefficients * coefficients).sum(axis=1)
    return np.flatnonzero(sizes * sizes > _LONG_SUM * squares)


def rounds_independently(
    sums: KernelSums, outputs: ndarray, X: Any, rows: ndarray, sizes: RowSizes
) -> bool:
    """Whether float32 would keep these outputs well within their bounds.

    X[rows] are the vectors of `sums` as rows, and `sizes` are theirs.
    """
    weights = sums.coefficients[outputs]
    weights = weights.toarray() if sparse.issparse(weights) else weights
    mass = np.abs(weights).sum(axis=0).cumsum()
    probes = mass.searchsorted((np.arange(_N_PROBES) + 0.5) / _N_PROBES * mass[-1])
    given, every = as_floats(X[rows[probes]]), slice(0, _N_PROBES)
    rough, fine = (replace(sums, coefficients=weights, precision=p) for p in ("float32", "float64"))
    exact = fine.at(given, every, Workers())
    errors = np.abs(rough.at(given, every, Workers()) - exact)
    for of_output, values, found in zip(weights, exact, errors, strict=True):
        terms = Terms(sizes, of_output[:, None])
        roundings = terms.deviations(rough.fastest.space.depth)[probes]
        bounds = bound_of(roundings + terms.of_totals(np.abs(values)), np.dtype(np.float32))
        if (found > _SHARE_OF_BOUND * bounds).any():
            return False
    return True
