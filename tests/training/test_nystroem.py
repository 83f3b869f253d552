import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, features_of, unified_primal
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from allsvm import SVC
from allsvm.runtime.memory import Memory
from allsvm.training import plan


def approximate_gram(X, landmarks, **kernel):
    across = pairwise_kernels(X, landmarks, **kernel)
    return across @ np.linalg.pinv(pairwise_kernels(landmarks, **kernel), hermitian=True) @ across.T


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cache_size", ["auto", 0.001], ids=["one block", "linear solver"])
def test_fit_is_the_optimum_for_the_approximate_kernel(intercept, cache_size):
    X, y = blobs(90)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = SVC(
        2, gamma=0.2, n_components=15, tol=1e-6, fit_intercept=intercept, cache_size=cache_size
    ).fit(X, y, weights)
    gram = approximate_gram(X, model.support_vectors_, metric="rbf", gamma=0.2)
    optimum, scores = unified_primal(features_of(gram), y, 2, intercept=intercept, weights=weights)
    proof = model.certificate_
    assert proof.approximate and proof.converged and len(model.support_) == 15
    assert [proof.dual, proof.primal] == pytest.approx([optimum] * 2, rel=1e-5)
    np.testing.assert_allclose(model.decision_function(X) - model.intercept_, scores, atol=1e-4)


@pytest.mark.parametrize("machine", ["crammer-singer", "lee-lin-wahba", "ovr", "ovo", "k-svcr"])
def test_every_row_as_a_landmark_gives_the_exact_model(machine):
    X, y = blobs(80, 4)
    exact = SVC(machine=machine, tol=1e-6).fit(X, y)
    model = SVC(machine=machine, tol=1e-6, n_components=10**6, cache_size=0.001).fit(X, y)
    assert not exact.certificate_.approximate
    X = blobs(80, 4, spread=2)[0]  # Some training rows lie exactly where a vote flips.
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("machine", ["k-rlp", "m-rlp"])
def test_a_linear_program_takes_the_landmarks_columns_as_its_features(machine):
    X, y = blobs(80)
    model = SVC(machine=machine, gamma=0.2, n_components=12).fit(X, y)
    columns = rbf_kernel(X, model.support_vectors_, gamma=0.2)
    expected = SVC(machine=machine, kernel="linear").fit(columns, y)
    assert model.certificate_.primal == pytest.approx(expected.certificate_.primal, rel=1e-5)
    assert np.mean(model.predict(X) == expected.predict(columns)) > 0.97


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    kernel=st.sampled_from(["rbf", "laplacian", "poly"]),
    n_features=st.integers(1, 6),
    n_classes=st.integers(2, 4),
    n_components=st.integers(1, 150),
)
def test_the_folded_model_has_the_certified_objective(kernel, n_features, n_classes, n_components):
    X, y = blobs(2600, n_classes, n_features)
    X[::2] = X[1::2]  # Equal landmarks, and few features, make their Gram matrix singular.
    model = SVC(kernel=kernel, gamma=0.2, coef0=1, n_components=n_components).fit(X, y)
    shape = {"gamma": 0.2, "coef0": 1, "filter_params": True}
    gram = pairwise_kernels(model.support_vectors_, metric=kernel, **shape)
    penalty = np.trace(model.dual_coef_ @ gram @ model.dual_coef_.T)
    scores = model.decision_function(X)
    if n_classes == 2:
        penalty, scores = penalty / 2, scores[:, None] * [-0.5, 0.5]
    losses = np.maximum(0, 1 - scores[np.arange(len(y)), y, None] + scores).sum() - len(y)
    assert model.certificate_.converged
    assert penalty + losses == pytest.approx(model.certificate_.primal, rel=2e-3)


def test_all_forms_of_the_same_rows_give_one_model(tmp_path):
    X, y = blobs(2600)
    X = np.clip(20 * X, 0, 255).round()
    np.save(tmp_path / "pixels.npy", X.astype(np.uint8))
    np.save(tmp_path / "floats.npy", X)

    def scores(rows, **kernel):
        model = SVC(n_components=30, tol=1e-5, **kernel).fit(rows, y)
        return pickle.loads(pickle.dumps(model)).decision_function(rows)

    expected = scores(X, gamma=1e-3)
    mapped = [np.load(tmp_path / name, mmap_mode="r") for name in ("pixels.npy", "floats.npy")]
    for rows in (*mapped, sparse.csr_array(X), X + 1e6):
        np.testing.assert_allclose(scores(rows, gamma=1e-3), expected, atol=1e-3)
    given_values = scores(rbf_kernel(X, gamma=1e-3), kernel="precomputed")
    by_function = scores(X, kernel=np.inner), scores(X, kernel="poly", degree=1, gamma=1)
    np.testing.assert_allclose(given_values, expected, atol=1e-3)
    np.testing.assert_allclose(*by_function, atol=1e-2)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:The fit stopped")
@pytest.mark.parametrize("precision", ["auto", "float64"])
def test_memory_is_one_float32_copy_of_the_features(precision):
    X, y = blobs(60_000, 2, 10, spread=0.5)
    model = SVC(n_components=300, max_iter=2, precision=precision, n_jobs=2)
    model.fit(X[:3000], y[:3000])
    assert peak_bytes(lambda: model.fit(X, y)) < 1.5 * 4 * 300 * len(X)


def test_a_memory_mapped_file_of_bytes_is_never_held_as_floats(tmp_path):
    y = np.arange(40_000) % 2
    pixels = np.random.default_rng(0).integers(0, 200, (len(y), 500), np.uint8)
    np.save(tmp_path / "pixels.npy", pixels + 50 * y[:, None].astype(np.uint8))
    X, model = np.load(tmp_path / "pixels.npy", mmap_mode="r"), SVC(n_components=20, n_jobs=2)
    model.fit(X[:3000], y[:3000]).predict(X[:10])
    assert peak_bytes(lambda: model.fit(X, y).predict(X)) < 2 * X.size
    assert model.score(X, y) == 1


def test_landmarks_follow_the_seed_and_the_weights():
    X, y = blobs(200)
    weights = np.arange(200) % 2
    drawn = [SVC(n_components=9, random_state=s).fit(X, y, weights).support_ for s in (None, 0, 1)]
    assert np.array_equal(drawn[0], drawn[1]) and not np.array_equal(drawn[1], drawn[2])
    assert weights[drawn].all()


def test_the_linear_kernel_stays_exact():
    X, y = blobs()
    model = SVC(kernel="linear", n_components=2).fit(X, y)
    assert not model.certificate_.approximate
    np.testing.assert_array_equal(model.coef_, SVC(kernel="linear").fit(X, y).coef_)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "sigmoid"}, "sigmoid"),
        ({"kernel": "poly", "degree": 200, "gamma": 5}, "poly kernel's values overflow"),
        ({"backend": "dask"}, "cannot run n_components"),
        ({"n_components": 0}, "n_components"),
        ({"backend": "gpu"}, "torch:cuda"),
    ],
)
def test_what_cannot_be_approximated_is_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVC(**{"n_components": 10, **parameters}).fit(*blobs())


def test_features_that_would_not_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(plan, "memory", lambda: Memory(total=10**9, free=400_000))
    with pytest.raises(ValueError, match="Use 70 components at most"):
        SVC(n_components=500).fit(*blobs(1000))
