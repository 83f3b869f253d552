"""Chooses landmarks for the classes at hand, from a rough fit on landmarks drawn at random.

That fit's multipliers β give w = Σ β_i φ(x_i) under the exact kernel, of which the drawn landmarks
hold only a part. The candidates that hold most of it serve about as well as twice as many drawn.
"""

import time
from dataclasses import replace

import numpy as np

from allsvm.backends.linear import LinearBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import Expansion
from allsvm.machines import Classes, Unified
from allsvm.problem.program import Problem, program_of
from allsvm.runtime.deadline import abandoned_once, check_time
from allsvm.runtime.threads import Workers, tasks
from allsvm.solvers.fit import solve
from allsvm.solvers.settings import Settings
from allsvm.training.nystroem.basis import Basis
from allsvm.training.nystroem.features import NystroemFeatures
from allsvm.training.nystroem.pivoted_cholesky import pivoted_cholesky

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


def count_candidates(n_rows: int, n_landmarks: int) -> int:
    """Zero where there are too few rows to choose by, or too few candidates to choose from."""
    count = min(_CANDIDATES_A_LANDMARK * n_landmarks, n_rows - 1, _MOST_PAIRS // n_landmarks)
    return count if n_rows >= _CHOOSE_FROM_ROWS and count >= 2 * n_landmarks else 0


def rough_problem(
    labels: np.ndarray, weights: np.ndarray, C: float, fit_intercept: bool
) -> Problem:
    """The default machine's, whatever machine the landmarks are for, as it is quick to solve."""
    totals = np.bincount(labels, weights)
    (part,) = Unified().parts(Classes(np.arange(len(totals)), totals))
    bounds = min(C, _LARGEST_C) * weights * part.c_scale
    return Problem(program_of(part.table), labels, bounds, fit_intercept)


def choose_landmarks(
    data: TrainingRows,
    problem: Problem,
    drawn: np.ndarray,
    candidates: np.ndarray,
    settings: Settings,
    workers: Workers,
) -> np.ndarray:
    """Up to as many as were `drawn`, from `candidates` that include them. All are places in `data`.

    Raises OutOfTime once it has used half of the time that is left.
    """
    stride = -(-len(data.rows) // (_ROWS_A_LANDMARK * len(drawn)))
    places = np.union1d(np.arange(0, len(data.rows), stride), candidates)
    sample, problem = replace(data, rows=data.rows[places]), problem.at(places)
    in_sample = np.searchsorted(places, candidates)
    is_drawn = np.isin(candidates, drawn)
    half_time = (time.monotonic() + settings.deadline) / 2
    rough = Settings(max_rounds=_ROUGH_ROUNDS, deadline=half_time, cancelled=settings.cancelled)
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
