"""x·z"""

from types import ModuleType
from typing import Any

from numpy import ndarray

from allsvm.kernels.kernel import ProductKernel
from allsvm.kernels.profiles import IDENTITY


class Linear(ProductKernel):
    name = "linear"
    is_linear = True
    compiled_profile = IDENTITY

    def profile(self, arguments: Any, xp: ModuleType) -> Any:
        return arguments

    def growth(self, sizes: ndarray, of_sum: float) -> float:
        return of_sum
