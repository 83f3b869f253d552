"""Ctrl-C ends all of a fit's threads, and leaves its estimator as it was."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from reference import ROOT, clouds

from allsvm import SVC, TunedSVC, TunedSVR, svm
from allsvm.solvers.lp.generation import Generation
from allsvm.solvers.settings import Settings


@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, n_jobs=1),
        svm.SVC(probability=True, n_jobs=1),
        TunedSVC(SVC(n_jobs=1), Cs=[1], gammas=[0.1], cv=2),
        TunedSVR(svm.SVR(n_jobs=1), Cs=[1], gammas=[0.1], epsilons=[0.1], cv=2),
    ],
    ids=["SVC", "svm.SVC", "TunedSVC", "TunedSVR"],
)
def test_ctrl_c_at_any_look_at_the_clock_leaves_the_earlier_fit_whole(model, monkeypatch):
    before = dict(vars(model.fit(*clouds(60, 3, 2))))
    for patience in range(1000):
        looks = iter(range(patience))

        def press(_, looks=looks):
            if next(looks, None) is None:
                raise KeyboardInterrupt

        monkeypatch.setattr(Settings, "is_late", press)
        try:
            model.fit(*clouds(90, 4, 3))
            break
        except KeyboardInterrupt:
            assert vars(model).keys() == before.keys()
            assert all(vars(model)[name] is value for name, value in before.items())
    assert patience and model.n_features_in_ == 4


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_ctrl_c_ends_a_search_whose_first_thread_only_waits_for_another(monkeypatch):
    pytest.importorskip("polars")  # Its signal handler resumes any wait that has no timeout.
    caller, both_run, is_waiting = (
        threading.current_thread(),
        threading.Barrier(2),
        threading.Event(),
    )
    improve, threads, scores = Generation.improve, [], []

    def press_in_the_other_thread(program, is_late):
        threads.append(thread := threading.current_thread())
        if threads.count(thread) == 1:
            both_run.wait(60)
            if thread is not caller:
                is_waiting.wait(60)
                time.sleep(0.2)
                signal.pthread_kill(caller.ident, signal.SIGINT)
                time.sleep(0.5)
        assert len(threads) < 1000
        improve(program, is_late)

    def score(model, X, y):
        scores.append(0.5)
        if len(scores) == 2:
            is_waiting.set()
        return 0.5

    monkeypatch.setattr(Generation, "improve", press_in_the_other_thread)
    search = TunedSVC(SVC(machine="m-rlp", n_jobs=2), Cs=[1], gammas=[0.1, 1], cv=2, scoring=score)
    with pytest.raises(KeyboardInterrupt):
        search.fit(*clouds(60, 3, 3))
    (other,) = set(threads) - {caller}
    assert threads.count(other) == 1 and not other.is_alive()


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_a_signal_inside_compiled_code_is_a_keyboard_interrupt_and_no_crash():
    script = """
import signal, time
from reference import clouds
from allsvm import SVC
model, rows = SVC(C=10, n_jobs=1), clouds(600, 10, 4, 0.5)
model.fit(*rows)
began = time.monotonic()
model.fit(*rows)
seconds = time.monotonic() - began
signal.signal(signal.SIGALRM, signal.default_int_handler)
for step in range(1, 50):
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds * step / 50)
        model.fit(*rows)
        time.sleep(1)
    except KeyboardInterrupt:
        print("interrupted")
"""
    ended = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert ended.stdout.split() == ["interrupted"] * 49, ended.stderr
