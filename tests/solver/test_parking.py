"""Far rows that keep their part of the cache, against kernel values computed afresh."""

import numpy as np
import pytest
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, TunedSVC
from allsvm.backends import cpu
from allsvm.backends.cache import ColumnCache
from allsvm.backends.shard import Shard
from allsvm.estimators import fold_solver
from allsvm.resources import Workers

X, y = blobs(6000, 4, 80, spread=3.2)
GAMMA = 1e-3


@pytest.fixture
def parkings(monkeypatch):
    """Parks at the first chance, and lists how many rows stayed each time."""
    counts, led_by = [], Shard.led_by

    def counted(shard, leads, workers):
        counts.append(leads.sum())
        return led_by(shard, leads, workers)

    monkeypatch.setattr(Shard, "led_by", counted)
    monkeypatch.setattr(cpu, "_READS_TO_PARK", 0)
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


@pytest.mark.parametrize("cache_size", [20, 25, 30, 40, 1000])
def test_rows_that_were_parked_too_soon_come_back(parkings, monkeypatch, cache_size):
    monkeypatch.setattr(cpu, "_CLEAR", 0.0)
    model = SVC(gamma=GAMMA, cache_size=cache_size).fit(X, y)
    assert parkings and violation_of(model) <= 1e-3


def test_parked_rows_are_set_aside_once_reading_has_cost_enough(parkings, monkeypatch):
    monkeypatch.setattr(cpu.CpuBackend, "_is_dear_to_give_up", lambda _: not parkings)
    assert violation_of(SVC(gamma=GAMMA).fit(X, y)) <= 1e-3
    assert len(parkings) == 1


def test_parking_does_not_depend_on_threads(parkings):
    one, two = (SVC(gamma=GAMMA, n_jobs=n).fit(X, y) for n in (1, 2))
    assert parkings
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)


def test_a_search_goes_on_with_the_reordered_cache(parkings, monkeypatch):
    monkeypatch.setattr(fold_solver, "_WHOLE_GRAM_UP_TO_ROWS", 0)
    monkeypatch.setattr(fold_solver, "_SHRINK_FROM_ROWS", 0)
    parked, plain = (
        TunedSVC(SVC(shrinking=shrinking), Cs=[1, 4], gammas=[GAMMA], cv=3).fit(X, y).cv_results_
        for shrinking in (True, False)
    )
    assert len(parkings) > 2
    np.testing.assert_allclose(parked["mean_test_score"], plain["mean_test_score"], atol=5e-4)


def test_a_lent_cache_spoils_no_column_of_its_lender():
    columns, order = np.arange(30.0).reshape(5, 6), np.array([1, 4, 0, 2, 3, 5])
    cache = ColumnCache(np.empty(3 * 6), n_rows=6, n_vectors=5)
    cache.columns[cache.claim(np.arange(2))] = columns[:2]
    cache.reorder_rows(order, Workers())
    lent = cache.lent()
    lent.find(np.arange(2, 5))
    lent.columns[lent.claim(np.arange(2, 5)), :2] = -1
    slots = cache.find(np.arange(5))
    np.testing.assert_array_equal(cache.columns[slots[:2]], columns[:2, order])
    assert (slots[2:] < 0).all() and lent.slot_of[2] >= 0
