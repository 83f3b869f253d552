"""The estimator that chooses C and gamma by cross-validation."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.input_checks import check_parameters, request_of
from allsvm.estimators.scoring import fold_scorer
from allsvm.estimators.svc import SVC
from allsvm.runtime.messages import note
from allsvm.training.request import Request
from allsvm.training.user_arrays import cluster_kept_busy, in_one_order
from allsvm.tuning.copies import copies_note, find_copies
from allsvm.tuning.folds import Split, checked_groups, folds_of, keeps_whole, splits_apart
from allsvm.tuning.grid import grid_for
from allsvm.tuning.search import Search


def _of_best_estimator(method: Callable[..., Any]) -> Any:
    """A method of `SVC`, as one of `TunedSVC` that it has only if its best estimator does."""
    name = method.__name__

    def is_available(tuned: "TunedSVC") -> bool:
        if not tuned.refit:
            raise AttributeError(f"{name} needs refit=True.")
        return bool(getattr(getattr(tuned, "best_estimator_", tuned._template()), name))

    @wraps(method)
    def call(tuned: "TunedSVC", *arguments: Any, **named: Any) -> Any:
        check_is_fitted(tuned, "best_estimator_")
        return getattr(tuned.best_estimator_, name)(*arguments, **named)

    return available_if(is_available)(call)


class TunedSVC(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """An `SVC` whose C and gamma are chosen by cross-validation.

    It gives `GridSearchCV`'s answer sooner, as its fits share kernel values and begin
    from each other's solutions.

    Parameters
    ----------
    estimator : allsvm.SVC or None
        Gives every other parameter, `n_jobs` and the folds' `random_state` among them.
    Cs, gammas : lists of numbers, or None
        Every given value is tried. None begins with a few that suit the data, and adds values for
        as long as the best lies on the edge. A kernel with no gamma ignores `gammas`.
    cv : int, a scikit-learn splitter, or a list of (train, test) row numbers
        A number gives that many shuffled folds, stratified, and with no group, and no row and its
        copy, on both sides.
    scoring : None, the name of a scikit-learn scorer, or `scorer(estimator, X, y)`
        None is accuracy.
    refit : bool
        Fit `best_estimator_` on all rows, which prediction needs.
    max_time : float or None
        Seconds for the search, after which it takes the best point so far. The refit comes on top.
    verbose : bool
        Print each point's score on standard error.

    Attributes
    ----------
    best_estimator_, best_params_, best_index_, refit_time_
    best_score_ : float
        The best of many scores, so it is optimistic. Judge the model on other rows.
    cv_results_ : dict of columns, a row for each point tried, as in `GridSearchCV`
    splits_ : list of (train, test) row numbers; `n_splits_` counts them
    timed_out_ : bool
    """

    # With metadata routing, groups that are meant for an outer splitter govern these folds too.
    __metadata_request__fit = {"groups": True}

    def __init__(
        self,
        estimator: SVC | None = None,
        *,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        max_time: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.max_time = max_time
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._template()).input_tags
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def _template(self) -> SVC:
        return SVC() if self.estimator is None else self.estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit the best point on all rows. No split parts one of the `groups`.

        Sample weights count in the fits and in the scores.
        """
        began = time.monotonic()
        svc = self._checked_template()
        X, y, sample_weight, groups = in_one_order(X, y, sample_weight, groups, backend=svc.backend)
        request = request_of(svc, X, y, sample_weight, began)
        deadline = began + (self.max_time or math.inf)  # The estimator's own is for each fit.
        request = replace(request, settings=replace(request.settings, deadline=deadline))
        folds = folds_of(request, self._checked_splits(request, groups))
        grid = grid_for(request, self.Cs, self.gammas)
        score = fold_scorer(self.scoring, svc, request.targets, groups)
        search = Search(request, folds, grid, score, self.verbose)
        # A poor point makes metrics and fits warn, hundreds of times. `cv_results_` tells of it.
        quietly = warnings.catch_warnings(action="ignore", category=UserWarning)
        with quietly, cluster_kept_busy(svc.backend):
            search.run()
        self._choose(search)
        for name in ("best_estimator_", "refit_time_", "feature_names_in_", "n_features_in_"):
            self.__dict__.pop(name, None)
            if hasattr(svc, name):
                setattr(self, name, getattr(svc, name))
        self.classes_ = request.targets.classes
        if self.refit:
            began, best = time.monotonic(), clone(svc).set_params(**self.best_params_)
            self.best_estimator_ = best.fit(X, y, sample_weight, groups=groups)
            self.refit_time_ = time.monotonic() - began
        return self

    def _checked_template(self) -> SVC:
        svc = self._template()
        if not isinstance(svc, SVC):
            raise TypeError(
                f"TunedSVC tunes an allsvm.SVC, not {type(svc).__module__}.{type(svc).__name__}. "
                "To scale first, put the TunedSVC at the end of a Pipeline."
            )
        check_parameters(svc)
        seconds: Any = self.max_time
        if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
            raise ValueError(f"max_time must be None or seconds above 0; found {seconds!r}.")
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one scorer; found {self.scoring!r}.")
        return clone(svc)

    def _checked_splits(self, request: Request, groups: Any) -> list[Split]:
        numbered = None if groups is None else checked_groups(groups, request.X.shape[0])
        copies = find_copies(request.X, request.targets, request.kernel.is_precomputed)
        splits = list(self._splits(request, groups, copies))
        if numbered is not None and not keeps_whole(splits, numbered):
            raise ValueError(
                "cv puts a group on both sides of a split. Pass a number of folds, or a splitter "
                "such as StratifiedGroupKFold."
            )
        if copies is not None:
            note(copies_note(copies, keeps_whole(splits, copies)))
        return splits

    def _splits(self, request: Request, groups: Any, copies: np.ndarray | None) -> Iterable[Split]:
        X, whole = request.X, request.targets
        cv = 5 if self.cv is None else self.cv
        if isinstance(cv, Integral) and int(cv) >= 2:
            return splits_apart(whole, groups, copies, int(cv), request.random_state)
        if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise ValueError(f"cv must be 2 or more, a splitter or a list of splits; found {cv!r}.")
        if isinstance(cv, Iterable):
            return cv
        X = X if isinstance(X, np.ndarray) else np.empty((X.shape[0], 0))
        return cv.split(X, whole.classes[whole.codes], groups)

    def _choose(self, search: Search) -> None:
        grid, points = search.grid, sorted(search.results)
        ranked = grid.ranked(search.means)
        errors = [error for point in points if (error := search.results[point].error)]
        if errors and not ranked:
            raise errors[0]
        best = ranked[0] if ranked else grid.guess
        if errors:
            failed = f"{len(errors)} of {len(points)} points failed, and score NaN: {errors[0]}"
            warnings.warn(failed, stacklevel=3)
        if not ranked:
            cause = "there are too few rows or groups to score a fold"
            cause = "max_time was reached first" if search.timed_out else cause
            warnings.warn(f"{grid.parameters(best)} is a guess, as {cause}.", stacklevel=3)
        self.cv_results_ = search.table()
        self.best_params_, self.best_score_ = grid.parameters(best), search.means.get(best, np.nan)
        self.best_index_ = points.index(best) if ranked else None
        self.splits_ = [(fold.train, fold.test) for fold in search.folds]
        self.n_splits_, self.timed_out_ = len(search.folds), search.timed_out

    predict = _of_best_estimator(SVC.predict)
    score = _of_best_estimator(SVC.score)
    decision_function = _of_best_estimator(SVC.decision_function)
    is_decided = _of_best_estimator(SVC.is_decided)
    predict_proba = _of_best_estimator(SVC.predict_proba)
    predict_log_proba = _of_best_estimator(SVC.predict_log_proba)
