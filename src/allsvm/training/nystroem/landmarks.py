"""Draws landmarks at random, then chooses better ones from a rough fit on those.

That fit's multipliers β give w = Σ β_i φ(x_i) under the exact kernel, of which the drawn landmarks
hold only a part. The candidates that hold most of it serve about as well as twice as many drawn.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from allsvm.backends.linear import LinearBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import Expansion
from allsvm.kernels.matrices import sample_of
from allsvm.machines import Classes, Unified
from allsvm.problem.problem import Problem
from allsvm.problem.program import program_of
from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.runtime.threads import Workers, tasks
from allsvm.solvers.fit import solve
from allsvm.solvers.settings import Settings
from allsvm.training.nystroem.features import NystroemFeatures
from allsvm.training.nystroem.pivoted_cholesky import Basis, pivoted_cholesky
from allsvm.training.request import Request

# Choosing doubles the time of a fit. On fewer rows than this, more landmarks are the cheaper gain.
_CHOOSE_FROM_ROWS = 10_000
# More candidates give better landmarks, and take 8 bytes for each pair of one and a landmark.
_CANDIDATES_A_LANDMARK, _MOST_PAIRS = 8, 50_000_000
# What the rough fit gets. More rows or rounds are slower, and choose no better.
_ROWS_A_LANDMARK, _ROUGH_ROUNDS = 200, 2
# At a larger C, so few rounds leave multipliers that say little about the optimum.
_LARGEST_C = 100.0
# A change of score that takes a row from one margin to the other.
_USEFUL_CHANGE = 2.0


class Draw(NamedTuple):
    """The random part of an approximation, which a checkpoint can compare: places, ascending."""

    landmarks: np.ndarray  # (n_components,)
    candidates: np.ndarray  # These and more, to choose better landmarks from. Empty keeps them.


def draw_landmarks(request: Request) -> Draw | None:
    """Without replacement, and in proportion to the rows' weights. None for an exact fit."""
    if not (request.is_approximate and (count := request.n_components)):
        return None
    weights, random = request.targets.weights, check_random_state(request.random_state or 0)
    # Sorting by these keys is the same as drawing one row after another.
    order = np.argsort(random.exponential(size=len(weights)) / weights)
    most = min(_CANDIDATES_A_LANDMARK * count, len(order) - 1, _MOST_PAIRS // count)
    # The rough fit that chooses is a classifier.
    has_classes = np.count_nonzero(request.targets.present) > 1
    chooses = (
        has_classes
        and len(order) >= _CHOOSE_FROM_ROWS
        and most >= 2 * count
        and _is_whitened(request)
    )
    return Draw(np.sort(order[:count]), np.sort(order[: most if chooses else 0]))


def _is_whitened(request: Request) -> bool:
    """A linear program penalises the coefficients of the kernel's columns, not the length of w."""
    return request.formulation().parts[0].penalty == "l2"


def features_for(
    request: Request, data: TrainingRows, draw: Draw, settings: Settings, centred: bool
) -> NystroemFeatures:
    """Of all rows of `data`. The drawn landmarks stay if there is no time to choose better."""
    landmarks, in_float64 = draw.landmarks, settings.precision == "float64" or settings.tol < 1e-4
    with Workers(request.placement.threads) as workers:
        if len(draw.candidates):
            with suppress(OutOfTime):
                landmarks = _choose(request, data, draw, settings, workers)
        whitened = _is_whitened(request)
        return NystroemFeatures(data, landmarks, workers, centred, whitened, in_float64)


def _choose(
    request: Request, data: TrainingRows, draw: Draw, settings: Settings, workers: Workers
) -> np.ndarray:
    """Up to as many as were drawn. Raises OutOfTime once it has used half of the time left."""
    # The default machine, whatever machine the landmarks are for, as it is quick to solve.
    (drawn, candidates), labels, weights = draw, request.targets.labels, request.targets.weights
    totals = np.bincount(labels, weights)
    (part,) = Unified().parts(Classes(np.arange(len(totals)), totals))
    spaced = sample_of(np.arange(len(labels)), _ROWS_A_LANDMARK * len(drawn))
    places = np.union1d(spaced, candidates)
    bounds = min(request.C, _LARGEST_C) * weights[places] * part.c_scale
    problem = Problem(program_of(part.table), labels[places], bounds, request.fit_intercept)
    sample, in_sample = replace(data, rows=data.rows[places]), np.searchsorted(places, candidates)
    is_drawn = np.isin(candidates, drawn)
    half_time = (time.monotonic() + settings.deadline) / 2
    rough = Settings(max_rounds=_ROUGH_ROUNDS, deadline=half_time)
    with abandoned_once(rough.is_late):
        check_time()
        coefficients, scores = _rough_fit(sample, problem, in_sample[is_drawn], rough, workers)
        basis = Basis(sample, in_sample, np.float64)
        target = _target(scores[in_sample], _exact_scores(basis, coefficients, workers), is_drawn)
        chosen, _ = pivoted_cholesky(basis, len(drawn), workers, target)
    return np.sort(candidates[chosen]) if len(chosen) else drawn


def _rough_fit(
    data: TrainingRows, problem: Problem, landmarks: np.ndarray, rough: Settings, workers: Workers
) -> tuple[np.ndarray, np.ndarray]:
    """β and the scores, each of shape (rows, outputs). Its features are freed as it returns."""
    features = NystroemFeatures(data, landmarks, workers, problem.fit_intercept)
    rows = features.rows_at(np.arange(len(data.rows)))
    solution = solve(problem, LinearBackend(rows, workers), rough)
    return solution.coefficients, solution.scores


def _exact_scores(basis: Basis, coefficients: np.ndarray, workers: Workers) -> np.ndarray:
    """Σ_i coefficients[i] k(x_i, ·) at the basis's points, of shape (points, outputs)."""
    support, X = np.flatnonzero(coefficients.any(axis=1)), basis.data.X
    scores = np.zeros((len(basis.points), coefficients.shape[1]))
    for task in tasks(len(support), X.size / X.shape[0]):
        check_time()
        terms = Expansion(basis.space, basis.embed(support[task]), coefficients[support[task]])
        scores += terms.at(basis.points, workers).T
    if not np.isfinite(scores).all():
        raise OverflowError
    return scores


def _target(fitted: np.ndarray, exact: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """The rough fit's scores at the candidates, plus as much of what they miss as could be of use.

    Rows that the landmarks serve badly all have large multipliers, so with a large C or a narrow
    kernel the exact w is far too long outside their span, and would draw all choices to them.
    """
    # At the drawn landmarks the two differ only by the intercept.
    held = fitted + (exact - fitted)[is_drawn].mean(axis=0)
    missed = exact - held
    size = float(np.sqrt((missed**2).sum(axis=1).mean()))
    return held + missed * (_USEFUL_CHANGE / max(size, _USEFUL_CHANGE))
