"""What `TunedSVC` and `TunedSVR` share: the splits, the search, and the fit of its best point."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.input_checks import unchanged_on_error
from allsvm.runtime.messages import note
from allsvm.training.request import Request
from allsvm.training.user_arrays import cluster_kept_busy, in_one_order
from allsvm.tuning.copies import copies_note, find_copies
from allsvm.tuning.folds import Split, checked_groups, folds_of, keeps_whole, splits_apart
from allsvm.tuning.grid import Grid
from allsvm.tuning.search import FoldScorer, Search, results_table


def of_best_estimator(method: Callable[..., Any]) -> Any:
    """An estimator's method, as one that a search has only if its best estimator does."""
    name = method.__name__

    def is_available(tuned: "TunedEstimator") -> bool:
        if not tuned.refit:
            raise AttributeError(f"{name} needs refit=True.")
        return bool(getattr(getattr(tuned, "best_estimator_", tuned._template()), name))

    @wraps(method)
    def call(tuned: "TunedEstimator", *arguments: Any, **named: Any) -> Any:
        check_is_fitted(tuned, "best_estimator_")
        return getattr(tuned.best_estimator_, name)(*arguments, **named)

    return available_if(is_available)(call)


class TunedEstimator(MetaEstimatorMixin, BaseEstimator):
    """A subclass has `TunedSVC`'s parameters, and defines the methods that raise here."""

    _tunes: ClassVar[type[BaseEstimator]]
    _tunes_name: ClassVar[str]  # as users import it

    # With metadata routing, groups that are meant for an outer splitter govern these folds too.
    __metadata_request__fit = {"groups": True}

    def _request(self, estimator: Any, X: Any, y: Any, weights: Any, began: float) -> Request:
        """Checks the data, and the parameters of a copy of the template, which it may change."""
        raise NotImplementedError

    def _search_of(
        self, estimator: Any, request: Request, groups: Any
    ) -> tuple[list[Grid], FoldScorer]:
        raise NotImplementedError

    def _refit(self, best: Any, X: Any, y: Any, weights: Any, groups: Any) -> Any:
        return best.fit(X, y, weights)

    def _seed(self, request: Request) -> Any:
        return request.random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._template()).input_tags
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_params_")

    def _template(self) -> Any:
        return self._tunes() if self.estimator is None else self.estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit the best point on all rows. No split parts one of the `groups`.

        Sample weights count in the fits and in the scores.
        """
        began = time.monotonic()
        estimator = self._checked_template()
        backend = estimator.backend
        X, y, sample_weight, groups = in_one_order(X, y, sample_weight, groups, backend=backend)
        request = self._request(estimator, X, y, sample_weight, began)
        deadline = began + (self.max_time or math.inf)  # The estimator's own is for each fit.
        splits = self._checked_splits(request, groups)
        grids, score = self._search_of(estimator, request, groups)
        for grid in grids:  # The folds that every machine can be trained on.
            folds = folds_of(grid.request_at(grid.guess, request), splits)
            splits = [(fold.train, fold.test) for fold in folds]
        searches = []
        # A poor point makes metrics and fits warn, hundreds of times. `cv_results_` tells of it.
        quietly = warnings.catch_warnings(action="ignore", category=UserWarning)
        with quietly, cluster_kept_busy(backend):
            for n_done, grid in enumerate(grids):
                own_deadline = (now := time.monotonic()) + (deadline - now) / (len(grids) - n_done)
                timed = replace(request, settings=replace(request.settings, deadline=own_deadline))
                searches.append(Search(timed, folds, grid, score, self.verbose))
                searches[-1].run()
        with unchanged_on_error(self):
            self._choose(searches)
            for name in ("best_estimator_", "refit_time_", "feature_names_in_", "n_features_in_"):
                self.__dict__.pop(name, None)
                if hasattr(estimator, name):
                    setattr(self, name, getattr(estimator, name))
            if request.targets.values is None:
                self.classes_ = request.targets.classes
            if self.refit:
                began, best = time.monotonic(), clone(estimator).set_params(**self.best_params_)
                self.best_estimator_ = self._refit(best, X, y, sample_weight, groups)
                self.refit_time_ = time.monotonic() - began
        return self

    def _checked_template(self) -> Any:
        estimator, name = self._template(), type(self).__name__
        if not isinstance(estimator, self._tunes):
            found = f"{type(estimator).__module__}.{type(estimator).__name__}"
            raise TypeError(
                f"{name} tunes an {self._tunes_name}, not {found}. "
                f"To scale first, put the {name} at the end of a Pipeline."
            )
        seconds: Any = self.max_time
        if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
            raise ValueError(f"max_time must be None or seconds above 0; found {seconds!r}.")
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one scorer; found {self.scoring!r}.")
        return clone(estimator)

    def _checked_splits(self, request: Request, groups: Any) -> list[Split]:
        numbered = None if groups is None else checked_groups(groups, request.X.shape[0])
        copies = find_copies(request.X, request.targets, request.kernel.is_precomputed)
        splits = list(self._splits(request, groups, copies))
        if numbered is not None and not keeps_whole(splits, numbered):
            raise ValueError(
                "cv puts a group on both sides of a split. Pass a number of folds, or a splitter "
                "such as GroupKFold or StratifiedGroupKFold."
            )
        if copies is not None:
            note(copies_note(copies, keeps_whole(splits, copies)))
        return splits

    def _splits(self, request: Request, groups: Any, copies: np.ndarray | None) -> Iterable[Split]:
        X, whole = request.X, request.targets
        cv = 5 if self.cv is None else self.cv
        if isinstance(cv, Integral) and int(cv) >= 2:
            return splits_apart(whole, groups, copies, int(cv), self._seed(request))
        if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
            raise ValueError(f"cv must be 2 or more, a splitter or a list of splits; found {cv!r}.")
        if isinstance(cv, Iterable):
            return cv
        X = X if isinstance(X, np.ndarray) else np.empty((X.shape[0], 0))
        y = whole.classes[whole.codes] if whole.values is None else whole.values
        return cv.split(X, y, groups)

    def _choose(self, searches: list[Search]) -> None:
        """A tie between searches goes to the earlier."""
        tried = [(search, point) for search in searches for point in sorted(search.results)]
        leaders = [(s, point) for s in searches for point in s.grid.ranked(s.means)[:1]]
        errors = [error for search, point in tried if (error := search.results[point].error)]
        if errors and not leaders:
            raise errors[0]
        guess, timed_out = (searches[0], searches[0].grid.guess), any(s.timed_out for s in searches)
        search, best = max(leaders, key=lambda at: at[0].results[at[1]].mean, default=guess)
        parameters = search.grid.parameters(best)
        if errors:
            failed = f"{len(errors)} of {len(tried)} points failed, and score NaN: {errors[0]}"
            warnings.warn(failed, stacklevel=3)
        if not leaders:
            cause = "there are too few rows or groups to score a fold"
            cause = "max_time was reached first" if timed_out else cause
            warnings.warn(f"{parameters} is a guess, as {cause}.", stacklevel=3)
        self.cv_results_ = results_table(searches)
        self.best_params_, self.best_score_ = parameters, search.means.get(best, np.nan)
        self.best_index_ = tried.index((search, best)) if leaders else None
        self.splits_ = [(fold.train, fold.test) for fold in search.folds]
        self.n_splits_, self.timed_out_ = len(search.folds), timed_out
