"""Scores a fold's fit with any of scikit-learn's scorers, or with a user's function."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import get_scorer

from allsvm.estimators.fitted import fitted_attributes
from allsvm.estimators.input_checks import checked_features
from allsvm.estimators.svc import SVC
from allsvm.kernels.given import as_given
from allsvm.kernels.matrices import as_floats
from allsvm.machines import Machine, resolve
from allsvm.training.pool import BackendPool
from allsvm.training.targets import Targets
from allsvm.training.train import Trained
from allsvm.tuning.calibration import calibrate
from allsvm.tuning.folds import Fold
from allsvm.tuning.search import FoldScorer

Scorer = Callable[..., float]
# Negated, as scikit-learn's errors are, so that a higher score is always the better one.
NEG_MEAN_COST, NEG_MEAN_MISS = "neg_mean_cost", "neg_mean_miss"


class Judge:
    """Scores a fit's answers for rows of `whole`, by a name or by one of scikit-learn's scorers.

    Sample weights count, and class weights too if it `counts_class_weights`.
    """

    def __init__(
        self, scoring: str | Scorer, whole: Targets, counts_class_weights: bool = False
    ) -> None:
        self._whole, self._gains = whole, _gains(scoring, whole)
        self._scorer = get_scorer(scoring) if self._gains is None else None
        self._calibrates = needs_probabilities(self._scorer)
        factors = whole.class_weight[whole.codes] if counts_class_weights else 1.0
        self._weights = whole.sample_weight * factors
        self.is_weighted = bool(np.ptp(self._weights[whole.rows]) > 0)

    @property
    def least_price(self) -> float:
        """Of a mistake, in the score's units. Most of scikit-learn's scores are shares."""
        if self._gains is None or self._gains.dtype == bool:
            return 1.0
        return -float(self._gains[self._gains < 0].max())

    def answers(
        self, trained: Trained, rows: np.ndarray, groups: Any, pool: BackendPool | None = None
    ) -> np.ndarray:
        """What `score` needs of each row: its winner, class scores or probabilities."""
        model = trained.model
        if self._calibrates:
            calibration = calibrate(trained, groups, pool)
            return trained.evaluate(rows, partial(calibration.probabilities, model))
        if self._scorer is not None:
            return trained.evaluate(rows, model.class_scores)
        return trained.evaluate(rows, lambda outputs: model.class_scores(outputs).argmax(axis=1))

    def score(self, answers: np.ndarray, rows: np.ndarray) -> float:
        classes, codes, weights = self._whole.classes, self._whole.codes[rows], self._weights[rows]
        if self._gains is not None:  # scikit-learn's checks would take longer than a small fit.
            return float(np.average(self._gains[codes, answers], weights=weights))
        assert self._scorer is not None
        model = (_FromProbabilities if self._calibrates else _FromScores)(classes)
        given = weights if self.is_weighted else None
        absent = np.setdiff1d(np.arange(len(classes)), codes) if self._calibrates else ()
        if len(absent) and _takes_weights(self._scorer):
            # A metric learns the classes from the labels, so those missing get a row of no weight.
            answers = np.vstack([answers, np.eye(len(classes))[absent]])
            codes, given = np.append(codes, absent), np.pad(weights, (0, len(absent)))
        return _call(self._scorer, model, answers, classes[codes], given)


def default_scoring(svc: SVC, machines: Iterable[str | Machine]) -> str:
    """What these machines aim at, with the other parameters of `svc`."""
    if svc.costs is not None:
        return NEG_MEAN_COST
    return NEG_MEAN_MISS if any(resolve(each).needs_order for each in machines) else "accuracy"


def scorer_for(scoring: str | Scorer, whole: Targets) -> Scorer:
    """As scikit-learn's `get_scorer`, which lacks the mean cost and miss of these classes."""
    if scoring == "accuracy" or (gains := _gains(scoring, whole)) is None:
        return get_scorer(scoring)
    places = pd.Index(whole.classes).get_indexer
    return lambda model, X, y: float(gains[places(y), places(model.predict(X))].mean())


def safest_class(scoring: str | Scorer, whole: Targets) -> Any:
    """The one answer with the least mean cost or miss. None for any other score."""
    if scoring == "accuracy" or (gains := _gains(scoring, whole)) is None:
        return None
    return whole.classes[np.argmax(np.bincount(whole.codes) @ gains)]


def _gains(scoring: str | Scorer, whole: Targets) -> np.ndarray | None:
    """By true and predicted class, what a row adds to a score that is a plain mean. Else None."""
    if scoring == NEG_MEAN_COST:
        if whole.costs is None:
            raise ValueError(f"scoring={scoring!r} needs costs.")
        return -whole.costs
    if scoring == NEG_MEAN_MISS:
        if (ranks := whole.ranks) is None:
            raise ValueError(
                f"scoring={scoring!r} needs grades: y as an ordered pandas category, or numbers."
            )
        return -np.abs(ranks[:, None] - ranks)
    return np.eye(len(whole.classes), dtype=bool) if scoring == "accuracy" else None


