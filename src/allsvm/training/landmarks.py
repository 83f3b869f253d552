"""Chooses landmarks for the classes at hand, from a rough fit on landmarks drawn at random.

That fit's multipliers β give w = Σ β_i φ(x_i) under the exact kernel, of which the landmarks hold
only a part. Those that hold most of it serve about as well as twice as many drawn at random.
"""

import time
from dataclasses import replace

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.machines import Unified
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.dispatch import Resources, solve_part
from allsvm.training.inputs import Targets
from allsvm.training.nystroem import Approximation, MappedRows, NystroemFeatures
from allsvm.training.pursuit import Pursuit

_ROWS_A_LANDMARK, _ENOUGH_ROWS = 200, 50_000
_ROUGH_TOL, _ROUGH_ROUNDS, _LARGEST_C = 0.5, 2, 100.0
_SHARE_OF_TIME = 0.5
_USEFUL_MARGINS = 2.0


def with_chosen_landmarks(
    drawn: Approximation,
    data: TrainingRows,
    targets: Targets,
    C: float,
    fit_intercept: bool,
    limits: Settings,
) -> Approximation:
    """`drawn` itself if it has no candidates, or if choosing takes too much of the time."""
    if drawn.candidates is None or limits.is_late():
        return drawn
    n_rows, count, now = len(data.rows), len(drawn.landmarks), time.monotonic()
    stride = -(-n_rows // max(_ROWS_A_LANDMARK * count, _ENOUGH_ROWS))
    places = np.union1d(np.arange(0, n_rows, stride), drawn.candidates)
    sample = replace(data, rows=data.rows[places])
    deadline = now + _SHARE_OF_TIME * (limits.deadline - now)
    rough = Settings(_ROUGH_TOL, _ROUGH_ROUNDS, deadline, cancelled=limits.cancelled)
    landmarks = np.searchsorted(places, drawn.landmarks)
    features = NystroemFeatures(sample, drawn._replace(landmarks=landmarks), fit_intercept).features
    with Workers(drawn.threads) as workers:
        solution = solve_part(
            Unified().parts(targets.for_machine())[0],
            MappedRows(Kernel("linear"), features, np.arange(len(places))),
            targets.labels[places],
            min(C, _LARGEST_C) * targets.weights[places],
            fit_intercept,
            rough,
            Resources(workers, cache_bytes=0),
        )
        del features
        if rough.is_late():
            return drawn
        candidates = np.searchsorted(places, drawn.candidates)
        pursuit = Pursuit(sample, candidates, rough.is_late)
        exact = pursuit.values_of(solution.coefficients, workers)
        is_landmark = np.isin(candidates, landmarks)
        chosen = pursuit.choose(count, _aim(solution.scores[candidates], exact, is_landmark))
    if rough.is_late() or not len(chosen):
        return drawn
    return drawn._replace(landmarks=places[chosen])


def _aim(fitted: np.ndarray, exact: np.ndarray, is_landmark: np.ndarray) -> np.ndarray:
    """The rough fit's scores, with as much of what they miss as could be of use.

    Rows that the landmarks serve badly all have large multipliers, so with a large C or a narrow
    kernel the exact w is far too long outside their span, and would draw every pick to those rows.
    """
    # At the landmarks the two differ only by an intercept.
    held = fitted + (exact - fitted)[is_landmark].mean(axis=0)
    missed = exact - held
    size = float(np.sqrt((missed**2).sum(axis=1).mean()))
    return held + missed * (_USEFUL_MARGINS / max(size, _USEFUL_MARGINS))
