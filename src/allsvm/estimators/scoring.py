"""Scores a fold's fit with any of scikit-learn's scorers, or with a user's function."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.metrics import get_scorer

from allsvm.estimators.fitted import fitted_attributes
from allsvm.estimators.input_checks import checked_features
from allsvm.estimators.svc import SVC
from allsvm.kernels.given import as_given
from allsvm.kernels.matrices import as_floats
from allsvm.training.pool import BackendPool
from allsvm.training.targets import Targets
from allsvm.training.train import Trained
from allsvm.tuning.calibration import calibrate
from allsvm.tuning.folds import Fold
from allsvm.tuning.search import FoldScorer

Scorer = Callable[..., float]


def fold_scorer(scoring: str | Scorer | None, svc: SVC, whole: Targets, groups: Any) -> FoldScorer:
    """For folds of `whole`. A scorer that needs more than the class scores gets a copy of `svc`."""
    scorer = None if scoring in (None, "accuracy") else get_scorer(scoring)
    calibrates = needs_probabilities(scorer)
    are_weighted = np.ptp(whole.sample_weight[whole.rows]) > 0

    def score(trained: Trained, fold: Fold, pool: BackendPool) -> float:
        codes, weights = whole.codes[fold.test], whole.sample_weight[fold.test]
        if scorer is None or (_is_scikit_learns(scorer) and not calibrates):
            X = trained.evaluate(fold.test, trained.model.class_scores)
            if scorer is None:  # scikit-learn's checks would take longer than a small fit.
                return float(np.average(X.argmax(axis=1) == codes, weights=weights))
            model = _FromScores(whole.classes)
        else:
            X = as_given(as_floats(trained.request.X[fold.test]))
            model = clone(svc).set_params(C=trained.request.C, gamma=trained.request.gamma)
            checked_features(model, X, reset=True)
            vars(model).update(fitted_attributes(trained))
            if calibrates or svc.probability:
                model.probability, model.calibration_ = True, calibrate(trained, groups, pool)
        return _call(scorer, model, X, whole.classes[codes], weights if are_weighted else None)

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
    if weights is not None:
        try:
            return float(scorer(model, X, y, sample_weight=weights))
        except TypeError as error:
            if "sample_weight" not in str(error):
                raise
    return float(scorer(model, X, y))
