"""Checks what the bounds on float32 assume: that the terms of a sum round independently.

They do not where thousands of vectors are so alike, under the kernel, that their values are within
a few roundings of each other, as with a tiny gamma. Such an error belongs to a crowd of vectors and
not to a rare row, so the crowd's own rows show it. It is largest at those nearest to the centre, at
which the values are most alike.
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
# The errors of so many probes must stay under this share of their bound, as independent ones do.
# The rest is room for the rows between probes, so a second, closer look needs less.
_LOOKS = (48, 0.2), (768, 0.5)


def long_sums(coefficients: Any) -> ndarray:
    """The outputs that have enough terms to need the check."""
    if coefficients.shape[1] <= _LONG_SUM:
        return np.empty(0, np.int64)
    sizes, squares = abs(coefficients).sum(axis=1), (coefficients * coefficients).sum(axis=1)
    return np.flatnonzero(sizes * sizes > _LONG_SUM * squares)


def rounds_independently(
    sums: KernelSums, outputs: ndarray, X: Any, rows: ndarray, sizes: RowSizes, workers: Workers
) -> bool:
    """Whether float32 would keep these outputs well within their bounds.

    X[rows] are the vectors of `sums` as rows, and `sizes` are theirs.
    """
    weights = sums.coefficients[outputs]
    weights = weights.toarray() if sparse.issparse(weights) else weights
    mass, from_centre = np.abs(weights).sum(axis=0).cumsum(), np.argsort(sizes.sizes)
    rough, fine = (replace(sums, coefficients=weights, precision=p) for p in ("float32", "float64"))
    terms = [Terms(sizes, of_output[:, None]) for of_output in weights]

    def stays_under(n_probes: int, share: float) -> bool:
        n_spread = 2 * n_probes // 3
        spread = mass.searchsorted((np.arange(n_spread) + 0.5) / n_spread * mass[-1])
        probes = np.concatenate([spread, from_centre[: n_probes - n_spread]])
        given, every = as_floats(X[rows[probes]]), slice(0, n_probes)
        exact, found = workers.map(lambda each: each.at(given, every, Workers()), [fine, rough])
        roundings = [
            own.deviations(rough.fastest.space.depth)[probes] + own.of_totals(np.abs(values))
            for own, values in zip(terms, exact, strict=True)
        ]
        bounds = bound_of(np.array(roundings), np.dtype(np.float32))
        return bool((np.abs(found - exact) <= share * bounds).all())

    return any(stays_under(*look) for look in _LOOKS)
