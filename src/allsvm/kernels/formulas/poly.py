"""(γ x·z + coef0)^degree"""

import math
from collections import Counter
from functools import lru_cache
from itertools import combinations_with_replacement
from types import ModuleType
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.kernels.kernel import ProductKernel
from allsvm.kernels.profiles import POWER


class Polynomial(ProductKernel):
    name = "poly"
    parameters = ("gamma", "degree", "coef0")
    compiled_profile = POWER

    @property
    def is_indefinite(self) -> bool:
        return self.coef0 < 0

    @property
    def gamma_only_scales(self) -> bool:
        return self.coef0 == 0

    def profile(self, arguments: Any, xp: ModuleType) -> Any:
        arguments **= self.degree
        return arguments

    def fast_profile(self, arguments: ndarray) -> ndarray:
        """By squaring, which is many times faster than `np.power`."""
        base = arguments.copy() if self.degree else np.ones_like(arguments)
        with np.errstate(over="ignore", invalid="ignore"):  # Callers check what comes out.
            for bit in f"{self.degree:b}"[1:]:
                arguments *= arguments
                if bit == "1":
                    arguments *= base
        return arguments if self.degree else base

    def growth(self, sizes: ndarray, of_sum: float) -> float:
        return self.degree * of_sum

    def n_explicit(self, n_features: int) -> float:
        if self.is_indefinite:
            return math.inf
        return math.comb(n_features + (self.coef0 > 0) + self.degree - 1, self.degree)

    def explicit_features(self, X: ndarray) -> ndarray:
        """The terms of the multinomial theorem, with √coef0 as one more feature."""
        lines = np.full((X.shape[1] + (self.coef0 > 0), len(X)), math.sqrt(self.coef0))
        lines[: X.shape[1]] = X.T * self.scale
        factors, weights = _monomials(len(lines), self.degree)
        features = np.repeat(weights[:, None], len(X), axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # Callers check what comes out.
            for chosen in factors.T:
                features *= lines[chosen]
        return features.T


@lru_cache(maxsize=4)
def _monomials(n_features: int, degree: int) -> tuple[ndarray, ndarray]:
    """Each one's features, (monomials, degree), and the root of how many orders they have."""
    factors = list(combinations_with_replacement(range(n_features), degree))
    repeats = (math.prod(map(math.factorial, Counter(each).values())) for each in factors)
    orders = [math.factorial(degree) // each for each in repeats]
    return np.array(factors, np.intp), np.sqrt(np.array(orders, float))
