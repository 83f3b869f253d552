"""HiGHS in its thread and in its process: stopped by the clock or Ctrl-C, and used side by side."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np
import pytest
from reference import blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC

MOST_IN_A_THREAD = "allsvm.solvers.lp.highs._MOST_NON_ZEROS_IN_A_THREAD"

# Its first round alone takes HiGHS many seconds.
LONG_FIT = """
import os, signal, sys, threading, time
import numpy as np
from allsvm import SVC
from allsvm.solvers.lp import generation, highs

def press():
    while not any("highs" in thread.name for thread in threading.enumerate()):
        time.sleep(0.01)
    time.sleep(0.5)
    print(flush=True)
    os.kill(os.getpid(), signal.SIGINT)

highs._MOST_NON_ZEROS_IN_A_THREAD = float(sys.argv[1])
threading.Thread(target=press, daemon=True).start()
X = np.random.default_rng(0).normal(size=(1500, 47))
generation._FIRST_TERMS = 10**6
SVC(machine="m-rlp", kernel="linear").fit(X, np.arange(len(X)) % 12)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("most_in_a_thread", ["inf", "0"], ids=["thread", "process"])
def test_ctrl_c_ends_the_process_without_waiting_for_highs(most_in_a_thread):
    command = [sys.executable, "-c", LONG_FIT, most_in_a_thread]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as fit:
        try:
            assert fit.stdout.readline()
            assert fit.wait(timeout=3) == -signal.SIGINT
        finally:
            fit.kill()


def test_max_time_is_heeded_while_the_matrix_is_built():
    def slow_kernel(X, Z):
        time.sleep(len(X) * len(Z) * 1e-6)
        return rbf_kernel(X, Z)

    (X, y), began = blobs(3000), time.monotonic()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(machine="m-rlp", kernel=slow_kernel, max_time=0.1).fit(X, y)
    assert time.monotonic() - began < 2
    # Each row of the zero model falls short by 1 against each of its two rivals.
    assert model.certificate_.primal == pytest.approx(2 * len(y))
    assert not np.ptp(model.decision_function(X))


def test_a_process_gives_the_model_of_a_thread(monkeypatch):
    X, y = blobs()
    expected = SVC(machine="m-rlp", kernel="linear").fit(X, y).coef_
    monkeypatch.setattr(MOST_IN_A_THREAD, 0)
    np.testing.assert_array_equal(SVC(machine="m-rlp", kernel="linear").fit(X, y).coef_, expected)


def test_threads_run_highs_without_its_helpers_and_get_the_model_of_a_lone_fit(monkeypatch):
    run, helpers = highspy.Highs.run, set()

    def watched(highs):
        helpers.add(highs.getOptions().threads - 1)
        return run(highs)

    def scores(_):
        X, y = blobs()
        return SVC(machine="k-rlp").fit(X, y).decision_function(X)

    monkeypatch.setattr(highspy.Highs, "run", watched)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(scores, range(8)):
            np.testing.assert_array_equal(result, scores(None))
    assert helpers == {0}


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed", "words"])
def test_a_program_built_in_many_pieces_has_the_same_optimum(monkeypatch, kernel):
    X, y = blobs()
    model = SVC(machine="m-rlp", kernel="linear" if kernel == "linear" else "rbf", gamma=0.25)
    expected, gram = model.fit(X, y).certificate_.primal, rbf_kernel(X, gamma=0.25)
    if kernel == "precomputed":
        model.kernel, X = kernel, gram
    elif kernel == "words":
        model.kernel = lambda A, B: gram[np.ix_(list(map(int, A)), list(map(int, B)))]
        X = [str(row) for row in range(len(y))]
    monkeypatch.setattr("allsvm.runtime.threads.VALUES_A_TASK", 300)
    assert model.fit(X, y).certificate_.primal == pytest.approx(expected)
