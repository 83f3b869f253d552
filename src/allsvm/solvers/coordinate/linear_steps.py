"""Coordinate ascent for the linear kernel, on w itself and with no Gram matrix."""

import time

import numpy as np

from allsvm.kernels.spaces import Features
from allsvm.problem.program import Program
from allsvm.runtime.lanes import BYTES
from allsvm.solvers.coordinate.linear_sweep import sweep_on_features
from allsvm.solvers.coordinate.live import Live

_FULL_SWEEPS = 4
# After a full sweep, rows that still violate get sweeps of their own, worth this many full ones.
_EXTRA_SWEEPS = 2
_WORTH_A_STEP = 0.1
# Neighbouring rows are visited together, which is kinder to the processor's cache.
_RUN = 16
# A multiplier is dropped when it is held at a bound by this share of the largest violation.
_FAR_FROM_MOVING = 0.25
_MOST_SWEEPS = 300
_ROWS_A_CALL = 20_000


def ascend_on_features(
    program: Program,
    live: Live,
    points: Features,
    rows: np.ndarray,
    imbalance: np.ndarray,
    rho: float,
    target: float,
    deadline: float,
) -> np.ndarray:
    """Improve the live multipliers of these rows of `points`, towards a violation of `target`.

    Keeps `imbalance`, Σβ, current, and returns the intercept's move.
    """
    features, own = _features(points, program.n_working), 2 * points.norms[rows].astype(np.float64)
    moved, random = np.zeros(program.n_working), np.random.default_rng(len(live.alpha))
    fixed = (program.packed, tuple(live), features, rows, own)
    threshold, reach = _WORTH_A_STEP * target, np.inf
    live.violations[:] = -np.inf
    for _ in range(_FULL_SWEEPS):
        busy, visits = np.flatnonzero(live.ends > live.starts[:-1]), 0
        allowed = _EXTRA_SWEEPS * len(busy)
        for sweep in range(_MOST_SWEEPS):
            order = _shuffled(busy, random)
            for start in range(0, len(order), _ROWS_A_CALL):
                some = order[start : start + _ROWS_A_CALL]
                sweep_on_features(*fixed, some, moved, imbalance, rho, threshold, min(reach, 1e300))
                if time.monotonic() > deadline:
                    return moved
            if sweep == 0:
                worst = live.violations.max(initial=0.0)
                if worst <= target:
                    return moved
                reach = max(_FAR_FROM_MOVING * worst, target)
            moved += rho * program.canonical(imbalance)
            busy, visits = busy[live.violations[busy] > threshold], visits + len(busy)
            if visits > allowed or not len(busy):
                break
    return moved


def _shuffled(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if len(rows) < 1000 * _RUN:
        return random.permutation(rows)
    places = (_RUN * random.permutation(-(-len(rows) // _RUN))[:, None] + np.arange(_RUN)).ravel()
    return rows[places[places < len(rows)]]


def _features(points: Features, n_outputs: int) -> tuple:
    """The dense features, the rare ones' CSR arrays, and room for the change of w over each."""
    dense, rare, dtype = points.dense, points.rare, points.dense.dtype
    if rare is None:
        arrays = np.zeros(len(dense) + 1, np.uint32), np.empty(0, np.uint32), np.empty(0, dtype)
    else:
        arrays = _unsigned(rare.indptr), _unsigned(rare.indices), rare.data
    n_rare = 0 if rare is None else rare.shape[1]
    # A vector register that is loaded with the last feature's weights reaches past their end.
    rare_moves = np.zeros((n_rare + BYTES, n_outputs), dtype)
    return (dense, *arrays, np.zeros((n_outputs, dense.shape[1]), dtype), rare_moves)


def _unsigned(indices: np.ndarray) -> np.ndarray:
    """Spares Numba's check for negative indices."""
    return indices.view(f"u{indices.itemsize}")
