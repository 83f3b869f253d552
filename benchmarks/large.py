"""Large data: Nyström features, Dask workers and a torch device.

python benchmarks/large.py nystroem [--rows 100000] [--set clouds] [-C 1] [--alone]
python benchmarks/large.py dask [--workload fashion-20k]
python benchmarks/large.py costs [--rows 25000 50000 100000]
python benchmarks/large.py torch [--workload fashion] [--device cuda]
"""

import argparse
import os
import pickle
import resource
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock
from warnings import catch_warnings

import numpy as np
import workloads
from sklearn.base import clone
from sklearn.datasets import make_classification

from allsvm import SVC

TEST_ROWS = 20_000


def overlapping(n_rows, seed=0):
    """20 features and 10 classes. Each class is four Gaussian clouds, so no plane parts them."""
    centres = 0.8 * np.random.default_rng(0).normal(size=(40, 20))
    random = np.random.default_rng(seed + 1)
    clouds = random.integers(40, size=n_rows)
    return centres[clouds] + random.normal(size=(n_rows, 20)), clouds % 10


def generated(n_rows):
    """scikit-learn's own 20 features and 10 overlapping classes: a training and a test set."""
    X, y = make_classification(n_rows + TEST_ROWS, n_informative=12, n_classes=10, random_state=0)
    return (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])


def timed(function, *arguments, repeats=1, **more):
    """The least time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function(*arguments, **more)
        times.append(time.perf_counter() - began)
    return min(times), result


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def report(name, seconds, model, X_test, y_test, more=""):
    line = f"{name:28} fit {seconds:7.2f} s  accuracy {100 * model.score(X_test, y_test):.2f} %"
    if proof := getattr(model, "certificate_", None):
        line += f"  gap {proof.gap:.1e}  converged {proof.converged}  rounds {model.n_iter_[0]}"
    print(f"{line}  {more}".rstrip(), flush=True)


def nystroem(options):
    if options.set == "clouds":
        (X, y), test = overlapping(options.rows), overlapping(TEST_ROWS, seed=1)
    else:
        (X, y), test = generated(options.rows)
    gamma = 1 / (X.shape[1] * X.var())
    SVC(n_components=50).fit(X[:12000], y[:12000])  # Compiles.
    ours, model = timed(SVC(options.C, gamma=gamma, n_components=1000).fit, X, y)
    report(f"allsvm, {len(X):,} rows", ours, model, *test, f"peak {peak_gigabytes():.2f} GB")
    if options.alone:
        return
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    # The default, the primal solver, seeks the same optimum and is slower here.
    linear = LinearSVC(C=options.C, dual=True, random_state=0)
    peer = make_pipeline(Nystroem(gamma=gamma, n_components=1000, random_state=0), linear)
    theirs, peer = timed(peer.fit, X, y)
    report("Nystroem + LinearSVC", theirs, peer, *test, f"{theirs / ours:.1f} times ours")


@contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster, direct_to_workers=True) as client:
        yield client


def dask(options):
    import dask.array

    data = workloads.load(options.workload, options.data, options.fashion)
    test = data.X_test, data.y_test
    reference = SVC(n_jobs=2, **data.parameters)
    best = {"two threads": timed(reference.fit, data.X, data.y)[0]}
    with two_workers() as client:
        model = SVC(backend="dask", **data.parameters)
        chunks = client.scatter(np.array_split(data.X, 2))
        shapes = [part.shape for part in np.array_split(data.X, 2)]
        held = [dask.array.from_delayed(*pair, float) for pair in zip(chunks, shapes, strict=True)]
        fits = {
            "two workers, NumPy array": (model, data.X),
            "two threads": (reference, data.X),
            "two workers, Dask array": (clone(model), dask.array.concatenate(held)),
        }
        for _ in range(10):  # In turns, as a shared processor's speed wanders.
            for name, (estimator, X) in fits.items():
                best[name] = min(best.get(name, np.inf), timed(estimator.fit, X, data.y)[0])
        for name, seconds in best.items():
            ratio = f"{seconds / best['two threads']:.2f} times two threads"
            report(name, seconds, fits[name][0], *test, ratio)
        for n_rows in (50_000, 500_000):
            traffic = bytes_a_round(*overlapping(n_rows))
            print(f"{n_rows:,} rows: at most {traffic / 1e6:.2f} MB in a round")

        def kill(now):
            if now.number == reference.n_iter_[0] // 2:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        seconds, _ = timed(model.fit, data.X, data.y, callback=kill)
        apart = np.abs(model.decision_function(test[0]) - reference.decision_function(test[0]))
        report(
            "a worker killed half way", seconds, model, *test, f"scores differ by {apart.max():.1e}"
        )


def bytes_a_round(X, y):
    """The most that driver and workers exchange in one of the first rounds, pickled."""
    from allsvm.backends.dask.backend import DaskBackend

    ask, totals = DaskBackend._ask_each, [0]

    def counted(backend, method, arguments):
        answers = ask(backend, method, arguments)
        totals[-1] += sum(len(pickle.dumps(part)) for part in (*arguments, *answers))
        return answers

    model = SVC(backend="dask", max_iter=6, cache_size=100)
    with mock.patch.object(DaskBackend, "_ask_each", counted), catch_warnings(action="ignore"):
        model.fit(X, y, callback=lambda _: totals.append(0))
    return max(totals[1:-1])


def costs(options):
    """What the manual's cost model is fitted to: exact fits on two workers, with no cache."""
    from allsvm.backends.dask.backend import DaskBackend

    step, totals = DaskBackend.step, np.zeros(2)

    def counted(backend, change, request):
        seconds, block = timed(step, backend, change, request)
        totals[:] += seconds, 0 if change is None else len(change.rows)
        return block

    model = SVC(backend="dask", cache_size=1e-6)
    with two_workers(), mock.patch.object(DaskBackend, "step", counted):
        model.fit(*overlapping(3000))
        for n_rows in options.rows:
            totals[:] = 0
            seconds, _ = timed(model.fit, *overlapping(n_rows))
            more = f"support {len(model.support_):,}  columns {totals[1]:,.0f}"
            more += f"  waiting for workers {totals[0]:.2f} s"
            report(f"{n_rows:,} rows", seconds, model, *overlapping(TEST_ROWS, seed=1), more)


