"""Kernel columns that are begun early, kept, read back or replaced, against plain NumPy."""

import gc
import threading
import time
import weakref
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.cpu.head_start import HeadStart
from allsvm.kernels.expansion import Lines, places_of_largest
from allsvm.kernels.gram import gram_from_columns
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.known import add_known, begin_adding_known
from allsvm.kernels.spaces import space_for
from allsvm.runtime.threads import Workers

seeded = settings(derandomize=True, deadline=None, max_examples=30)


@seeded
@given(
    dtype=st.sampled_from([np.float32, np.float64]),
    n_lines=st.integers(0, 200),
    n_rows=st.sampled_from([1, 31, 64, 333, 6000]),
    n_outputs=st.integers(1, 40),
    share=st.sampled_from([0.0, 0.05, 0.3, 1.0]),
    first=st.sampled_from([0, 1, 70]),
)
def test_known_columns_add_up_to_the_product(dtype, n_lines, n_rows, n_outputs, share, first):
    random, rows = np.random.default_rng(n_lines), slice(first, first + n_rows)
    matrix = random.random((200, first + n_rows + 7)).astype(dtype)
    lines = np.where(random.random(n_lines) < 0.2, -1, random.permutation(200)[:n_lines])
    weights = random.normal(size=(n_lines, n_outputs))
    weights *= random.random(weights.shape) < share
    scores = np.ones((n_outputs, first + n_rows + 3), dtype)
    expected = np.ones(scores.shape)
    with Workers(2) as workers:
        add_known(matrix, lines, weights, scores, workers, rows)
    expected[:, rows] += weights[lines >= 0].T @ matrix[lines[lines >= 0], rows]
    np.testing.assert_allclose(scores, expected, atol=300 * np.finfo(dtype).eps)


def test_other_threads_leave_the_scores_to_the_caller_until_it_is_done():
    matrix, scores = np.ones((64, 30_000)), np.zeros((2, 30_000))
    with Workers(3) as workers:
        finish = begin_adding_known(
            matrix, np.arange(64), np.ones((64, 2)), scores, workers, slice(None)
        )
        time.sleep(0.1)
        assert not scores.any()
        finish()
    assert (scores == 64).all()


@seeded
@given(values=st.lists(st.sampled_from([-1, 0, 0.5, 2, np.inf])), count=st.integers(1, 12))
def test_the_largest_values_are_taken_and_of_equal_ones_the_first(values, count):
    expected = sorted(sorted(range(len(values)), key=lambda i: -values[i])[:count])
    assert places_of_largest(np.array(values), count).tolist() == expected


@pytest.mark.parametrize("share_cached", [0.0, 0.6, 1.0])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_gram_matrix_is_the_same_whichever_columns_are_cached(form, share_cached):
    random, rows = np.random.default_rng(0), np.arange(900)
    X = random.normal(size=(900, 700))
    exact, places = rbf_kernel(X, gamma=1e-3), random.permutation(900)[:500]
    space = space_for(Kernel("rbf", 1e-3), form(X), rows, np.float64)
    cached = Lines(np.where(random.random(500) < share_cached, places, -1), exact)
    with Workers(2) as workers:
        points = space.embed(form(X), rows, workers)
        memory = np.full(500**2, np.nan)
        gram = gram_from_columns(space, points, places, cached, workers, memory, 900)
    np.testing.assert_allclose(gram, exact[np.ix_(places, places)], atol=1e-12)


def test_a_spare_column_is_replaced_before_fresh_memory_unless_it_is_used_again():
    cache = ColumnCache(np.empty(100), 10, 50)
    cache.find(np.arange(4))
    cache.claim(np.arange(4))
    cache.spare(np.array([1, 2]))
    cache.find(np.array([2, 7, 8]))
    assert sorted(cache.claim(np.array([7, 8]))) == [1, 4]
    assert cache.slot_of[:4].tolist() == [0, -1, 2, 3] and not cache.overflowed


@pytest.mark.parametrize("options", [{}, {"precision": "float64"}, {"cache_size": 2}])
@pytest.mark.parametrize("whole_numbers", [False, True])
def test_how_far_idle_threads_get_changes_no_bit(monkeypatch, whole_numbers, options):
    X, y = blobs(3001, 4, 121, spread=3.2)
    X = X.round() if whole_numbers else X
    random, ready, finish = np.random.default_rng(0), [], HeadStart.finish

    def some_at_once(workers, function, items):
        results = [function(item) for item in items[: random.integers(len(items) + 1)]]
        return lambda: results

    def noted(head_start, numbers):
        ready.append(finish(head_start, numbers))
        return ready[-1]

    def fit(n_jobs):
        return SVC(gamma=1e-3, n_jobs=n_jobs, max_time=600, **options).fit(X, y).dual_coef_

    alone, by_the_clock = fit(1), fit(3)
    monkeypatch.setattr(Workers, "meanwhile", some_at_once)
    monkeypatch.setattr(HeadStart, "finish", noted)
    np.testing.assert_array_equal(fit(2), alone)
    np.testing.assert_array_equal(by_the_clock, alone)
    assert any(0 < count < len(X) for count, _ in ready)


def test_spare_work_is_done_from_the_front_and_gives_way_to_a_map():
    begun = threading.Event()

    def slowly(item):
        begun.set()
        time.sleep(0.002)
        return item

    with Workers(4) as workers:
        stop = workers.meanwhile(slowly, range(100_000))
        begun.wait()
        assert workers.map(abs, [-1, -2, -3]) == [1, 2, 3]
        done = sorted(stop())
    assert done == list(range(len(done))) and 0 < len(done) < 100_000


def test_an_error_in_another_thread_keeps_nothing_of_its_caller_alive():
    both = threading.Barrier(2, timeout=60)

    def fail_in_the_helper(_):
        both.wait()
        if threading.current_thread().name.startswith("allsvm"):
            raise OverflowError

    def caller():
        cache = np.empty(1)
        with Workers(2) as workers, suppress(OverflowError):
            workers.map(fail_in_the_helper, range(2))
        return weakref.ref(cache)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()


def test_an_error_stops_spare_work_and_leaves_no_thread():
    before, done = threading.active_count(), []
    with pytest.raises(KeyboardInterrupt), Workers(3) as workers:
        workers.meanwhile(lambda item: done.append(time.sleep(0.002)), range(100_000))
        raise KeyboardInterrupt
    assert threading.active_count() == before and len(done) < 100_000
