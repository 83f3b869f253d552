"""Coordinate ascent on a block's Gram matrix."""

import time

import numpy as np
from numpy import ndarray, uint32

from allsvm.problem.program import Program
from allsvm.runtime.lanes import aligned
from allsvm.solvers.coordinate.gram_sweep import add_offsets, list_readings, sweep_on_gram
from allsvm.solvers.coordinate.live import Live
from allsvm.solvers.coordinate.steps import FAR

# In multiply-adds. Steps under the "max" loss can take ten times as long as their price says.
_BETWEEN_LOOKS_AT_THE_CLOCK = 3e8


def ascend_on_gram(
    program: Program,
    live: Live,
    kernel: tuple,
    scores: ndarray,
    balance: tuple,
    target: float,
    stragglers: float,
    budget: float,
    deadline: float,
) -> tuple[float, float]:
    """Improve the live multipliers until no violation exceeds `target`, or `budget` is spent.

    `scores` (outputs, rows) are kept current, as are the intercept and Σβ in `balance`. With ρ > 0
    the intercept is free: Σβ = 0 is met by the method of multipliers, which moves it `travel` at
    most. On that plane the kernel may be centred, k − pull_i − pull_j + centre, which takes away
    its largest eigenvalue and so lengthens every step.

    Steps are taken as if the kernel were `overshoot` times smaller. A share `stragglers` of the
    rows that have moved may stay above `target`. Returns the violation that is left and the budget
    that is, in multiply-adds.
    """
    (gram, pull, centre, overshoot), (intercept, imbalance) = kernel, balance[:2]
    n_rows, n_live, most, dtype = len(gram), len(live.alpha), program.n_constraints, gram.dtype
    n_readings = program.constraints.shared_outputs.shape[1] + live.outputs.shape[1]
    # An odd number of cache lines between outputs keeps them from evicting each other.
    stride = 16 * (-(-n_rows // 16) | 1)
    sizes = len(scores) * stride, n_rows, n_live, n_live, 3, n_rows
    heights, tilts, margins, urges, scalars, has_stepped = aligned(dtype, *sizes)
    tilts[:], has_stepped[:] = centre - pull, 0
    by_output = heights.reshape(-1, stride)

    def offset(source: ndarray, target: ndarray, sign: int) -> None:
        slopes, levels = sign * imbalance / overshoot, sign * intercept
        add_offsets(source, tilts, slopes.astype(dtype), levels.astype(dtype), target)

    offset(scores, by_output, 1)
    owners, shape = np.empty(n_live, uint32), (n_readings, n_live)
    places, factors = np.empty(shape, uint32), np.empty(shape, dtype)
    listed = owners, places, factors, margins, np.empty((2, n_live), dtype)
    list_readings(program.packed[:2], tuple(live), stride, listed)
    lists = (np.empty(size, uint32) for size in (n_live + 1, most, most * n_readings))
    steepest = max(program.sensitivity, 2.0) * float(np.abs(tilts).max()) / overshoot
    scratch = heights, tilts, steepest, urges, scalars, has_stepped, *lists
    scratch += np.empty(most * n_readings), np.empty((4, most))
    arguments = program.packed, tuple(live), kernel, balance, listed, scratch, target, stragglers
    while True:
        allowed = min(budget, _BETWEEN_LOOKS_AT_THE_CLOCK)
        left, unspent = sweep_on_gram(*arguments, allowed)
        budget -= allowed - unspent
        if not left > target or budget <= 0 or time.monotonic() > deadline:
            break
    offset(by_output, scores, -1)
    live.violations[:] = -FAR
    np.maximum.at(live.violations, owners, urges.astype(np.float64))
    return left, budget
