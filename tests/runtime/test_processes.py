"""Threads, processes, signals, memory and folders that cannot be written."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from reference import blobs
from scipy import sparse
from threadpoolctl import threadpool_info

from allsvm import SVC


def scores(n_jobs=None):
    X, y = blobs(3000)
    return SVC(n_jobs=n_jobs).fit(X, y).decision_function(X)


def blas_threads():
    return [entry["num_threads"] for entry in threadpool_info()]


def test_threads_give_the_model_of_a_lone_fit_and_restore_blas():
    alone, before = scores(1), blas_threads()
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(scores, [None, 1, 3]):
            np.testing.assert_array_equal(result, alone)
    assert blas_threads() == before


def test_joblib_workers_give_the_model_of_a_lone_fit():
    X, y = blobs(3000)
    (model,) = joblib.Parallel(2)([joblib.delayed(SVC().fit)(X, y)])
    np.testing.assert_array_equal(model.decision_function(X), scores())


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_gives_the_model_of_a_lone_fit():
    alone, fork = scores(), multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    child = fork.Process(target=lambda: sender.send(scores()), daemon=True)
    child.start()
    assert receiver.poll(120)
    np.testing.assert_array_equal(receiver.recv(), alone)


@pytest.mark.parametrize("machine", ["unified", "ovo"])
def test_ctrl_c_ends_a_fit_and_leaves_no_thread(machine):
    rounds, before = [], (threading.active_count(), blas_threads())

    def press(now):
        rounds.append(now)
        if len(rounds) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        SVC(100, machine=machine, gamma=3).fit(*blobs(20_000), callback=press)
    assert len(rounds) < 6
    assert (threading.active_count(), blas_threads()) == before


def peak_and_kept(function):
    """Bytes, after a first call that may compile."""
    function()
    tracemalloc.start()
    try:
        function()
        gc.collect()
        return tracemalloc.get_traced_memory()[::-1]
    finally:
        tracemalloc.stop()


def test_500_fits_keep_no_memory():
    X, y = blobs()

    def fits():
        return sum(SVC().fit(X, y).n_iter_[0] for _ in range(500))

    # Now and then Numba enlarges a table of its own, but a leak shows every time.
    assert any(peak_and_kept(fits)[1] < 300e3 for _ in range(4))


def test_a_million_rows_are_predicted_in_batches():
    model, X = SVC().fit(*blobs(600)), np.zeros((1_000_000, 4))
    assert peak_and_kept(lambda: model.predict(X))[0] < 40e6  # All kernel values take 1,500 MB.


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_million_sparse_features_are_never_made_dense(kernel):
    X = sparse.random_array(
        (3000, 1_000_000), density=1e-5, format="csr", random_state=np.random.default_rng(0)
    )
    y = np.arange(3000) % 3
    assert peak_and_kept(lambda: SVC(kernel=kernel).fit(X, y).predict(X))[0] < 200e6


def test_the_cache_keeps_to_its_budget():
    X, y = blobs(8000, n_features=100, spread=9)
    model = SVC(cache_size=10).fit(X, y)
    assert 4 * len(X) * len(model.support_) > 150e6
    assert peak_and_kept(lambda: model.fit(X, y))[0] < 10e6 + 35e6


def test_a_function_compiles_where_no_folder_can_be_written():
    # Like a read-only install and home, a function from no file leaves Numba no place to cache.
    script = "from allsvm.runtime.compiled import compiled\nprint(compiled(lambda x: x + 1)(1))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
