"""The classifier that chooses C and gamma by cross-validation."""

from collections.abc import Callable
from typing import Any

from sklearn.base import ClassifierMixin

from allsvm.estimators.input_checks import check_parameters, request_of
from allsvm.estimators.scoring import fold_scorer
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned_base import TunedEstimator, of_best_estimator
from allsvm.training.request import Request
from allsvm.tuning.grid import Grid, grid_for
from allsvm.tuning.search import FoldScorer


class TunedSVC(ClassifierMixin, TunedEstimator):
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

    _tunes, _tunes_name = SVC, "allsvm.SVC"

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

    def _request(self, estimator: SVC, X: Any, y: Any, weights: Any, began: float) -> Request:
        check_parameters(estimator)
        return request_of(estimator, X, y, weights, began)

    def _search_of(self, estimator: SVC, request: Request, groups: Any) -> tuple[Grid, FoldScorer]:
        grid = grid_for(request, self.Cs, self.gammas)
        return grid, fold_scorer(self.scoring, estimator, request.targets, groups)

    def _refit(self, best: SVC, X: Any, y: Any, weights: Any, groups: Any) -> SVC:
        return best.fit(X, y, weights, groups=groups)

    predict = of_best_estimator(SVC.predict)
    score = of_best_estimator(SVC.score)
    decision_function = of_best_estimator(SVC.decision_function)
    is_decided = of_best_estimator(SVC.is_decided)
    predict_proba = of_best_estimator(SVC.predict_proba)
    predict_log_proba = of_best_estimator(SVC.predict_log_proba)