def torch(options):
    import torch

    data = workloads.load(options.workload, options.data, options.fashion)
    test, device = (data.X_test, data.y_test), torch.device(options.device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "torch's CPU device")
    for backend in ("cpu", f"torch:{options.device}"):
        model = SVC(backend=backend, **data.parameters)
        model.fit(data.X[:3000], data.y[:3000])
        seconds, _ = timed(model.fit, data.X, data.y, repeats=options.repeats)
        X_test = data.X_test if backend == "cpu" else torch.tensor(data.X_test, device=device)
        predicting = timed(model.predict, X_test, repeats=3)[0]
        report(backend, seconds, model, *test, f"predict {1000 * predicting:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("nystroem", help="against Nystroem with LinearSVC")
    command.add_argument("--rows", type=int, default=100_000)
    command.add_argument("--set", choices=("generated", "clouds"), default="generated")
    command.add_argument("-C", type=float, default=1.0)
    command.add_argument("--alone", action="store_true", help="leave scikit-learn out")
    command.set_defaults(run=nystroem)
    command = commands.add_parser("costs", help="exact fits of growing size on two workers")
    command.add_argument("--rows", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    command.set_defaults(run=costs)
    for run, workload in ((dask, "fashion-20k"), (torch, "fashion")):
        command = commands.add_parser(run.__name__, help="against the CPU backend")
        command.add_argument("--workload", choices=workloads.RBF, default=workload)
        command.add_argument("--data", type=Path, default=Path("data"), help="folder of CSV files")
        command.add_argument("--fashion", type=Path, default=workloads.FASHION_FOLDER)
        command.set_defaults(run=run)
    command.add_argument("--device", default="cuda")
    command.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
