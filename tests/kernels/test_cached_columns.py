"""Kernel columns that are kept, read back or replaced, against plain NumPy."""

import gc
import threading
import weakref
from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from allsvm.backends.cpu.cache import ColumnCache
from allsvm.kernels.ordering import places_of_largest
from allsvm.kernels.stored import add_stored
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
def test_stored_columns_add_up_to_the_product(dtype, n_lines, n_rows, n_outputs, share, first):
    random, rows = np.random.default_rng(n_lines), slice(first, first + n_rows)
    matrix = random.random((200, first + n_rows + 7)).astype(dtype)
    lines = np.where(random.random(n_lines) < 0.2, -1, random.permutation(200)[:n_lines])
    weights = random.normal(size=(n_lines, n_outputs))
    weights *= random.random(weights.shape) < share
    scores = np.ones((n_outputs, first + n_rows + 3), dtype)
    expected = np.ones(scores.shape)
    with Workers(2) as workers:
        add_stored(matrix, lines, weights, scores, workers, rows)
    expected[:, rows] += weights[lines >= 0].T @ matrix[lines[lines >= 0], rows]
    np.testing.assert_allclose(scores, expected, atol=300 * np.finfo(dtype).eps)


@seeded
@given(values=st.lists(st.sampled_from([-1, 0, 0.5, 2, np.inf])), count=st.integers(1, 12))
def test_the_largest_values_are_taken_and_of_equal_ones_the_first(values, count):
    expected = sorted(sorted(range(len(values)), key=lambda i: -values[i])[:count])
    assert places_of_largest(np.array(values), count).tolist() == expected


def test_a_released_column_is_replaced_before_fresh_memory_unless_it_is_used_again():
    cache = ColumnCache(np.empty(100), 10, 50)
    cache.find(np.arange(4))
    cache.claim(np.arange(4))
    cache.release(np.array([1, 2]))
    cache.find(np.array([2, 7, 8]))
    assert sorted(cache.claim(np.array([7, 8]))) == [1, 4]
    assert cache.slot_of[:4].tolist() == [0, -1, 2, 3] and not cache.overflowed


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
