"""exp(−γ‖x − z‖²)"""

import math

from allsvm.kernels.kernel import DistanceKernel
from allsvm.kernels.profiles import GAUSSIAN
from allsvm.runtime.compiled import compiled


@compiled(inner=True)
def _squared_difference(x: float, z: float) -> float:
    return (x - z) * (x - z)


class Rbf(DistanceKernel):
    name = "rbf"
    term, power = staticmethod(_squared_difference), 2
    is_radial = is_gaussian = uses_products = True
    compiled_profile = GAUSSIAN

    @property
    def scale(self) -> float:
        """The exponent of 2 is then x·z − ½‖x‖² − ½‖z‖², with no factor on the product."""
        return math.sqrt(2 * self.gamma / math.log(2))
