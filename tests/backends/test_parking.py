"""Far rows that keep their part of the cache, against kernel values computed afresh."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, TunedSVC
from allsvm.backends.cpu import backend as cpu
from allsvm.backends.cpu import shrinking
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.cpu.shard import Shard
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.named import make_kernel
from allsvm.kernels.spaces import space_for
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

X, y = blobs(6000, 4, 80, spread=3.2)
GAMMA = 1e-3


@pytest.fixture
def parkings(monkeypatch):
    """Parks at the first chance, and lists how many columns were cached each time."""
    counts, reorder = [], ColumnCache.reorder_rows

    def counted(cache, order, workers):
        counts.append(cache.filled)
        reorder(cache, order, workers)

    monkeypatch.setattr(ColumnCache, "reorder_rows", counted)
    monkeypatch.setattr(shrinking, "_READINGS_TO_PARK", 0.01)
    return counts


def violation_of(model):
    """For the default machine, each rival's multiplier is minus its coefficient."""
    scores = rbf_kernel(X, X[model.support_], gamma=GAMMA) @ model.dual_coef_.T + model.intercept_
    alpha, rival = np.zeros_like(scores), np.arange(4) != y[:, None]
    alpha[model.support_] = -model.dual_coef_.T
    gradient = 1 - scores[np.arange(len(y)), y, None] + scores
    can_rise = rival & (alpha < model.C / 2 * (1 - 1e-6))
    return max(gradient[can_rise].max(), -gradient[rival & (alpha > 0)].min())


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "float64"}, {"kernel": lambda a, b: rbf_kernel(a, b, gamma=GAMMA)}],
    ids=["float32", "float64", "callable"],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_fit_that_parks_is_optimal_on_all_rows(parkings, form, options):
    model = SVC(gamma=GAMMA, **options).fit(form(X), y)
    assert parkings and violation_of(model) <= 1e-3


@pytest.mark.parametrize("cache_size", [30, 35, 40, 1000])
def test_rows_that_were_parked_too_soon_come_back(parkings, monkeypatch, cache_size):
    monkeypatch.setattr(shrinking, "_CLEAR", 0.0)
    model = SVC(gamma=GAMMA, cache_size=cache_size).fit(X, y)
    assert parkings and violation_of(model) <= 1e-3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_fit_that_parks_again_and_again_is_optimal(parkings, monkeypatch, form):
    monkeypatch.setattr(shrinking, "_WORTH_SHRINKING", 0.01)
    model = SVC(gamma=GAMMA).fit(form(X), y)
    assert len(parkings) > 2 and violation_of(model) <= 1e-3


def test_parked_rows_are_set_aside_once_reading_has_cost_enough(parkings, monkeypatch):
    monkeypatch.setattr(cpu.CpuBackend, "_prefers_parking", lambda _: not parkings)
    assert violation_of(SVC(gamma=GAMMA).fit(X, y)) <= 1e-3
    assert len(parkings) == 1


def test_parking_does_not_depend_on_threads(parkings):
    one, two = (SVC(gamma=GAMMA, n_jobs=n).fit(X, y) for n in (1, 2))
    assert parkings
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_a_search_goes_on_with_the_reordered_cache(parkings, monkeypatch):
    monkeypatch.setattr("allsvm.training.pool._SHARED_GRAM_UP_TO_ROWS", 0)
    parked, plain = (
        TunedSVC(SVC(shrinking=shrinking), Cs=[1, 4], gammas=[GAMMA], cv=3).fit(X, y).cv_results_
        for shrinking in (True, False)
    )
    assert len(parkings) > 2
    np.testing.assert_allclose(parked["mean_test_score"], plain["mean_test_score"], atol=5e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 999), capacity=st.integers(1, 40), spare_share=st.sampled_from([0, 0.5]))
def test_no_order_of_parking_sparing_and_evicting_loses_a_change(seed, capacity, spare_share):
    random, rows, workers = np.random.default_rng(seed), np.arange(40), Workers()
    space = space_for(make_kernel("rbf", GAMMA), X, rows, np.float64)
    points, cache = space.embed(X, rows, workers), ColumnCache(np.empty(40 * capacity), 40, 40)
    alpha, scores = np.zeros((2, 2, 40))
    scored = ScoredRows(rows, Problem(None, y[rows], rows, False), alpha, scores)
    lot = shrinking.Parking(Shard(space, scored, points, cache))
    weights = np.zeros((40, 2))
    for number in range(60):
        changed = np.unique(random.integers(0, 4 + number // 2, 6))
        steps = random.normal(size=(len(changed), 2))
        weights[changed] += steps
        lot.apply(Change(changed, weights[changed], steps), points, workers)
        lot.shard.scored.violations = random.uniform(
            -3 if number % 2 else -6, 0, lot.shard.scored.n_active
        )
        if lot.is_empty:
            cached = np.flatnonzero(cache.slot_of >= 0)
            cache.release(cached[random.random(len(cached)) < spare_share])
        lot.park_if_it_pays(1.0, workers)
        if number % 25 == 24:
            lot.wake(workers)
    expected = rbf_kernel(X[rows], gamma=GAMMA) @ weights
    np.testing.assert_allclose(lot.scores(workers).T, expected, atol=1e-10)
    np.testing.assert_array_equal(lot.shard.scored.alpha.T, weights[lot.shard.scored.rows])
