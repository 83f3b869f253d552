"""Times one library on one workload, in a process of its own so that its memory can be seen."""

import math
import multiprocessing
import os
import signal
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import workloads

from allsvm.runtime.resources import cache_bytes, thread_count

ONCE_AFTER_SECONDS = 20
# Quick runs are repeated for this long, as a shared processor's speed wanders.
REPEAT_FOR_SECONDS = 3
PEERS = ("scikit-learn", "oneDAL float64", "oneDAL float32")


@dataclass(frozen=True)
class Run:
    """`rows` takes only the first training rows. `parameters` add to the workload's.

    `repeats` is passed on to `best_time`.
    """

    library: str
    workload: str
    parameters: dict[str, Any] = field(default_factory=dict)
    rows: int | None = None
    predicts: bool = True
    repeats: tuple[int, ...] = ()


def best_time(function, repeats=3, for_seconds=REPEAT_FOR_SECONDS, once_after=ONCE_AFTER_SECONDS):
    """The least of several times, in seconds, and the last result."""
    times, total = [], 0.0
    while len(times) < repeats or total < for_seconds:
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
        total += times[-1]
        if times[-1] > once_after:
            break
    return min(times), result


def estimator_for(library, parameters):
    if library == "LinearSVC":
        from sklearn.svm import LinearSVC

        return LinearSVC(**{k: v for k, v in parameters.items() if k != "kernel"}, random_state=0)
    if library == "allsvm":
        from allsvm import SVC
    elif library == "allsvm.svm":
        from allsvm.svm import SVC
    elif library == "scikit-learn":
        from sklearn.svm import SVC
    else:
        from sklearnex.svm import SVC
    budget = cache_bytes("auto", thread_count(None)) / 2**20
    return SVC(**{"cache_size": budget, **parameters})


def with_peak_memory(function):
    """The function's result, and how many MB above its start the process went."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = function()
    finally:
        done.set()
        watcher.join()
    return result, (max(*seen, process.memory_info().rss) - seen[0]) / 2**20


def _measure(run: Run, folder: Path, fashion_folder: Path, limit: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    data = workloads.load(run.workload, folder, fashion_folder)
    X, y, X_test = data.X[: run.rows], data.y[: run.rows], data.X_test
    if run.library.endswith("float32"):
        X, X_test = X.astype(np.float32), X_test.astype(np.float32)
    parameters = {**data.parameters, **run.parameters}

    def fit(rows=slice(None), **more):
        signal.alarm(0 if run.library == "allsvm" else limit)  # Ends this process.
        model = estimator_for(run.library, {**parameters, **more}).fit(X[rows], y[rows])
        signal.alarm(0)
        return model

    # The warm-up loads libraries and compiled code.
    fit(slice(0, 300)).predict(X_test[:10])
    if run.library == "allsvm":
        fit(slice(0, 2600), max_iter=3).predict(X_test[:10])
    (seconds, model), memory = with_peak_memory(lambda: best_time(fit, *run.repeats))
    result = {"fit": seconds, "memory": memory, "vectors": len(getattr(model, "support_", ()))}
    if run.library == "allsvm":
        result |= {"gap": model.certificate_.gap, "converged": model.certificate_.converged}
    if run.predicts:
        result["predict"], predicted = best_time(lambda: model.predict(X_test), *run.repeats)
        result["one row"] = best_time(lambda: model.predict(X_test[:1]), 10, 0.1)[0]
        result["accuracy"] = 100 * float(np.mean(predicted == data.y_test))
    if run.library == "allsvm" and "kernel" not in parameters and not run.parameters:
        result |= _check(model, X, y)
    return result


def _check(model, X, y):
    """The floor, which is one pass over rows × support vectors, and the violation in float64."""
    floor = best_time(lambda: model.decision_function(X), 3, 0.5)[0]
    scores = _exact_scores(model, X)
    # For the default machine, each rival's multiplier is minus its coefficient.
    alpha = np.zeros_like(scores)
    alpha[model.support_] = -model.dual_coef_.T
    gradient = 1 - scores[np.arange(len(y)), y, None] + scores
    rival = np.arange(scores.shape[1]) != y[:, None]
    can_rise, can_fall = rival & (alpha < model.C / 2 * (1 - 1e-6)), rival & (alpha > 0)
    return {
        "floor": floor,
        "violation": max(gradient[can_rise].max(initial=0), -gradient[can_fall].min()),
    }


def _exact_scores(model, X):
    from sklearn.metrics.pairwise import rbf_kernel

    vectors, gamma = model.support_vectors_, model.model_.kernel.gamma
    batches = np.array_split(X, -(-len(X) // 500))
    scores = [rbf_kernel(batch, vectors, gamma=gamma) @ model.dual_coef_.T for batch in batches]
    return np.concatenate(scores) + model.intercept_


def _tiny() -> dict[str, dict[str, float]]:
    from sklearn.datasets import load_iris

    y = np.arange(200) % 2
    signals = np.random.default_rng(0).normal(size=(200, 500)) + 0.1 * y[:, None]
    problems = {
        "iris": ({}, load_iris(return_X_y=True)),
        "precomputed 200 × 200": ({"kernel": "precomputed"}, (signals @ signals.T / 500, y)),
    }
    return {
        name: {
            library: best_time(partial(estimator_for(library, parameters).fit, *data), 500, 0)[0]
            for library in ("allsvm", "scikit-learn")
        }
        for name, (parameters, data) in problems.items()
    }


def fresh_process():
    # These pin OpenBLAS to an old processor's code on some hosts.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _apart(function, *arguments):
    with fresh_process() as pool:
        return pool.submit(function, *arguments).result()


def measure(run: Run, folder: Path, fashion_folder: Path, limit: int) -> dict[str, Any]:
    """A peer's fit that takes over `limit` seconds, if that is not 0, gives infinite times."""
    began = time.monotonic()
    try:
        return _apart(_measure, run, folder, fashion_folder, limit)
    except BrokenProcessPool:
        if not 0 < limit < time.monotonic() - began:
            raise
        unknown = dict.fromkeys(("accuracy", "vectors", "memory"), math.nan)
        return dict.fromkeys(("fit", "predict", "one row"), math.inf) | unknown


def measure_tiny() -> dict[str, dict[str, float]]:
    return _apart(_tiny)
