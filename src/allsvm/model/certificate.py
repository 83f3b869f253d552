"""What a fit proves of its model."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Certificate:
    """Proof of how close a fit is to the optimum: dual ≤ optimum ≤ primal.

    `primal` is the objective of the model itself.
    `gap` is (primal − dual) / primal and `violation` the largest KKT violation. `dual` is NaN where
    the kernel is not positive semi-definite. With `approximate`, all this holds for the Nyström
    approximation of the kernel, and not for the kernel itself.
    """

    primal: float
    dual: float
    gap: float
    violation: float
    converged: bool
    approximate: bool = False

    @classmethod
    def of(cls, primal: float, dual: float, violation: float, converged: bool) -> "Certificate":
        gap = 1.0 if primal == np.inf else (primal - dual) / primal if primal > 0 else 0.0
        return cls(float(primal), float(dual), float(gap), float(violation), bool(converged))
