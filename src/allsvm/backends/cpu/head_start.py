"""Kernel columns begun by idle threads, while one solves the block that may need them."""

import numpy as np

from allsvm.kernels.expansion import Lines, fused_cost_of_a_row
from allsvm.kernels.fused import tile
from allsvm.kernels.spaces import Points, Space
from allsvm.runtime.threads import Workers, spans

# Cheaper values are computed almost as fast as they would be read back.
_LEAST_COST = 60
# Few multiply-adds, as the next round may have to wait for one task.
_A_TASK = 2e7


class HeadStart:
    """The values of the ascending rows `numbers` at as many of `points` as time and `memory` allow.

    They are those that `fused.expand` would compute, to the bit, so timing changes no result.
    """

    def __init__(
        self,
        space: Space,
        numbers: np.ndarray,
        vectors: Points,
        points: Points,
        workers: Workers,
        memory: np.ndarray,
    ) -> None:
        n_points = min(len(points), memory.nbytes // space.dtype.itemsize // len(numbers))
        self._numbers = numbers
        self._values = np.ndarray((len(numbers), n_points), space.dtype, memory)

        def compute(span: slice) -> int:
            tile(vectors, points[span], space.factor, self._values, span.start)
            return span.stop

        tasks = spans(n_points, max(128, int(_A_TASK / fused_cost_of_a_row(space, len(numbers)))))
        self._stop = workers.meanwhile(compute, tasks)

    @staticmethod
    def pays(space: Space, workers: Workers) -> bool:
        return workers.count > 1 and space.factor is not None and space.cost >= _LEAST_COST

    def finish(self, numbers: np.ndarray) -> tuple[int, Lines]:
        """At how many points the values of all these rows are ready, and where they are."""
        n_ready = max(self._stop(), default=0)
        lines = np.searchsorted(self._numbers, numbers)
        has_all = (self._numbers.take(lines, mode="clip") == numbers).all()
        return n_ready if has_all else 0, Lines(lines, self._values)
