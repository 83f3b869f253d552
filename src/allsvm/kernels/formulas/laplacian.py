"""exp(−γ‖x − z‖₁)"""

from allsvm.kernels.kernel import DistanceKernel
from allsvm.runtime.compiled import compiled


@compiled(inner=True)
def _absolute_difference(x: float, z: float) -> float:
    return abs(x - z)


class Laplacian(DistanceKernel):
    name = "laplacian"
    term, power, cost_a_feature = staticmethod(_absolute_difference), 1, 3.0
    is_radial = True
