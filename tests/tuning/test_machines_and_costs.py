"""Searches over machines, and what costs and grades do to searches and probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import make_blobs
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from allsvm import SVC, TunedSVC
from allsvm.machines import KSVCR

X, y = make_blobs(120, centers=4, cluster_std=3.0, random_state=0)
COSTS = np.array([[0, 1, 5, 1], [1, 0, 1, 1], [2, 1, 0, 9], [1, 3, 1, 0]])
GRID, EXACT = {"Cs": [0.1, 3], "gammas": [0.05], "cv": 3}, SVC(tol=1e-6)
WORDS = np.array(["low", "medium", "high", "top"])


def assert_agrees_with_grid_search(tuned, estimator, y, price=None):
    grid = [{name: [value] for name, value in row.items()} for row in tuned.cv_results_["params"]]
    scorer = price and make_scorer(lambda a, b: -np.mean(list(map(price, a, b))))
    cold = GridSearchCV(estimator, grid, cv=tuned.splits_, scoring=scorer).fit(X, y)
    for column in ("mean_test_score", "rank_test_score"):
        np.testing.assert_allclose(tuned.cv_results_[column], cold.cv_results_[column])
    assert (tuned.best_params_, tuned.best_index_) == (cold.best_params_, cold.best_index_)
    assert (tuned.predict(X) == cold.predict(X)).all()


def test_a_search_over_machines_is_that_of_grid_search():
    machines = ["lee-lin-wahba", "ovo", KSVCR(delta=0.1)]
    tuned = TunedSVC(EXACT, machines=machines, **GRID).fit(X, y)
    assert tuned.cv_results_["param_machine"].tolist()[::2] == machines
    assert_agrees_with_grid_search(tuned, EXACT, y)


def test_a_users_scorer_meets_each_machine():
    def scoring(svc, X, y):
        return svc.machine == "ovo" and len(svc.intercept_)

    tuned = TunedSVC(machines=["unified", "ovo"], scoring=scoring, **GRID).fit(X, y)
    assert (tuned.best_estimator_.machine, tuned.best_score_) == ("ovo", 6)


def test_a_search_minimises_the_mean_cost():
    priced = SVC(tol=1e-6, costs=COSTS)
    for tuned in (TunedSVC(priced, **GRID), TunedSVC(EXACT, costs=COSTS, **GRID)):
        assert_agrees_with_grid_search(tuned.fit(X, y), priced, y, lambda a, b: COSTS[a, b])


@pytest.mark.parametrize("grades", [WORDS, np.array([1, 2, 5, 30])])
def test_a_search_with_the_ordinal_machine_minimises_the_miss_in_grades(grades):
    labels = pd.Series(pd.Categorical(WORDS[y], WORDS, True)) if grades is WORDS else grades[y]
    tuned = TunedSVC(EXACT, machines=["unified", "ordinal"], **GRID).fit(X, labels)
    rank = grades.tolist().index
    assert_agrees_with_grid_search(tuned, EXACT, labels, lambda a, b: abs(rank(a) - rank(b)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"machines": []}, "machines is empty"),
        ({"machines": ["unified", "best"]}, "Unknown machine"),
        ({"machines": ["unified", "ecoc"], "costs": COSTS}, "takes no costs"),
        ({"machines": ["unified", "ordinal"]}, "order of the classes"),
        ({"scoring": "neg_mean_cost"}, "needs costs"),
    ],
)
def test_what_cannot_be_searched_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        TunedSVC(**parameters).fit(X, WORDS[y])


def test_with_costs_probabilities_stay_true_and_change_no_prediction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 1))
    risk = expit(2 * x[:, 0] - 2)
    ill, priced = rng.random(1500) < risk, {"kernel": "linear", "costs": [[0, 1], [9, 0]]}
    model = SVC(probability=True, **priced).fit(x, ill)
    assert (model.predict(x) == SVC(**priced).fit(x, ill).predict(x)).all()
    assert model.predict(x)[(risk > 0.2) & (risk < 0.4)].all()
    np.testing.assert_allclose(model.predict_proba(x)[:, 1], risk, atol=0.07)


def test_probabilities_never_overrule_the_ordinal_machine():
    plain = SVC(C=0.003, machine="ordinal").fit(X, y)
    calibrated = SVC(C=0.003, machine="ordinal", probability=True).fit(X, y)
    assert (calibrated.predict(X) == plain.predict(X)).all()
    assert (calibrated.predict_proba(X).argmax(axis=1) != plain.predict(X)).any()
