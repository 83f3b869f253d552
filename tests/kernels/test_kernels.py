"""Tiles, dense and sparse and in both precisions, against scikit-learn's kernels."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from allsvm import SVC
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.kernels import fused, loops
from allsvm.kernels.expansion import Expansion
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.lattice import on_lattice
from allsvm.kernels.named import make_kernel
from allsvm.kernels.spaces import space_for
from allsvm.runtime.lanes import HAS_FAST_PAIRS
from allsvm.runtime.processor import HAS_VNNI
from allsvm.runtime.threads import Workers


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-4), ("float64", 1e-11)])
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "laplacian", "sigmoid"])
@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 700), st.integers(1, 130)),
    forms=st.tuples(*[st.sampled_from([np.asarray, sparse.csr_array])] * 2),
    seed=st.integers(0, 99),
)
def test_sums_of_kernel_values_match_numpy(name, dtype, tolerance, shape, forms, seed):
    random = np.random.default_rng(seed)
    density = random.random(shape[1]) ** 3  # Some features are frequent and most are rare.
    Z, X = (random.normal(size=shape) * (random.random(shape) < density) for _ in range(2))
    weights = random.normal(size=(len(Z), 3)) * (random.random((len(Z), 3)) < 0.5)
    kernel, rows = make_kernel(name, gamma=1 / shape[1], degree=3, coef0=0.5), np.arange(len(Z))

    def expected(A, B):
        form = {"gamma": kernel.gamma, "degree": 3, "coef0": 0.5}
        return pairwise_kernels(A, B, metric=name, filter_params=True, **form)

    with Workers(2) as workers:
        space = space_for(kernel, forms[0](Z), rows, dtype)
        vectors, points = (
            space.embed(f(A), rows, workers) for f, A in zip(forms, (Z, X), strict=True)
        )
        sums = Expansion(space, vectors, weights).at(points, workers)
        gram = gram_matrix(space, vectors, workers)
    np.testing.assert_allclose(sums.T, expected(X, Z) @ weights, tolerance, tolerance)
    np.testing.assert_allclose(gram, expected(Z, Z), tolerance, tolerance)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(0, 29), min_size=1, max_size=12), min_size=1, max_size=12))
def test_the_cache_never_returns_another_vectors_column(requests):
    cache = ColumnCache(np.empty(8 * 6), n_rows=6, n_vectors=30)
    columns = np.arange(30 * 6.0).reshape(30, 6)
    for number, request in enumerate(requests):
        if number == 6:
            cache, columns = cache.narrowed(np.array([1, 4]), np.arange(20)), columns[:, [1, 4]]
        vectors = np.array(sorted(request))
        slots = cache.find(vectors)
        claimed = cache.claim(vectors[slots < 0])
        cache.columns[claimed] = columns[vectors[slots < 0][: len(claimed)]]
        np.testing.assert_array_equal(
            cache.columns[slots[slots >= 0]], columns[vectors[slots >= 0]]
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(70, 300), st.integers(32, 200)),
    levels=st.sampled_from([2, 3, 256]),
    step=st.sampled_from([1.0, 1 / 256, 0.25]),
)
def test_whole_numbers_give_the_kernel_of_the_floats(dtype, shape, levels, step):
    random = np.random.default_rng(0)
    Z = ((random.integers(levels, size=shape) - 1) * step).astype(dtype)
    kernel, rows = make_kernel("rbf", gamma=1 / (shape[1] * float(Z.var()))), np.arange(len(Z))
    found = on_lattice(kernel, Z, rows, Workers())
    assert (found is not None) == HAS_FAST_PAIRS
    if found is not None:
        gram = gram_matrix(*found, Workers())
        expected = pairwise_kernels(Z.astype(float), metric="rbf", gamma=kernel.gamma)
        np.testing.assert_allclose(gram, expected, atol=3e-7)


@pytest.mark.skipif(not HAS_VNNI, reason="needs VNNI")
def test_a_processor_without_vnni_finds_the_same_values(monkeypatch):
    Z = np.random.default_rng(0).integers(256, size=(150, 77)).astype(float)
    found = on_lattice(make_kernel("rbf", gamma=1e-6), Z, np.arange(len(Z)), Workers())
    expected = gram_matrix(*found, Workers())
    monkeypatch.setattr(fused, "HAS_VNNI", False)
    monkeypatch.setattr(fused, "_of_this_thread", threading.local())
    np.testing.assert_array_equal(gram_matrix(*found, Workers()), expected)


@pytest.mark.parametrize("stray", [1e-4, 0.5, 1e6])
def test_one_stray_value_that_no_sample_sees_rules_out_a_lattice(stray):
    Z = np.random.default_rng(0).integers(16, size=(1000, 40)).astype(float)
    Z[501, 7] += stray
    assert on_lattice(make_kernel("rbf", gamma=1e-3), Z, np.arange(len(Z)), Workers()) is None


@pytest.mark.parametrize("stray", [0.0, 0.3, 2.0, 40_000.0])
@pytest.mark.parametrize("levels", [2, 256])
def test_a_model_of_whole_numbers_scores_any_rows_by_the_formula(levels, stray):
    X = np.random.default_rng(0).integers(levels, size=(1300, 75)) / (levels - 1)
    model = SVC(gamma=0.05, precision="float32").fit(X[:200], np.arange(200) % 3)
    X[-1, -1] += stray
    values = pairwise_kernels(X, model.support_vectors_, metric="rbf", gamma=0.05)
    expected = values @ model.dual_coef_.T + model.intercept_
    for form in (np.asarray, np.asfortranarray, sparse.csr_array):
        np.testing.assert_allclose(model.decision_function(form(X)), expected, atol=1e-5)


@pytest.mark.parametrize("width", [4, 8, 19])
def test_norms_do_not_depend_on_where_the_arrays_lie(width):
    X, results = np.random.default_rng(0).normal(size=(40, width)), set()
    for gap in (0, 4, 16, 1000):
        memory, norms = np.ones(41 * width + gap), np.empty(40)
        centre, out = memory[:width], memory[width + gap :].reshape(X.shape)
        loops.shift_and_scale(X, np.arange(40), centre, 0.7, out, norms)
        results.add(norms.tobytes())
    np.testing.assert_allclose(norms, (((X - 1) * 0.7) ** 2).sum(axis=1) / 2)
    assert len(results) == 1


@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_few_wide_rows_have_a_symmetric_gram_matrix_on_any_threads(name):
    X, rows = np.random.default_rng(0).normal(size=(75, 9001)), np.arange(75)
    space = space_for(make_kernel(name, gamma=1e-4, coef0=1), X, rows, "float64")
    one, three = (gram_matrix(space, space.embed(X, rows, Workers()), Workers(n)) for n in (1, 3))
    expected = pairwise_kernels(X, metric=name, filter_params=True, gamma=1e-4, coef0=1)
    np.testing.assert_allclose(one, expected, 1e-12)
    assert (one == three.T).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(n_classes=st.integers(3, 40), form=st.sampled_from([np.asarray, sparse.csr_array]))
def test_sums_of_many_pairs_match_numpy(n_classes, form):
    random, (first, second) = np.random.default_rng(0), np.triu_indices(n_classes, 1)
    Z, rows = random.normal(size=(900, 20)) * (random.random((900, 20)) < 0.1), np.arange(900)
    labels = random.integers(n_classes, size=(900, 1))
    weights = random.normal(size=(900, len(first))) * ((labels == first) | (labels == second))
    space = space_for(make_kernel("rbf", gamma=0.1), form(Z), rows, "float64")
    points = space.embed(form(Z), rows, Workers())
    sums = Expansion(space, points, sparse.csr_array(weights)).at(points[:150], Workers())
    expected = pairwise_kernels(Z[:150], Z, metric="rbf", gamma=0.1) @ weights
    np.testing.assert_allclose(sums.T, expected, atol=1e-11)
