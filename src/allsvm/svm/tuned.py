"""The regressor that chooses C, gamma and epsilon by cross-validation."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import RegressorMixin

from allsvm.estimators.scoring import regression_fold_scorer
from allsvm.estimators.tuned_base import TunedEstimator, of_best_estimator
from allsvm.svm.one_output import SVR
from allsvm.training.request import Request
from allsvm.training.train import Trained
from allsvm.tuning.grid import Grid, grid_for, target_scale
from allsvm.tuning.search import FoldScorer


class TunedSVR(RegressorMixin, TunedEstimator):
    """An `allsvm.svm.SVR` whose C, gamma and epsilon are chosen by cross-validation.

    The target needs no scaling: in other units, it gets the same model in those units.

    Parameters
    ----------
    estimator : allsvm.svm.SVR or None
        Gives every other parameter. Its `tol` counts in standard deviations of the target.
    Cs, gammas, epsilons : lists of numbers, or None
        Every given value is tried, as the parameter of `SVR`, so epsilon is in the target's units.
        None begins with values that suit the rows and the target, and adds more for as long as the
        best lies on the edge. A kernel with no gamma ignores `gammas`.
    cv : int, a scikit-learn splitter, or a list of (train, test) row numbers
        A number gives that many shuffled folds, with no group, and no row and its copy, on both
        sides.
    scoring : None, the name of a scikit-learn scorer, or `scorer(estimator, X, y)`
        None is R².
    refit, max_time, verbose
        As in `TunedSVC`.
    random_state : int, RandomState or None
        Seeds the folds. None is a fixed seed.

    Attributes
    ----------
    Those of `TunedSVC`, but for `classes_`.
    """

    _tunes, _tunes_name = SVR, "allsvm.svm.SVR"

    def __init__(
        self,
        estimator: SVR | None = None,
        *,
        Cs: Any = None,
        gammas: Any = None,
        epsilons: Any = None,
        cv: Any = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        max_time: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.gammas = gammas
        self.epsilons = epsilons
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.max_time = max_time
        self.verbose = verbose
        self.random_state = random_state

    def _request(self, estimator: SVR, X: Any, y: Any, weights: Any, began: float) -> Request:
        estimator._check_parameters()
        request = estimator._request(X, y, weights, began)
        estimator.tol *= target_scale(request.targets)
        return replace(request, settings=replace(request.settings, tol=estimator.tol))

    def _search_of(
        self, estimator: SVR, request: Request, groups: Any
    ) -> tuple[list[Grid], FoldScorer]:
        grid = grid_for(request, self.Cs, self.gammas, self.epsilons)
        fitted = partial(_fitted_copy, estimator)
        return [grid], regression_fold_scorer(self.scoring, request.targets, fitted)

    def _seed(self, request: Request) -> Any:
        return self.random_state

    predict = of_best_estimator(SVR.predict)
    score = of_best_estimator(SVR.score)
    familiarity = of_best_estimator(SVR.familiarity)
    is_familiar = of_best_estimator(SVR.is_familiar)


def _fitted_copy(template: SVR, trained: Trained) -> SVR:
    """It takes rows as the request has them: unnamed, and for a callable kernel as its values."""
    request: Any = trained.request
    svr = copy.copy(template)
    svr.__dict__.pop("feature_names_in_", None)
    if callable(svr.kernel):
        svr.kernel, svr._rows_of_fit, svr.n_features_in_ = "precomputed", None, request.X.shape[1]
    svr.set_params(C=request.C, gamma=request.gamma, epsilon=request.machine.epsilon)
    svr._take(trained)
    return svr
