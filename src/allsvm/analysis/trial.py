"""One contestant on one fold: tuned and fitted on the training rows, scored on the others."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, get_tags

from allsvm.analysis.folds import INNER_FOLDS, Fold, shuffled_folds
from allsvm.errors import DataNote
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned import TunedSVC
from allsvm.machines import Machine, Unified
from allsvm.plots.classifiers import Readings, innermost, readings_of

# A search only ranks points, and most of its time would go on the last digits at large C.
SEARCH_TOL = 0.05
_SEARCH_SHARE = 0.85


@dataclass(frozen=True, eq=False)
class Study:
    """What all the contestants share."""

    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    copies: np.ndarray | None
    folds: list[Fold]
    encoder: Any
    scorer: Callable[..., float]
    seed: int


@dataclass(frozen=True, eq=False)
class Trial:
    """What is kept of one fit. A figure that a contestant does not have is NaN.

    `search` is the inner folds' mean score, with a row for each C and a column for each gamma.
    """

    score: float
    predicted: np.ndarray
    readings: Readings
    fit_seconds: float
    predict_seconds: float
    support_vectors: float
    C: float
    gamma: float
    gap: float
    search: pd.DataFrame | None
    converged: bool
    cut_short: bool


@dataclass(eq=False)
class Contestant:
    """A machine or a baseline, with a trial for each fold or the reason why it has none."""

    name: str
    estimator: Any
    machine: Machine | None = None  # None for a baseline
    tuning: dict[str, Any] | None = None  # the parameters of its TunedSVC
    twins: dict[str, Unified] = field(default_factory=dict)  # differ from it only in their C
    trials: list[Trial] = field(default_factory=list)
    failure: str | None = None

    @property
    def scores(self) -> np.ndarray:
        return np.array([trial.score for trial in self.trials])

    @property
    def typical(self) -> Trial:
        """The fold whose C and gamma lie nearest to the other folds'."""
        with np.errstate(divide="ignore"):
            points = np.nan_to_num(np.log([(trial.C, trial.gamma) for trial in self.trials]))
        return self.trials[int(np.abs(points[:, None] - points).sum(axis=(1, 2)).argmin())]


def run_trial(study: Study, contestant: Contestant, fold: Fold, seconds: float) -> Trial:
    """An `SVC` and its search keep to about `seconds`. Nothing can stop another classifier."""
    deadline, model, search = time.monotonic() + seconds, clone(contestant.estimator), None
    X_train, X_test = _encoded(study, fold, get_tags(model).input_tags.pairwise)
    y_train, y_test = study.y[fold.train], study.y[fold.test]
    groups, copies = (None if of is None else of[fold.train] for of in (study.groups, study.copies))

    if contestant.tuning is not None:
        # Many times the rounds that a fit needs, so that one extreme point cannot stall the search.
        rounds = model.max_iter if model.max_iter >= 0 else len(y_train) // 50 + 10
        rough = clone(model).set_params(tol=max(model.tol, SEARCH_TOL), max_iter=rounds)
        search = TunedSVC(rough, cv=INNER_FOLDS, refit=False, **contestant.tuning)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is a guess, as max_time")  # The result says so.
            warnings.simplefilter("ignore", DataNote)  # It counts the copies too.
            _limited(search, _SEARCH_SHARE * seconds).fit(X_train, y_train, groups=groups)
        model.set_params(**search.best_params_)
    if isinstance(model, SVC):
        # A fit that is cut short loses more than a search does, so it may borrow from later folds.
        _limited(model, max(deadline - time.monotonic(), seconds / 2))
    elif (groups is not None or copies is not None) and isinstance(
        count := getattr(model, "cv", ""), Integral | None
    ):
        model.set_params(cv=shuffled_folds(int(count or 5), y_train, groups, study.seed, copies))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start = time.perf_counter()
        model.fit(X_train, y_train, **({"groups": groups} if isinstance(model, SVC) else {}))
        fitted = time.perf_counter()
    predicted = model.predict(X_test)
    predict_seconds = time.perf_counter() - fitted
    stopped = [w for w in caught if issubclass(w.category, ConvergenceWarning)]
    for warning in (w for w in caught if w not in stopped):
        warnings.warn(warning.message, stacklevel=2)
    score = float(study.scorer(model, X_test, y_test))
    if not math.isfinite(score):
        raise ValueError(f"Its score on a fold was {score}. Does each fold have all the classes?")

    core = innermost(model)[0]
    timed_out = any("max_time" in str(warning.message) for warning in stopped)
    return Trial(
        score,
        predicted,
        readings_of(model, X_test),
        getattr(model, "refit_time_", fitted - start),
        predict_seconds,
        len(core.support_) if hasattr(core, "support_vectors_") else math.nan,
        _number(getattr(core, "C", None)),
        _gamma_of(core),
        core.certificate_.gap if isinstance(core, SVC) else math.nan,
        None if search is None else _search_map(search),
        converged=not stopped,
        cut_short=timed_out or (search is not None and search.timed_out_),
    )


def _limited(model: Any, seconds: float) -> Any:
    seconds = min(max(seconds, 0.01), model.max_time or math.inf)
    return model.set_params(max_time=seconds if seconds < math.inf else None)


def chance_scores(study: Study) -> np.ndarray:
    """Each fold's score for the better way to guess: the commonest class, or classes at random.

    Accuracy favours the first, and macro-averaged scores the second.
    """

    def guess(fold: Fold, **how: Any) -> float:
        model = DummyClassifier(**how).fit(fold.train[:, None], study.y[fold.train])
        return float(study.scorer(model, fold.test[:, None], study.y[fold.test]))

    try:
        with warnings.catch_warnings(action="ignore"):
            constant = [guess(fold) for fold in study.folds]
            draws = [
                np.mean([guess(fold, strategy="stratified", random_state=n) for n in range(10)])
                for fold in study.folds
            ]
    except Exception:  # A user's scorer may ask a model anything, and a guess cannot answer all.
        return np.full(len(study.folds), np.nan)
    return np.array(constant if sum(constant) >= sum(draws) else draws)


def _encoded(study: Study, fold: Fold, is_kernel: bool) -> tuple[Any, Any]:
    train, test = (_safe_indexing(study.X, rows) for rows in fold)
    if is_kernel:
        return np.asarray(train)[:, fold.train], np.asarray(test)[:, fold.train]
    if study.encoder is None:
        return train, test
    encoder = clone(study.encoder)
    train = encoder.fit_transform(train, study.y[fold.train])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataNote)  # of categories that only this fold lacks
        return train, encoder.transform(test)


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float | np.number) else math.nan


def _gamma_of(core: Any) -> float:
    if getattr(core, "kernel", None) not in ("rbf", "laplacian", "poly", "sigmoid"):
        return math.nan
    return _number(
        core.model_.kernel.gamma if isinstance(core, SVC) else getattr(core, "gamma", None)
    )


def _search_map(search: TunedSVC) -> pd.DataFrame | None:
    points = pd.DataFrame(search.cv_results_["params"]).reindex(columns=["C", "gamma"])
    points["score"] = search.cv_results_["mean_test_score"]
    return points.pivot(index="C", columns="gamma", values="score") if len(points) else None
