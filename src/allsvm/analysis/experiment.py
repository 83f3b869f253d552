"""A comparison's folds, and one contestant on one fold: tuned, fitted and scored."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, get_tags

from allsvm.errors import DataNote
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned import TunedSVC
from allsvm.kernels.named import KERNEL_NAMES, kernel_class
from allsvm.machines import Machine, Unified
from allsvm.plots.classifiers import Readings, innermost, readings_of
from allsvm.training.targets import checked_targets
from allsvm.tuning.folds import keeps_whole, splits_apart

INNER_FOLDS = 3
# A search only ranks points, and most of its time would go on the last digits at large C.
SEARCH_TOL = 0.05
_SEARCH_SHARE = 0.85  # of a fold's time; the rest is for the fit that is scored


class OuterFold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Experiment:
    """What all the contestants share."""

    X: Any
    y: np.ndarray
    grades: np.ndarray | None  # The labels, lowest first, if they have an order.
    groups: np.ndarray | None
    copies: np.ndarray | None
    folds: list[OuterFold]
    encoder: BaseEstimator | None
    scorer: Callable[..., float]
    seed: int

    def chance_scores(self, safest: Any = None) -> np.ndarray:
        """Each fold's score for the better way to guess: the commonest class, or classes at random.

        Accuracy favours the first, and macro-averaged scores the second. Where mistakes differ in
        price, nothing beats always naming the `safest` class.
        """

        def guess(fold: OuterFold, **how: Any) -> float:
            model = DummyClassifier(**how).fit(fold.train[:, None], self.y[fold.train])
            return float(self.scorer(model, fold.test[:, None], self.y[fold.test]))

        if safest is not None:
            model = DummyClassifier().fit([[0]], [safest])
            return np.array([self.scorer(model, test, self.y[test]) for _, test in self.folds])
        try:
            with warnings.catch_warnings(action="ignore"):
                constant = [guess(fold) for fold in self.folds]
                draws = [
                    np.mean([guess(fold, strategy="stratified", random_state=n) for n in range(10)])
                    for fold in self.folds
                ]
        except Exception:  # A user's scorer may ask what a guess cannot answer.
            return np.full(len(self.folds), np.nan)
        return np.array(constant if sum(constant) >= sum(draws) else draws)

    def encoded(self, fold: OuterFold, is_kernel: bool) -> tuple[Any, Any]:
        train, test = (_safe_indexing(self.X, rows) for rows in fold)
        if is_kernel:
            return np.asarray(train)[:, fold.train], np.asarray(test)[:, fold.train]
        if self.encoder is None:
            return train, test
        encoder = clone(self.encoder)
        train = encoder.fit_transform(train, self.y[fold.train])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataNote)  # of categories that only this fold lacks
            return train, encoder.transform(test)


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
            points = np.nan_to_num(np.log([(fold.C, fold.gamma) for fold in self.outcomes]))
        return self.outcomes[int(np.abs(points[:, None] - points).sum(axis=(1, 2)).argmin())]


def fit_and_score(
    experiment: Experiment, contestant: Contestant, fold: OuterFold, seconds: float
) -> FoldOutcome:
    """An `SVC` and its search keep to about `seconds`. Nothing can stop another classifier."""
    deadline, model, search = time.monotonic() + seconds, clone(contestant.estimator), None
    X_train, X_test = experiment.encoded(fold, get_tags(model).input_tags.pairwise)
    y_train, y_test = experiment.y[fold.train], experiment.y[fold.test]
    if experiment.grades is not None and isinstance(innermost(model)[0], SVC | TunedSVC):
        y_train = pd.Categorical(y_train, experiment.grades, ordered=True)
    groups = None if experiment.groups is None else experiment.groups[fold.train]
    copies = None if experiment.copies is None else experiment.copies[fold.train]

    if contestant.tuning is not None:
        # Many times the rounds that a fit needs, so that one extreme point cannot stall the search.
        rounds = model.max_iter if model.max_iter >= 0 else len(y_train) // 50 + 10
        rough = clone(model).set_params(tol=max(model.tol, SEARCH_TOL), max_iter=rounds)
        search = TunedSVC(rough, cv=INNER_FOLDS, refit=False, **contestant.tuning)
        # The comparison has its own notes of copies and of a search that was cut short.
        with warnings.catch_warnings(action="ignore", category=DataNote):
            warnings.filterwarnings("ignore", ".* is a guess, as max_time")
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


def outer_folds(
    cv: Any,
    repeats: int,
    X: Any,
    y: np.ndarray,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
    seed: int,
) -> list[OuterFold]:
    """No split parts a group, and those that are made here keep copies together."""
    if not (isinstance(repeats, Integral) and repeats >= 1):
        raise ValueError(f"repeats must be a whole number, 1 or more; found {repeats!r}.")
    rows = np.arange(len(y))
    units, unit = (rows, "row") if groups is None else (groups, "group")
    if isinstance(cv, Integral):
        if int(cv) < 2 or len(np.unique(units)) < 3:
            raise ValueError(
                f"A comparison needs 2 folds or more, and 3 {unit}s or more: one each to fit, to "
                f"tune and to score on. Found {cv} and {len(np.unique(units)):,}."
            )
        seeds = range(seed, seed + repeats)
        folds = [fold for s in seeds for fold in shuffled_folds(int(cv), y, groups, s, copies)]
    elif repeats > 1:
        raise ValueError("repeats needs cv to be a number. Or pass a splitter that repeats.")
    else:
        splits = check_cv(cv).split(X, y, groups)
        folds = [OuterFold(rows[train], rows[test]) for train, test in splits]
    folds = [fold for fold in folds if len(fold.test) and len(np.unique(y[fold.train])) > 1]
    if len(folds) < 2:
        raise ValueError(
            "An interval needs two splits or more, each with two classes to fit and a row to score."
        )
    if not keeps_whole(folds, units):
        raise ValueError(
            f"cv puts a {unit} on both sides of a split. Pass a number of folds, or a splitter "
            "that keeps them apart."
        )
    return folds


def shuffled_folds(
    count: int, y: np.ndarray, groups: np.ndarray | None, seed: int, copies: np.ndarray | None
) -> list[OuterFold]:
    """Stratified folds: `count` of them, or one for each group if the groups are fewer."""
    targets = checked_targets(y, None, None, len(y))
    return [OuterFold(*split) for split in splits_apart(targets, groups, copies, count, seed)]
