"""The solver's answers against the primal written out in cvxpy, scikit-learn, and plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, features_of, unified_primal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from allsvm import SVC
from allsvm.machines import Unified

PAPER = {
    "weston-watkins": (0.5, 0, 2),
    "vapnik": (0.5, 0, 1),
    "guermeur": (0, 0.5, 1),
    "bredensteiner-bennett": (0.5, 0.5, 1),
    "bayes": (0.5, 0, 3 / 2),
}


def assert_brackets(certificate, optimum):
    assert certificate.dual <= optimum * (1 + 1e-8)
    assert certificate.primal >= optimum * (1 - 1e-8)


def assert_solves_the_paper(machine, ABD, C, intercept, weighted, seed):
    X, y = blobs(36, 3, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.2, 3, len(y)) if weighted else None
    features = features_of(rbf_kernel(X, gamma=0.3))
    optimum, scores = unified_primal(features, y, C, *ABD, intercept, weights)
    model = SVC(C, machine=machine, gamma=0.3, fit_intercept=intercept, tol=1e-8).fit(X, y, weights)
    np.testing.assert_allclose(model.decision_function(X) - model.intercept_, scores, atol=1e-4)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-6)
    assert_brackets(model.certificate_, optimum)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", PAPER)
def test_each_named_machine_solves_the_papers_primal(name, intercept, weighted):
    assert_solves_the_paper(name, PAPER[name], 2.0, intercept, weighted, seed=0)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    ABD=st.tuples(st.floats(0.05, 3), st.floats(0, 3), st.floats(0.2, 4)),
    C=st.floats(0.05, 50),
    intercept=st.booleans(),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_a_b_and_d_solve_the_papers_primal(ABD, C, intercept, weighted, seed):
    assert_solves_the_paper(Unified(*ABD), ABD, C, intercept, weighted, seed)


@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_the_bounds_hold_after_an_early_stop(rounds):
    X, y = blobs(1500, 4, spread=2)
    optimum, _ = unified_primal(X, y, C=1.0)
    # A small cache sends a precomputed kernel through blocks of rows.
    model = SVC(kernel="precomputed", max_iter=rounds, cache_size=0.1, tol=1e-9)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X @ X.T, y)
    assert not model.certificate_.converged
    assert_brackets(model.certificate_, optimum)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_linear_solver_reaches_the_optimum(form):
    X, y = blobs(2700, 3, 12)
    X[:, 2:] *= np.abs(X[:, 2:]) > 2.2
    optimum, scores = unified_primal(X, y, C=0.5)
    model = SVC(0.5, kernel="linear").fit(form(X), y)
    assert_brackets(model.certificate_, optimum)
    assert model.certificate_.gap < 1e-3
    np.testing.assert_allclose(X @ model.coef_.T, scores, atol=0.05)


@pytest.mark.parametrize("C", [1e-4, 1e-2, 1, 30])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_two_classes_are_scikit_learns_svm(kernel, C):
    X, y = load_iris(return_X_y=True)
    X, y = X[50:] - X[50:].mean(axis=0), y[50:]
    ours, theirs = (kind(C=C, kernel=kernel, tol=1e-8).fit(X, y) for kind in (SVC, svm.SVC))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=5e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=5e-4)
    if kernel == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=5e-4)
        np.testing.assert_allclose(ours.dual_coef_ @ ours.support_vectors_, ours.coef_, atol=1e-9)


def test_the_intercept_does_not_depend_on_the_start():
    X, y = load_iris(return_X_y=True)
    cold = SVC(1e-3, tol=1e-7).fit(X, y)
    warm = SVC(5, tol=1e-7, warm_start=True).fit(X[::-1], y).set_params(C=1e-3).fit(X, y)
    np.testing.assert_allclose(warm.intercept_, cold.intercept_, atol=1e-5)


def violation_in_float64(model, gram, y):
    """For the default machine, whose multipliers are minus its rivals' coefficients, up to C/2."""
    scores = gram[:, model.support_] @ model.dual_coef_.T + model.intercept_
    alpha = np.zeros_like(scores)
    alpha[model.support_] = -model.dual_coef_.T
    gradient = 1 - scores[np.arange(len(y)), y, None] + scores
    rival = np.arange(scores.shape[1]) != y[:, None]
    below_cap = rival & (alpha < model.C / 2 * (1 - 1e-6))
    return max(gradient[below_cap].max(initial=0), -gradient[rival & (alpha > 0)].min())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shrinking": False},
        {"cache_size": 1},
        {"precision": "float64"},
        {"C": 1e-3},
        {"C": 2e4, "gamma": 0.003},
        {"kernel": "laplacian"},
        {"kernel": "poly", "coef0": 1, "degree": 2},
        {"kernel": "linear", "C": 100},
    ],
    ids=str,
)
def test_the_violation_recomputed_in_float64_is_within_tol(options):
    X, y = blobs(3000, 4, 5, spread=0.8)
    model = SVC(**{"gamma": 0.2, **options}).fit(X, y)
    gram = pairwise_kernels(X, metric=model.kernel, filter_params=True, **_shape_of(model))
    assert violation_in_float64(model, gram, y) <= model.certificate_.violation * 1.01 <= 1.01e-3
    assert np.abs(model.dual_coef_.sum(axis=1)).max() < 1e-6 * model.C
    assert 0 <= model.certificate_.gap < 5e-3


def _shape_of(model):
    return {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}


@pytest.mark.parametrize("cache_size", ["auto", 3])
def test_dear_kernel_values_from_the_cache_give_the_optimum(cache_size):
    X, y = blobs(2600, 5, 130, spread=6)
    model = SVC(10, gamma=2e-4, cache_size=cache_size).fit(X, y)
    assert violation_in_float64(model, rbf_kernel(X, gamma=2e-4), y) <= 1e-3


def test_a_warm_start_at_the_optimum_needs_few_rounds():
    X, y = blobs(3000, 3)
    model = SVC(warm_start=True).fit(X, y)
    cold = model.n_iter_[0]
    assert model.fit(X, y).n_iter_[0] <= 2 < cold


@pytest.mark.parametrize("spread", [0.3, 2.0], ids=["apart", "overlapping"])
def test_a_warm_start_along_c_reaches_each_optimum(spread):
    X, y = blobs(80, 3, spread=spread)
    features, model = features_of(rbf_kernel(X, gamma=0.1)), SVC(gamma=0.1, warm_start=True)
    for C in (0.01, 0.1, 100, 1e4, 1):
        optimum, scores = unified_primal(features, y, C)
        model.set_params(C=C, tol=1e-7).fit(X, y)
        assert_brackets(model.certificate_, optimum)
        np.testing.assert_allclose(model.decision_function(X) - model.intercept_, scores, atol=1e-3)
