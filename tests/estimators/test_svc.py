"""`SVC` as a scikit-learn estimator."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from reference import blobs, vehicle
from sklearn import config_context, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from allsvm import SVC
from allsvm.machines import Unified


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_it_passes_scikit_learns_checks(kernel):
    results = check_estimator(SVC(kernel=kernel, tol=1e-9), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_it_takes_every_parameter_of_scikit_learns():
    assert set(inspect.signature(svm.SVC).parameters) <= set(SVC().get_params())


def test_a_grid_search_ranges_over_machines_in_a_pipeline():
    grid = {"svc__C": [0.01, 100], "svc__machine": ["crammer-singer", Unified(1, 1, 2)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=3).fit(*vehicle())
    assert search.best_params_["svc__C"] == 100
    assert search.best_score_ > 0.78


def test_it_can_be_calibrated_and_pickled():
    X, y = blobs(150, spread=0.5)
    model = CalibratedClassifierCV(SVC(), cv=3).fit(X, y)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X)
    )
    assert model.score(X, y) > 0.9


def test_a_precomputed_or_callable_kernel_gives_the_built_in_ones_scores():
    X, y = blobs(90)
    new = blobs(7, seed=1)[0]
    expected = SVC(gamma=0.25, tol=1e-8).fit(X, y).decision_function(new)
    given = SVC(kernel="precomputed", tol=1e-8).fit(rbf_kernel(X), y)
    np.testing.assert_allclose(given.decision_function(rbf_kernel(new, X)), expected, atol=1e-6)
    called = SVC(kernel=rbf_kernel, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(called.decision_function(new), expected, atol=1e-6)
    np.testing.assert_allclose(
        cross_val_score(given, rbf_kernel(X), y), cross_val_score(called, X, y)
    )


def test_a_callable_kernel_may_compare_strings():
    def shared_letters(first, second):
        return [[len(set(a) & set(b)) for b in second] for a in first]

    model = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "wxy"], [0, 0, 1, 1])
    assert model.predict(["ba", "zx"]).tolist() == [0, 1]


def test_a_tables_columns_are_checked_by_name():
    X, y = blobs()
    table = pd.DataFrame(X, columns=list("abcd"))
    model = SVC().fit(table, y)
    np.testing.assert_array_equal(model.predict(table), SVC().fit(X, y).predict(X))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table[list("dcba")])


def test_class_weights_are_sample_weights_by_class():
    X, y = blobs()
    by_class = SVC(gamma=0.3, class_weight={0: 4.0}, tol=1e-8).fit(X, y)
    by_row = SVC(gamma=0.3, tol=1e-8).fit(X, y, np.where(y == 0, 4.0, 1.0))
    np.testing.assert_allclose(
        by_class.decision_function(X), by_row.decision_function(X), atol=1e-6
    )


def test_the_pairwise_shape_gives_differences_of_scores():
    X, y = blobs()
    model = SVC().fit(X, y)
    scores = model.decision_function(X)
    pairs = model.set_params(decision_function_shape="ovo").decision_function(X)
    np.testing.assert_allclose(pairs, scores[:, [0, 0, 1]] - scores[:, [1, 2, 2]])


def test_verbose_shows_the_gap_and_the_gap_closes(capsys):
    rounds = []
    SVC(verbose=True).fit(*blobs(3000), callback=rounds.append)
    assert rounds[-1].gap < 1e-2 < rounds[0].gap
    assert "gap" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name, value",
    [("C", 0), ("kernel", "gauss"), ("gamma", -1), ("tol", 0), ("machine", "svm"), ("n_jobs", 0)],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        SVC(**{name: value}).fit(*blobs())


def test_a_fit_that_fails_keeps_the_last_model():
    X, y = blobs()
    model = SVC().fit(X, y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="one class"):
        model.fit(X[:, :2], 0 * y)
    np.testing.assert_array_equal(model.decision_function(X), expected)


def test_routed_groups_need_no_request_and_reach_the_calibration():
    X, y = blobs(90)
    groups = np.arange(90) // 6
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            SVC(probability=True),
            X,
            y,
            cv=GroupKFold(2),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    train = found["indices"]["train"][0]
    expected = SVC(probability=True).fit(X[train], y[train], groups=groups[train])
    np.testing.assert_allclose(found["estimator"][0].predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("offset", [0.0, 1e8])
def test_the_default_gamma_is_that_of_rows_repeated_by_their_weights(offset):
    random = np.random.default_rng(0)
    X, weights = offset + random.normal(size=(60, 5)), random.integers(4, size=60)
    X[weights == 0] = 1e20
    model = SVC().fit(X, np.arange(60) % 2, weights)
    assert model.model_.kernel.gamma == pytest.approx(1 / (5 * X.repeat(weights, 0).var()), 1e-9)
