"""Two classes and one-vs-one, which SMO solves. The judges are scikit-learn and the formulas."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import gram_of, judged
from reference import clouds
from scipy import sparse
from sklearn import svm

from allsvm import SVC
from allsvm.solvers.smo import batch, values


def assert_proved(model, X, y, weights=None):
    proof = model.certificate_
    assert proof.converged and proof.violation <= model.tol
    for verdict in judged(model, X, y, weights):
        assert verdict.violation <= proof.violation + 1e-9 and verdict.imbalance < 1e-9
        assert proof.dual - verdict.doubt <= verdict.objective <= proof.primal + verdict.doubt


def pairwise_scores(model, X):
    return model.set_params(decision_function_shape="ovo").decision_function(X)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    kernel=st.sampled_from(["rbf", "poly", "linear", "laplacian", "precomputed"]),
    n_classes=st.integers(2, 6),
    n_rows=st.integers(12, 1500),
    C=st.sampled_from([1e-3, 1.0, 300.0]),
    form=st.sampled_from([np.asarray, sparse.csr_array]),
    precision=st.sampled_from(["auto", "float64"]),
    seed=st.integers(0, 99),
)
def test_every_pair_is_proved(kernel, n_classes, n_rows, C, form, precision, seed):
    (X, y), random = clouds(n_rows, 6, n_classes), np.random.default_rng(seed)
    X[random.integers(n_rows, size=n_rows // 5)] = X[0]  # Copies, with several labels.
    weights = random.choice([0.0, 1.0, 1.0, 5.0], n_rows)
    weights[:n_classes] = 1
    X = gram_of(X, X, {"kernel": "rbf", "gamma": 0.2}) if kernel == "precomputed" else form(X)
    model = SVC(C, machine="ovo", kernel=kernel, gamma=0.2, degree=2, precision=precision)
    assert_proved(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("C", [1e-3, 10])
def test_the_scores_are_scikit_learns(kernel, C):
    X, y = clouds(400, 5, 4)
    parameters = {"C": C, "kernel": kernel, "tol": 1e-8, "class_weight": {0: 3.0}}
    expected = pairwise_scores(svm.SVC(**parameters).fit(X, y), X)
    found = pairwise_scores(SVC(machine="ovo", **parameters).fit(X, y), X)
    np.testing.assert_allclose(found, expected, atol=2e-3)  # LIBSVM keeps its kernel in float32.


@pytest.mark.parametrize("machine", ["unified", "crammer-singer", "lee-lin-wahba", "ovr"])
def test_each_machine_on_two_classes_is_proved_in_its_own_units(machine):
    X, y = clouds(1200, 5, 2, 0.5)
    model = SVC(3, machine=machine, gamma=0.2).fit(X, y)
    assert_proved(model, X, y)
    assert model.n_iter_[0] == 1 and model.certificate_.gap < 0.008


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "precomputed"])
def test_values_shared_among_groups_of_classes_give_proved_pairs(kernel, monkeypatch):
    monkeypatch.setattr(values, "_ROWS_A_GROUP", 150)
    X, y = clouds(503, 120, 7, 0.1)
    if kernel == "precomputed":  # Slightly unsymmetric, so that no block may be mirrored.
        X = gram_of(X, X, {"kernel": "rbf", "gamma": 0.01})
        X += np.random.default_rng(0).normal(0, 1e-3, X.shape)
    assert_proved(SVC(machine="ovo", kernel=kernel, gamma=0.01).fit(X, y), X, y)


def test_a_cache_of_a_few_lines_gives_a_proved_fit():
    X, y = clouds(1500, 5, 2, 0.3)
    assert_proved(SVC(30, gamma=0.5, cache_size=0.1).fit(X, y), X, y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_pairs_too_large_for_smo_join_the_others(kernel, monkeypatch):
    monkeypatch.setattr(batch, "MOST_PLACES", 300)
    X, y = clouds(700, 5, 7)
    y = np.minimum(y, 3)
    model = SVC(machine="ovo", kernel=kernel, gamma=0.2).fit(X, y)
    assert_proved(model, X, y)
    expected = pairwise_scores(svm.SVC(kernel=kernel, gamma=0.2).fit(X, y), X)
    np.testing.assert_allclose(pairwise_scores(model, X), expected, atol=0.05)


def test_a_pair_on_which_steps_crawl_is_finished():
    X, y = clouds(900, 2, 3, 0.3)
    assert_proved(SVC(1e5, machine="ovo", gamma=0.1).fit(X, y), X, y)


def test_far_rows_do_not_slow_the_intercept_of_a_cubic_kernel():
    X, y = clouds(2000, 12, 2, 0.5)
    X[::200] *= 100
    model = SVC(kernel="poly", gamma=0.01).fit(X, y)
    assert_proved(model, X, y)
    assert model.n_iter_[0] <= 2


def test_threads_change_nothing():
    X, y = clouds(3000, 8, 6, 0.5)
    one, two = (SVC(machine="ovo", n_jobs=n).fit(X, y) for n in (1, 2))
    assert (one.dual_coef_ != two.dual_coef_).nnz == 0
    assert (one.intercept_ == two.intercept_).all()


def test_a_pickled_warm_start_takes_no_step_and_reaches_another_optimum():
    X, y = clouds(600, 5, 4)
    model = pickle.loads(pickle.dumps(SVC(machine="ovo", gamma=0.2, warm_start=True).fit(X, y)))
    assert not model.fit(X, y).n_iter_.any()
    assert_proved(model.set_params(C=20).fit(X, y), X, y)
    assert_proved(model.fit(X[:-7], y[:-7]), X[:-7], y[:-7])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 4])
def test_stopped_pairs_have_true_bounds_and_beat_no_model(n_classes, monkeypatch):
    X, y = clouds(800, 2, n_classes, 0.3)
    late = []
    monkeypatch.setattr("allsvm.solvers.settings.Settings.is_late", lambda _: bool(late))
    model = SVC(1e5, machine="ovo", gamma=0.1, max_time=100, n_jobs=1)
    proof = model.fit(X, y, callback=late.append).certificate_
    assert not proof.converged and proof.primal <= 1e5 * len(y) * (n_classes - 1)
    for verdict in judged(model, X, y):
        assert proof.dual <= verdict.objective <= proof.primal * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("clock", [1e4, 1.7e9])
def test_kernel_values_that_are_all_rounding_end_with_a_true_verdict(clock):
    X, y = clouds(335, 80, 5)
    X[:, 0] += clock
    model = SVC(machine="ovo", kernel="poly", gamma=0.01, coef0=1, cache_size=2, max_time=0.5)
    proof = model.fit(X, y).certificate_
    assert not proof.converged or all(each.violation <= 1e-3 for each in judged(model, X, y))
