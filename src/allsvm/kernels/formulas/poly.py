"""(γ x·z + coef0)^degree"""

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
