"""The classifier that chooses C and gamma, and its machine too, by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from allsvm.estimators.input_checks import check_parameters, request_of
from allsvm.estimators.scoring import NEG_MEAN_MISS, default_scoring, fold_scorer
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned_base import TunedEstimator, of_best_estimator
from allsvm.machines import Machine, resolve
from allsvm.training.request import Request
from allsvm.training.targets import checked_targets
from allsvm.tuning.grid import Grid, grid_for
from allsvm.tuning.search import FoldScorer


class TunedSVC(ClassifierMixin, TunedEstimator):
    """An `SVC` whose C and gamma, and if you wish its machine, are chosen by cross-validation.

    It gives `GridSearchCV`'s answer sooner, as its fits share kernel values and begin
    from each other's solutions.

    Parameters
    ----------
    estimator : allsvm.SVC or None
        Gives every other parameter, `n_jobs` and the folds' `random_state` among them.
    Cs, gammas : lists of numbers, or None
        Every given value is tried. None begins with a few that suit the data, and adds values for
        as long as the best lies on the edge. A kernel with no gamma ignores `gammas`.
    machines : list of names or `Machine` objects, or None
        Such as ["unified", "ovo"]. Each gets a search of its own on the same folds, and a tie goes
        to the earlier. None keeps the estimator's.
    costs : None, or as `SVC` takes them
        The price of each mistake, in place of the estimator's own `costs`.
    cv : int, a scikit-learn splitter, or a list of (train, test) row numbers
        A number gives that many shuffled folds, stratified, and with no group, and no row and its
        copy, on both sides.
    scoring : None, the name of a scikit-learn scorer, or `scorer(estimator, X, y)`
        None is "neg_mean_cost" with costs, "neg_mean_miss" (in grades) where a machine is
        "ordinal", and else accuracy.
    refit : bool
        Fit `best_estimator_` on all rows, which prediction needs.
    max_time : float or None
        Seconds for the search, after which it takes the best point so far. The machines
        share them, and the refit comes on top.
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
        machines: Sequence[str | Machine] | None = None,
        costs: Any = None,
        cv: Any = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        max_time: float | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.Cs = Cs
        self.gammas = gammas
        self.machines = machines
        self.costs = costs
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.max_time = max_time
        self.verbose = verbose

    def _request(self, estimator: SVC, X: Any, y: Any, weights: Any, began: float) -> Request:
        if self.costs is not None:
            estimator.costs = self.costs
        machines = self._machines(estimator)
        check_parameters(estimator.set_params(machine=machines[0]))
        request = request_of(estimator, X, y, weights, began)
        if self.scoring == NEG_MEAN_MISS or any(resolve(each).needs_order for each in machines):
            of_classes = estimator.class_weight, request.X.shape[0], estimator.costs
            targets = checked_targets(y, weights, *of_classes, needs_order=True)
            return replace(request, targets=targets)
        return request

    def _machines(self, estimator: SVC) -> list[str | Machine]:
        given: Any = estimator.machine if self.machines is None else self.machines
        machines = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
        if not machines:
            raise ValueError('machines is empty. Name some, as in ["unified", "ovo"].')
        for machine in machines:
            resolve(machine)
        return machines

    def _search_of(
        self, estimator: SVC, request: Request, groups: Any
    ) -> tuple[list[Grid], FoldScorer]:
        grid, machines = grid_for(request, self.Cs, self.gammas), self._machines(estimator)
        grids = [grid] if self.machines is None else [replace(grid, machine=m) for m in machines]
        scoring = self.scoring or default_scoring(estimator, machines)
        return grids, fold_scorer(scoring, estimator, request.targets, groups)

    def _refit(self, best: SVC, X: Any, y: Any, weights: Any, groups: Any) -> SVC:
        return best.fit(X, y, weights, groups=groups)

    predict = of_best_estimator(SVC.predict)
    score = of_best_estimator(SVC.score)
    decision_function = of_best_estimator(SVC.decision_function)
    is_decided = of_best_estimator(SVC.is_decided)
    familiarity = of_best_estimator(SVC.familiarity)
    is_familiar = of_best_estimator(SVC.is_familiar)
    predict_proba = of_best_estimator(SVC.predict_proba)
    predict_log_proba = of_best_estimator(SVC.predict_log_proba)
