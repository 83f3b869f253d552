"""The χ² kernel through the whole product, against scikit-learn's `chi2_kernel` and cvxpy."""

import numpy as np
import pandas as pd
import pytest
from command_line import VEHICLE, run_fixture  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import features_of, histograms, unified_primal
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import additive_chi2_kernel, chi2_kernel
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import allsvm
from allsvm import SVC, TableEncoder, TunedSVC
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.named import make_kernel
from allsvm.kernels.spaces import space_for
from allsvm.runtime.threads import Workers

X, y = histograms(90)
FORMS = [np.asarray, sparse.csr_array]


def by_the_formula(model, rows):
    vectors = sparse.csr_array(model.support_vectors_).toarray()
    values = chi2_kernel(rows, vectors, gamma=model.model_.kernel.gamma)
    return values @ model.dual_coef_.T + model.intercept_


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("float64", 1e-13)])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 60)),
    form=st.sampled_from(FORMS),
    unit=st.sampled_from([1e-60, 1.0, 1e60]),
    seed=st.integers(0, 99),
)
def test_values_are_scikit_learns_with_zeros_and_in_any_unit(
    dtype, tolerance, shape, form, unit, seed
):
    random, rows = np.random.default_rng(seed), np.arange(shape[0])
    Z = random.exponential(size=shape) * (random.random(shape) < random.random(shape[1]) ** 3)
    space = space_for(make_kernel("chi2", 0.3 / unit), form(Z * unit), rows, dtype)
    gram = gram_matrix(space, space.embed(form(Z * unit), rows, Workers()), Workers())
    np.testing.assert_allclose(gram, chi2_kernel(Z, gamma=0.3), atol=tolerance)


@pytest.mark.parametrize("form", FORMS)
def test_a_fit_reaches_the_optimum_of_the_primal(form):
    model = SVC(3, kernel="chi2", gamma=2, tol=1e-7).fit(form(X), y)
    optimum, scores = unified_primal(features_of(chi2_kernel(X, gamma=2)), y, 3)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X) - model.intercept_, scores, atol=1e-5)


def test_two_classes_give_scikit_learns_model():
    gram, new = chi2_kernel(X), histograms(40, seed=1)[0]
    theirs = svm.SVC(kernel="precomputed", tol=1e-8).fit(gram, y > 0)
    ours = SVC(kernel="chi2", gamma=1, tol=1e-8).fit(X, y > 0)
    expected = theirs.decision_function(chi2_kernel(new, X))
    np.testing.assert_allclose(ours.decision_function(new), expected, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_huge_counts_that_differ_little_keep_their_difference(form):
    rows = 50 * X
    rows[:12, 0] += 1e12
    model = SVC(kernel="chi2", gamma=0.05).fit(form(rows), y)
    assert model.certificate_.converged
    np.testing.assert_allclose(
        model.decision_function(form(rows)), by_the_formula(model, rows), atol=1e-9
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("unit", [1, 1000])
def test_the_default_gamma_is_two_over_the_mean_distance(form, unit):
    model = SVC(kernel="chi2").fit(form(X * unit), y)
    assert model.model_.kernel.gamma == pytest.approx(-2 / additive_chi2_kernel(X * unit).mean())


def test_components_tuning_and_the_model_file_keep_the_formula(tmp_path):
    tuned = TunedSVC(SVC(kernel="chi2"), cv=3).fit(X, y)
    assert len({point["gamma"] for point in tuned.cv_results_["params"]}) > 1
    for model in (tuned, SVC(kernel="chi2", n_components=20).fit(X, y)):
        allsvm.save(model, tmp_path / "model")
        loaded = allsvm.load(tmp_path / "model")
        np.testing.assert_allclose(loaded.decision_function(X), by_the_formula(loaded, X), 0, 1e-9)
        assert loaded.score(X, y) > 0.8


@pytest.mark.parametrize("form", FORMS)
def test_a_negative_feature_is_refused_in_a_fit_and_in_a_prediction(form):
    negative = X.copy()
    negative[7, -1] = -0.25
    model = SVC(kernel="chi2", gamma=1).fit(form(X), y)
    for refused in (
        lambda: model.predict(form(negative)),
        lambda: SVC(kernel="chi2").fit(form(negative), y),
        lambda: SVC(kernel="chi2", gamma=1, n_components=5).fit(form(negative), y),
        lambda: TunedSVC(SVC(kernel="chi2"), Cs=[1], gammas=[1]).fit(form(negative), y),
    ):
        with pytest.raises(ValueError, match="chi2 kernel takes no negative features; found -0.25"):
            refused()


def test_standardised_features_are_refused_with_the_way_out(run):
    with pytest.raises(ValueError, match='scale="none"'):
        make_pipeline(TableEncoder(scale="standard"), SVC(kernel="chi2")).fit(pd.DataFrame(X), y)
    assert "--scale max" in run("train -k chi2 --scale standard -o m", VEHICLE, fails=True).err
    assert "chi2 kernel" in run("train -k chi2 -o m", VEHICLE).out


def test_torch_refuses_a_negative_feature_too():
    pytest.importorskip("torch")
    model = SVC(kernel="chi2", backend="torch")
    with pytest.raises(ValueError, match="no negative features"):
        model.fit(X, y).predict(-X)
    with pytest.raises(ValueError, match="no negative features"):
        model.set_params(gamma=1).fit(-X, y)


def test_a_searchs_scores_are_those_of_cold_fits_on_scikit_learns_values():
    tuned = TunedSVC(SVC(kernel="chi2", tol=1e-6), cv=3).fit(X, y)
    cold = SVC(tuned.best_params_["C"], kernel="precomputed", tol=1e-6)
    gram = chi2_kernel(X, gamma=tuned.best_params_["gamma"])
    assert tuned.best_score_ == pytest.approx(
        cross_val_score(cold, gram, y, cv=tuned.splits_).mean()
    )
