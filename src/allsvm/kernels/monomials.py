"""A polynomial kernel's expansion, multiplied out: one term for each monomial of the features.

With few features or a low degree, there are far fewer monomials than products with all vectors.
"""

import math
from itertools import chain, combinations_with_replacement
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.kernels.expansion import Expansion
from allsvm.kernels.features import Features, FeatureSpace
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.profiles import MONOMIAL, factor_of
from allsvm.runtime.threads import Workers, tasks


def monomial_count(kernel: Kernel, n_features: int) -> int:
    """`coef0` is one more feature, which is 1 in every row."""
    return math.comb(n_features + bool(kernel.coef0) + kernel.degree - 1, kernel.degree)


def multiplied_out(kernel: Kernel, vectors: ndarray, coefficients: Any) -> tuple[Expansion, float]:
    """`coefficients @ k(vectors, x)` in float32, and the largest ‖w‖ of an output.

    The terms' sizes at a row sum to no more than ‖w‖ times its amplitude.
    """
    (n_vectors, n_features), every = vectors.shape, np.arange(len(vectors))
    choices = combinations_with_replacement(range(n_features + bool(kernel.coef0)), kernel.degree)
    monomials = np.fromiter(chain.from_iterable(choices), np.int64).reshape(-1, kernel.degree)
    exact, terms = _in_space(kernel, vectors, monomials, np.dtype(np.float64))
    points, sums = exact.embed(vectors, every, Workers()), []
    for some in tasks(len(monomials), 4 * n_vectors):
        values = np.empty((some.stop - some.start, n_vectors))
        exact.tile(terms[some], points, values)
        sums.append(values @ coefficients.T)
    by_monomial = np.concatenate(sums)
    factors = _orderings(monomials) * kernel.coef0 ** (monomials == n_features).sum(axis=1)
    norm = math.sqrt((np.abs(factors) @ by_monomial**2).max())
    rough = _in_space(kernel, vectors, monomials, np.dtype(np.float32))
    return Expansion(*rough, factors[:, None] * by_monomial), norm


def _in_space(
    kernel: Kernel, vectors: ndarray, monomials: ndarray, dtype: np.dtype
) -> tuple[FeatureSpace, Features]:
    """The kernel's own points, against "vectors" that list the numbers of a monomial's features."""
    space = FeatureSpace(kernel, vectors, np.arange(0), dtype)
    space.factor, space.cost = factor_of(MONOMIAL, dtype), 0.0
    return space, Features(monomials.astype(dtype), None, np.zeros(len(monomials), dtype))


def _orderings(monomials: ndarray) -> ndarray:
    """The multinomial coefficients. Equal features stand together."""
    orderings, repeats = np.ones((2, len(monomials)))
    for k in range(1, monomials.shape[1]):
        repeats = np.where(monomials[:, k] == monomials[:, k - 1], repeats + 1, 1)
        orderings *= (k + 1) / repeats
    return orderings