def fold_scorer(scoring: str | Scorer, svc: SVC, whole: Targets, groups: Any) -> FoldScorer:
    """For folds of `whole`. A user's function gets a copy of `svc` that holds the fold's fit."""
    if isinstance(scoring, str) or _is_scikit_learns(scoring):
        judge = Judge(scoring, whole)
        return lambda trained, fold, pool: judge.score(
            judge.answers(trained, fold.test, groups, pool), fold.test
        )
    function, are_weighted = get_scorer(scoring), np.ptp(whole.sample_weight[whole.rows]) > 0

    def score(trained: Trained, fold: Fold, pool: BackendPool) -> float:
        request, weights = trained.request, whole.sample_weight[fold.test]
        X, y = as_given(as_floats(request.X[fold.test])), whole.classes[whole.codes[fold.test]]
        model = clone(svc).set_params(C=request.C, gamma=request.gamma, machine=request.machine)
        checked_features(model, X, reset=True)
        vars(model).update(fitted_attributes(trained))
        if svc.probability:
            model.calibration_ = calibrate(trained, groups, pool)
        return _call(function, model, X, y, weights if are_weighted else None)

    return score


def regression_fold_scorer(
    scoring: str | Scorer | None, whole: Targets, estimator_of: Callable[[Trained], Any]
) -> FoldScorer:
    """For folds of `whole`. `estimator_of` a fit serves a user's function."""
    if isinstance(scoring, str) and not scores_values(scoring):
        raise ValueError(
            f"scoring={scoring!r} is for classes. Use such as r2 or neg_mean_absolute_error."
        )
    scorer = None if scoring in (None, "r2") else get_scorer(scoring)
    are_weighted = np.ptp(whole.sample_weight[whole.rows]) > 0

    def score(trained: Trained, fold: Fold, pool: BackendPool) -> float:
        assert whole.values is not None
        y, weights = whole.values[fold.test], whole.sample_weight[fold.test]
        if scorer is None or _is_scikit_learns(scorer):
            X, model = trained.evaluate(fold.test, lambda outputs: outputs[:, 0]), _FromValues()
            if scorer is None:
                return _r2(y, X, weights)
        else:
            X = as_given(as_floats(trained.request.X[fold.test]))
            model = estimator_of(trained)
        return _call(scorer, model, X, y, weights if are_weighted else None)

    return score


def _r2(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """NaN for rows of one value, which a search then leaves out of its mean."""
    if not (unit := np.ptp(y)):
        return np.nan
    deviations = (y - np.average(y, weights=weights)) / unit
    return float(1 - weights @ ((predicted - y) / unit) ** 2 / (weights @ deviations**2))


def scores_values(name: str) -> bool:
    """Whether this one of scikit-learn's scorers is for a regression."""
    scorer = get_scorer(name)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            scorer(_FromValues(), np.array([1.5, 2.5, 3.5]), np.array([1.25, 2.75, 3.25]))
    except (AttributeError, ValueError, UserWarning):
        return False
    return True


def needs_probabilities(scorer: Scorer | None) -> bool:
    """Whether it is one of scikit-learn's that can use neither `predict` nor class scores."""
    if scorer is None or not _is_scikit_learns(scorer):
        return False
    try:
        scorer(_Probe(np.arange(2)), None, None)
    except AttributeError:
        return True
    except (NotImplementedError, ValueError):  # The second is for a `pos_label` that it lacks.
        pass
    return False


def _is_scikit_learns(scorer: Scorer) -> bool:
    """Those ask a model one thing, about the rows that they are given."""
    return isinstance(scorer, type(get_scorer("accuracy")))


class _FromScores(ClassifierMixin, BaseEstimator):
    """A classifier whose X is the class scores themselves, of shape (rows, classes)."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(axis=1)]

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1] - X[:, 0] if len(self.classes_) == 2 else X


class _FromProbabilities(_FromScores):
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


class _FromValues(RegressorMixin, BaseEstimator):
    """A regressor whose X is the predictions themselves."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _Probe(_FromScores):
    """Stops a scorer as soon as it has found a method to call."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def decision_function(self, X: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def _call(scorer: Scorer, model: Any, X: Any, y: np.ndarray, weights: np.ndarray | None) -> float:
    """With the weights, unless the scorer takes none."""
    if weights is not None and _takes_weights(scorer):
        return float(scorer(model, X, y, sample_weight=weights))
    return float(scorer(model, X, y))


def _takes_weights(scorer: Scorer) -> bool:
    """One of scikit-learn's takes any argument, and hands it to its metric."""
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
