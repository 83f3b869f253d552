"""Models whose outputs are too faint for `tol`, or whose float32 errors are not independent."""

import numpy as np
import pytest
from optimality import gram_of
from sklearn import svm as namesakes
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, svm


def three_clouds(n_classes, n_rows=1200):
    y = np.arange(n_rows) % n_classes
    return np.random.default_rng(0).normal(size=(n_rows, 3)) + 2 * np.eye(3)[y], y


FAINT = {
    "a pressure column": (lambda X: np.c_[X, np.full(len(X), 101325.0)], {}),
    "volts": (lambda X: 1e-5 * X, {"gamma": "auto"}),
    "volts, cubic": (lambda X: 1e-5 * X, {"gamma": "auto", "kernel": "poly", "coef0": 1}),
    "volts, precomputed": (lambda X: rbf_kernel(1e-5 * X), {"kernel": "precomputed"}),
    "a tiny C": (lambda X: X, {"C": 1e-8, "kernel": "linear"}),
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("machine", ["unified", "ovo", "ovr"])
@pytest.mark.parametrize("case", FAINT)
def test_faint_outputs_name_the_classes_as_well_as_scikit_learns(case, machine, n_classes):
    (X, y), (changed, settings) = three_clouds(n_classes), FAINT[case]
    model = SVC(machine=machine, **settings).fit(X := changed(X), y)
    assert model.certificate_.converged
    assert model.score(X, y) > namesakes.SVC(**settings).fit(X, y).score(X, y) - 0.03 > 0.8


def test_folds_resolve_faint_outputs_too():
    X, y = three_clouds(2)
    model = SVC(gamma="auto", probability=True).fit(1e-5 * X, y)
    assert model.predict_proba(1e-5 * X)[np.arange(len(y)), y].mean() > 0.8


def test_nu_is_the_share_of_outliers_beside_a_column_with_an_offset():
    X, _ = three_clouds(1)
    model = svm.OneClassSVM(nu=0.2).fit(X := np.c_[X, np.full(len(X), 101325.0)])
    assert (model.predict(X) < 0).mean() == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("case", ["a pressure column", "volts"])
def test_faint_outputs_still_rank_the_rows_of_a_smaller_class(case):
    (X, y), (changed, settings) = three_clouds(3), FAINT[case]
    X, y = changed(X), y == 0
    found, expected = (
        roc_auc_score(y, kind(**settings).fit(X, y).decision_function(X))
        for kind in (SVC, namesakes.SVC)
    )
    assert found > expected - 0.01 > 0.9


@pytest.mark.parametrize("n_features", [3, 16])
def test_with_every_multiplier_at_its_bound_a_linear_intercept_is_centred(n_features):
    """The two kernels are one program, and each has a solver of its own."""
    X, y = np.random.default_rng(0).normal(size=(1800, n_features)), np.arange(1800) % 3
    X = X * np.geomspace(0.1, 3, n_features) + np.eye(n_features)[y]
    found = SVC(1e-5, kernel="linear").fit(X, y).decision_function(X)
    expected = SVC(1e-5, kernel="precomputed").fit(X @ X.T, y).decision_function(X @ X.T)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("n_rows, is_trusted", [(1000, True), (30_000, False)])
def test_float32_is_not_trusted_where_thousands_of_terms_round_alike(n_rows, is_trusted):
    """Nine in ten rows are a crowd, and the others keep the outputs from being faint."""
    random, y = np.random.default_rng(0), (np.arange(n_rows) % 9 < 4) * 1
    X = 1e-4 * (random.normal(size=(n_rows, 3)) + 2 * y[:, None])
    X[::10] = random.normal(size=X[::10].shape) + 3 * (2 * y[::10, None] - 1)
    model = SVC(gamma=1 / 3).fit(X, y)
    exact = gram_of(X[:200], model.support_vectors_, model.get_params()) @ model.dual_coef_[0]
    errors = abs(model.decision_function(X[:200]) - exact - model.intercept_)
    assert model.certificate_.converged and errors.max() < 2e-5
    assert (errors.max() > 1e-8) == is_trusted


@pytest.mark.parametrize("seed", range(4))
def test_a_one_class_fit_keeps_its_multipliers_where_the_optimum_is_zero(seed):
    X = np.random.default_rng(seed).normal(size=(800, 60))
    model = svm.OneClassSVM(kernel="linear", nu=0.5).fit(1e4 * X)
    assert model.dual_coef_.sum() == pytest.approx(0.5 * len(X), rel=1e-3)
