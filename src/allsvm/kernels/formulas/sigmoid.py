"""tanh(γ x·z + coef0)"""

from types import ModuleType
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.kernels.kernel import ProductKernel
from allsvm.kernels.profiles import TANH


class Sigmoid(ProductKernel):
    name = "sigmoid"
    parameters = ("gamma", "coef0")
    is_bounded = is_indefinite = True
    compiled_profile = TANH

    def profile(self, arguments: Any, xp: ModuleType) -> Any:
        return xp.tanh(arguments, out=arguments)

    def growth(self, sizes: ndarray, of_sum: float) -> ndarray:
        # tanh is within 1.5 roundings, and its slope of up to 1 passes on its argument's error.
        return 1.5 + of_sum * np.sqrt(sizes * sizes.max())
