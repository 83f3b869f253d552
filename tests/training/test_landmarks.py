import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, features_of, unified_primal
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.named import make_kernel
from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.runtime.threads import Workers
from allsvm.training.nystroem import landmarks
from allsvm.training.nystroem.pivoted_cholesky import Basis, inverse_at, pivoted_cholesky


@pytest.fixture
def always_chosen(monkeypatch):
    monkeypatch.setattr(landmarks, "_CHOOSE_FROM_ROWS", 0)


def basis_of(X, gamma, places):
    return Basis(TrainingRows(make_kernel("rbf", gamma), X, np.arange(len(X))), places, np.float64)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(n_rows=st.integers(1, 700), n_features=st.integers(1, 8), seed=st.integers(0, 99))
def test_the_factor_gives_the_gram_matrix_whatever_its_rank(n_rows, n_features, seed):
    X = np.random.default_rng(seed).standard_t(3, (n_rows, n_features))
    pivots, factor = pivoted_cholesky(basis_of(X, 0.2, np.arange(n_rows)), n_rows, Workers())
    gram = rbf_kernel(X, gamma=0.2)
    features = gram[:, pivots] @ inverse_at(pivots, factor)
    np.testing.assert_allclose(factor.T @ factor, gram, atol=1e-9)
    np.testing.assert_allclose(features @ features.T, gram, atol=1e-8)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(seed=st.integers(0, 99), count=st.integers(1, 60))
def test_pursuit_finds_the_rows_that_a_function_is_made_of(seed, count):
    random = np.random.default_rng(seed)
    X, weights = random.normal(size=(400, 30)), np.zeros((400, 3))
    candidates = np.arange(0, 400, 2)
    planted = np.sort(random.choice(candidates, count, replace=False))
    weights[planted] = random.choice([-1.0, 1.0], (count, 3))
    basis = basis_of(X, 0.1, candidates)
    values = landmarks._exact_scores(basis, weights, Workers())
    np.testing.assert_allclose(values, rbf_kernel(X[candidates], X, gamma=0.1) @ weights, atol=1e-9)
    chosen, _ = pivoted_cholesky(basis, count, Workers(), values)
    np.testing.assert_array_equal(np.sort(candidates[chosen]), planted)


def test_pursuit_takes_no_row_twice_and_stops_when_none_adds_anything():
    X = np.repeat(np.random.default_rng(0).normal(size=(7, 3)), 40, axis=0)
    chosen, _ = pivoted_cholesky(
        basis_of(X, 1.0, np.arange(280)), 20, Workers(), np.zeros((280, 2))
    )
    assert sorted(chosen // 40) == list(range(7))


def test_pursuit_stops_once_it_is_late():
    basis = basis_of(np.random.default_rng(0).normal(size=(400, 30)), 0.1, np.arange(400))
    with abandoned_once(lambda: True):
        with pytest.raises(OutOfTime):
            landmarks._exact_scores(basis, np.ones((400, 2)), Workers())
        with pytest.raises(OutOfTime):
            pivoted_cholesky(basis, 50, Workers(), np.ones((400, 2)))


@pytest.mark.parametrize(("C", "gamma"), [(1, 0.03), (30, 0.4)], ids=["smooth", "narrow"])
def test_chosen_landmarks_fit_better_than_drawn_ones(C, gamma):
    X, clouds = blobs(10_000, 24, 10, spread=0.8)
    y = clouds % 4
    model = SVC(C, gamma=gamma, n_components=60).fit(X, y)
    assert len(model.support_) == 60
    for seed in range(2):
        features = Nystroem(gamma=gamma, n_components=60, random_state=seed).fit_transform(X)
        drawn = SVC(C, kernel="linear").fit(features, y)
        assert model.certificate_.primal < drawn.certificate_.dual


@pytest.mark.parametrize("form", ["dense", "sparse", "mapped", "precomputed", "callable"])
def test_the_fit_is_the_optimum_for_the_landmarks_that_it_chose(always_chosen, form, tmp_path):
    X, y = blobs(120)
    X, weights = np.clip(20 * X, 0, 255).round(), np.arange(120) % 3 / 2
    np.save(tmp_path / "pixels.npy", X.astype(np.uint8))
    rows, kernel = {
        "dense": (X, "rbf"),
        "sparse": (sparse.csr_array(X), "rbf"),
        "mapped": (np.load(tmp_path / "pixels.npy", mmap_mode="r"), "rbf"),
        "precomputed": (rbf_kernel(X, gamma=1e-3), "precomputed"),
        "callable": (X, lambda a, b: rbf_kernel(a, b, gamma=1e-3)),
    }[form]
    model = SVC(2, kernel=kernel, gamma=1e-3, n_components=9, tol=1e-6).fit(rows, y, weights)
    assert len(model.support_) == 9 and weights[model.support_].all()
    across = rbf_kernel(X, X[model.support_], gamma=1e-3)
    gram = across @ np.linalg.solve(across[model.support_], across.T)
    optimum, _ = unified_primal(features_of(gram), y, 2, weights=weights)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("machine", ["unified", "ovo", "lee-lin-wahba"])
def test_the_choice_does_not_depend_on_threads(always_chosen, machine):
    X, y = blobs(3000, 3, 6)
    one, two = (SVC(machine=machine, n_components=40, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.support_, two.support_)


@pytest.mark.filterwarnings("ignore:The fit stopped")
def test_a_fit_short_of_time_keeps_the_drawn_landmarks(monkeypatch):
    X, y = blobs(10_000)
    hurried = SVC(n_components=20, max_time=1e-6).fit(X, y)
    monkeypatch.setattr(landmarks, "_CHOOSE_FROM_ROWS", 10**9)
    np.testing.assert_array_equal(hurried.support_, SVC(n_components=20).fit(X, y).support_)


def test_an_overflow_while_choosing_is_named(always_chosen):
    with pytest.raises(ValueError, match="poly kernel's values overflow"):
        SVC(kernel="poly", degree=200, gamma=5, n_components=10).fit(*blobs())


def test_a_class_that_the_rough_fit_does_not_see_is_no_obstacle():
    X, y = blobs(10_000, 2, 5, spread=0.3)
    X[:2], y[:2] = X[:2] + 3, 2
    model = SVC(n_components=8).fit(X, y)
    assert model.certificate_.converged and model.score(X, y) > 0.99
