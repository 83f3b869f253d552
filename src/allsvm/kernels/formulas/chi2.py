"""exp(−γ Σ_k (x_k − z_k)² / (x_k + z_k)), for counts and histograms"""

from typing import Any

import numpy as np

from allsvm.kernels.kernel import DistanceKernel
from allsvm.runtime.compiled import compiled

# Makes the term zero where both features are. A Python float would widen float32 arithmetic.
_TINY: Any = np.finfo(np.float32).tiny


@compiled(inner=True)
def _chi_square(x: float, z: float) -> float:
    difference = x - z
    return difference * (difference / (x + z + _TINY))  # Its square could overflow.


class Chi2(DistanceKernel):
    name = "chi2"
    term, power, cost_a_feature = staticmethod(_chi_square), 1, 8.0
    needs_non_negative = True
    # One over a variance has the wrong units: the distance grows as the features do.
    scales_by_variance = False
