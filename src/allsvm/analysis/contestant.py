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
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing, get_tags

from allsvm.analysis.outer_folds import OuterFold, shuffled_folds
from allsvm.errors import DataNote
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned import TunedSVC
from allsvm.kernels.named import KERNEL_NAMES, kernel_class
from allsvm.machines import Machine, Unified
from allsvm.plots.classifiers import Readings, innermost, readings_of

INNER_FOLDS = 3
# A search only ranks points, and most of its time would go on the last digits at large C.
SEARCH_TOL = 0.05
_SEARCH_SHARE = 0.85  # of a fold's time; the rest is for the fit that is scored


@dataclass(frozen=True, eq=False)
class Experiment:
    """What all the contestants share."""

    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    copies: np.ndarray | None
    folds: list[OuterFold]
    encoder: BaseEstimator | None
    scorer: Callable[..., float]
    seed: int


@dataclass(frozen=True, eq=False)
class FoldOutcome:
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
    """A machine or a baseline, with an outcome for each fold or the reason why it has none."""

    name: str
    estimator: BaseEstimator
    machine: Machine | None = None  # None for a baseline
    tuning: dict[str, Any] | None = None  # the parameters of its TunedSVC
    equivalents: dict[str, Unified] = field(default_factory=dict)  # differ from it only in their C
    outcomes: list[FoldOutcome] = field(default_factory=list)
    failure: str | None = None

    @property
    def scores(self) -> np.ndarray:
        return np.array([outcome.score for outcome in self.outcomes])

    @property
    def typical(self) -> FoldOutcome:
        """The fold whose C and gamma lie nearest to the other folds'."""
        with np.errstate(divide="ignore"):
            points = np.nan_to_num(
                np.log([(outcome.C, outcome.gamma) for outcome in self.outcomes])
            )
        return self.outcomes[int(np.abs(points[:, None] - points).sum(axis=(1, 2)).argmin())]


def fit_and_score(
    experiment: Experiment, contestant: Contestant, fold: OuterFold, seconds: float
) -> FoldOutcome:
    """An `SVC` and its search keep to about `seconds`. Nothing can stop another classifier."""
    deadline, model, search = time.monotonic() + seconds, clone(contestant.estimator), None
    X_train, X_test = _encoded(experiment, fold, get_tags(model).input_tags.pairwise)
    y_train, y_test = experiment.y[fold.train], experiment.y[fold.test]
    groups = None if experiment.groups is None else experiment.groups[fold.train]
    copies = None if experiment.copies is None else experiment.copies[fold.train]

    if contestant.tuning is not None:
        # Many times the rounds that a fit needs, so that one extreme point cannot stall the search.
        rounds = model.max_iter if model.max_iter >= 0 else len(y_train) // 50 + 10
        rough = clone(model).set_params(tol=max(model.tol, SEARCH_TOL), max_iter=rounds)
        search = TunedSVC(rough, cv=INNER_FOLDS, refit=False, **contestant.tuning)
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", ".* is a guess, as max_time"
            )  # The comparison says so.
            warnings.simplefilter("ignore", DataNote)  # It counts the copies too.
            _limited(search, _SEARCH_SHARE * seconds).fit(X_train, y_train, groups=groups)
        model.set_params(**search.best_params_)
    if isinstance(model, SVC):
        # A fit that is cut short loses more than a search does, so it may borrow from later folds.
        _limited(model, max(deadline - time.monotonic(), seconds / 2))
    elif isinstance(getattr(model, "cv", ""), Integral | None) and not (groups is copies is None):
        # A baseline's own search must keep the groups and the copies whole as well.
        model.set_params(cv=shuffled_folds(model.cv or 5, y_train, groups, experiment.seed, copies))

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
    score = float(experiment.scorer(model, X_test, y_test))
    if not math.isfinite(score):
        raise ValueError(f"Its score on a fold was {score}. Does each fold have all the classes?")

    core = innermost(model)[0]
    timed_out = any("max_time" in str(warning.message) for warning in stopped)
    return FoldOutcome(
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


def _limited(model: BaseEstimator, seconds: float) -> BaseEstimator:
    seconds = min(max(seconds, 0.01), model.max_time or math.inf)
    return model.set_params(max_time=seconds if seconds < math.inf else None)


def chance_scores(experiment: Experiment) -> np.ndarray:
    """Each fold's score for the better way to guess: the commonest class, or classes at random.

    Accuracy favours the first, and macro-averaged scores the second.
    """

    def guess(fold: OuterFold, **how: Any) -> float:
        model = DummyClassifier(**how).fit(fold.train[:, None], experiment.y[fold.train])
        return float(experiment.scorer(model, fold.test[:, None], experiment.y[fold.test]))

    try:
        with warnings.catch_warnings(action="ignore"):
            constant = [guess(fold) for fold in experiment.folds]
            draws = [
                np.mean([guess(fold, strategy="stratified", random_state=n) for n in range(10)])
                for fold in experiment.folds
            ]
    except Exception:  # A user's scorer may ask a model anything, and a guess cannot answer all.
        return np.full(len(experiment.folds), np.nan)
    return np.array(constant if sum(constant) >= sum(draws) else draws)


def _encoded(experiment: Experiment, fold: OuterFold, is_kernel: bool) -> tuple[Any, Any]:
    train, test = (_safe_indexing(experiment.X, rows) for rows in fold)
    if is_kernel:
        return np.asarray(train)[:, fold.train], np.asarray(test)[:, fold.train]
    if experiment.encoder is None:
        return train, test
    encoder = clone(experiment.encoder)
    train = encoder.fit_transform(train, experiment.y[fold.train])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataNote)  # of categories that only this fold lacks
        return train, encoder.transform(test)


def _number(value: object) -> float:
    return float(value) if isinstance(value, int | float | np.number) else math.nan


def _gamma_of(core: BaseEstimator) -> float:
    """NaN if the kernel reads none. A baseline, too, may have a kernel that is known here."""
    name = getattr(core, "kernel", None)
    if name not in KERNEL_NAMES or "gamma" not in kernel_class(name).parameters:
        return math.nan
    return _number(getattr(core.model_.kernel if isinstance(core, SVC) else core, "gamma", None))


def _search_map(search: TunedSVC) -> pd.DataFrame | None:
    points = pd.DataFrame(search.cv_results_["params"]).reindex(columns=["C", "gamma"])
    points["score"] = search.cv_results_["mean_test_score"]
    return points.pivot(index="C", columns="gamma", values="score") if len(points) else None
