"""From the products of rows to a kernel's values, in compiled code.

A small array, the *factor*, says at run time which formula applies, so that all of them share one
piece of machine code.
"""

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import add, load, multiply, power_of_two, spread, store, tanh, width

# Of p = x·z, these are 2^(p − ½‖x‖² − ½‖z‖²), p, (p + coef0)^degree and tanh(p + coef0).
GAUSSIAN, IDENTITY, POWER, TANH = range(4)
# No product: a vector lists features, and its value at a row is their product. See monomials.py.
MONOMIAL = 4
# The places in a factor. The first is what whole numbers' exponents are multiplied by.
STEP, ONE, _PROFILE, _COEF0, _DEGREE = range(5)


def factor_of(
    profile: int, dtype: np.dtype, coef0: float = 0.0, degree: int = 1, step: float = 1.0
) -> ndarray:
    return np.array([step, 1.0, profile, coef0, degree], dtype)


@compiled(inner=True)
def takes_norms(factor: ndarray) -> bool:
    return factor[_PROFILE] == GAUSSIAN


@compiled(inner=True)
def is_monomial(factor: ndarray) -> bool:
    return factor[_PROFILE] == MONOMIAL


@compiled(inner=True)
def apply_profile(factor: ndarray, values: ndarray, start: int, stop: int) -> None:
    """To values.flat[start:stop], which are whole lanes."""
    profile, coef0 = factor[_PROFILE], spread(factor, _COEF0)
    if profile == GAUSSIAN:
        for place in range(start, stop, width(values)):
            store(values, place, power_of_two(load(values, place)))
    elif profile == TANH:
        for place in range(start, stop, width(values)):
            store(values, place, tanh(add(load(values, place), coef0)))
    elif profile == POWER:
        degree, one = np.int64(factor[_DEGREE]), spread(factor, ONE)
        for place in range(start, stop, width(values)):
            square, bits = add(load(values, place), coef0), degree >> 1
            power = square if degree & 1 else one
            while bits:
                square = multiply(square, square)
                if bits & 1:
                    power = multiply(power, square)
                bits >>= 1
            store(values, place, power)
