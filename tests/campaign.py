"""Fits ill-behaved problems, drawn by seed, and judges each from the fitted model's public face.

    python tests/campaign.py FIRST COUNT     prints each fault, and fails if a fit was wrong

Each seed gives one fit of `allsvm.SVC`, and one of an estimator of `allsvm.svm`.

Wrong fits are
    false     the certificate claims more than the model's scores show
    crashed   an exception other than a ValueError of allsvm's own
    overran   `max_time` was passed by over a second
and the others are sound, refused, or unfinished with a true certificate.
"""

import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import svm_optimality
from optimality import OF_THE_WORST, Verdict, gram_of, judged
from scipy import sparse

import allsvm
from allsvm import svm

WRONG = ("false", "crashed", "overran")
JOINT = ["unified"] * 3 + ["weston-watkins", "crammer-singer", "lee-lin-wahba", "ovr", "ecoc"]
JOINT += ["ats", "atm", "adm", "mmr", "reinforced", "ordinal"]
OTHERS = ["ovo", "ovo", "k-svcr", "k-rlp", "m-rlp"]
KERNELS = ["rbf"] * 4 + ["linear"] * 3 + ["poly", "laplacian", "precomputed"]
BACKENDS = ["cpu"] * 6 + ["torch", "dask"]


def _with_far_cells(X, random):
    cells = random.integers(X.size, size=random.integers(1, 6))
    X.flat[cells] = random.choice([99, -999, 9999, 1e6])
    return X


def _with_clock(X, random):
    return np.column_stack(
        [X, 1.7e9 + np.sort(random.uniform(0, 10 ** random.uniform(0, 5), len(X)))]
    )


def _pixels(X, random):
    mixed = X @ random.normal(size=(X.shape[1], 40))
    return np.rint(mixed / mixed.std() * 4).clip(-8, 8) / 8


HABITS = {
    "plain": lambda X, random: X,
    "float32": lambda X, random: X.astype(np.float32),
    "long tails": lambda X, random: np.exp(X * random.uniform(0.5, 4)),
    "far cells": _with_far_cells,
    "clock": _with_clock,
    "two sites": lambda X, random: X + 10 ** random.uniform(1, 4) * (X[:, :1] > 0),
    "mixed units": lambda X, random: X * 10 ** random.uniform(-2, 2, X.shape[1]),
    "pressure": lambda X, random: np.column_stack([X, 101325 + 50 * random.normal(size=len(X))]),
    "tiny unit": lambda X, random: X * 10 ** random.uniform(-6, -2),
    "huge unit": lambda X, random: X * 10 ** random.uniform(2, 5),
    "pixels": _pixels,
    "yes or no": lambda X, random: (X[:, :6] > 0).astype(float),
    "copies": lambda X, random: X[random.integers(1 + len(X) // 20, size=len(X))],
    "sparse": lambda X, random: sparse.csr_array(X * (abs(X) > 1.3)),
}


@dataclass
class Draw:
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    settings: dict
    habit: str
    reloads: bool
    estimator: type = allsvm.SVC

    def __str__(self):
        weighted = "" if self.weights is None else ", weighted"
        classes = f", {self.y.max() + 1} classes" if self.y.dtype.kind == "i" else ""
        name = f"{self.estimator.__module__}.{self.estimator.__name__}"
        return f"{self.X.shape} {self.habit}{weighted}{classes}, {name}(**{self.settings})"


def draw(seed, seconds=4.0, most_rows=4000):
    random = np.random.default_rng(seed)

    def pick(options):
        return options[random.integers(len(options))]

    def spread(low, high):
        return float(low * (high / low) ** random.random())

    backend, habit = pick(BACKENDS), pick(list(HABITS))
    machine = pick(JOINT + OTHERS if backend == "cpu" else JOINT)
    kernel = pick(KERNELS if backend == "cpu" else KERNELS[:-1])
    n_rows = int(spread(30, 300) if machine.endswith("rlp") else spread(200, most_rows))
    n_features, K = int(spread(2, 100)), int(spread(2, 8))
    y = np.resize(np.arange(K), n_rows)
    y[K:] = random.choice(K, n_rows - K, p=random.dirichlet(np.full(K, 2.0)))
    centres = spread(0.5, 6) * random.normal(size=(K, n_features)) / n_features**0.5
    X = HABITS[habit](centres[y] + random.normal(size=(n_rows, n_features)), random)
    if sparse.issparse(X) and (backend == "torch" or kernel == "precomputed"):
        X = X.toarray()
    if kernel == "laplacian" and seed % 2:  # The two share their loops, and so their draws.
        kernel, X = "chi2", abs(X)
    settings = {
        "machine": machine,
        "kernel": kernel,
        "C": spread(*pick([(0.01, 1000)] * 4 + [(1e-5, 0.01)])),
        "gamma": pick([1 / X.shape[1], spread(0.1, 10) / (X.shape[1] * _variance(X))]),
        "coef0": pick([0.0, 1.0]),
        "degree": pick([2, 3]),
        "fit_intercept": pick([True] * 4 + [False]),
        "class_weight": pick([None, None, None, {0: spread(1e-6, 1e3)}]),
        "tol": pick([1e-3] * 4 + [1e-2, 1e-6]),
        "precision": pick(["auto"] * 4 + ["float32", "float64"]),
        "max_iter": pick([-1] * 9 + [int(spread(1, 10))]),
        "max_time": seconds,
        "cache_size": pick(["auto", "auto", 2]),
        "backend": backend if backend != "torch" or find_spec("torch") else "cpu",
    }
    if backend == "cpu" and kernel != "linear" and random.random() < 0.2:
        settings["n_components"] = int(spread(10, 300))
    if kernel == "precomputed":
        X = gram_of(X, X, {**settings, "kernel": "rbf"})
    weights = pick([None, None, random.choice([0, 0.1, 1, 7.0], n_rows)])
    if weights is not None:
        weights[:K] = 1
    reloads = pick([True, False, False])
    if machine not in OF_THE_WORST and not machine.endswith("rlp") and random.random() < 0.2:
        settings["loss"] = "squared_hinge"
    if machine not in ("mmr", "ecoc", "ordinal") and random.random() < 0.25:
        costs = random.choice([0, 0.1, 1, 1, 5.0], (K, K)) * (1 - np.eye(K))
        costs[0, 1] = 2.0
        settings["costs"] = costs.tolist()
    return Draw(X, y, weights, settings, habit, reloads)


def draw_of_svm(seed, **limits):
    """The rows of `draw`, for one of the seven estimators."""
    case, random = draw(seed, **limits), np.random.default_rng([seed, 1])
    estimator, y = svm.ESTIMATORS[seed % len(svm.ESTIMATORS)], case.y
    name, known = estimator.__name__, estimator().get_params()

    def pick(options):
        return options[random.integers(len(options))]

    scale = pick([1.0] * 3 + [1e-3, 1e3]) if name.endswith("SVR") else 1.0
    if name.endswith("SVR"):
        noise = pick([0.01, 0.5]) * random.standard_t(pick([2, 30]), len(y))
        y = scale * (y + noise + pick([0, 0, 1000]))
    settings = case.settings | {
        "C": case.settings["C"] * scale,
        "tol": case.settings["tol"] * scale,
        "epsilon": pick([0.0, 0.1, 0.1, 1.0]) * scale,
        "nu": pick([0.02, 0.1, 0.5, 0.9, 1.0]),
        "cache_size": pick([200, 200, 2]),
        "intercept_scaling": pick([1, 1, 0.1, 100]),
        "multi_class": pick(["ovr", "ovr", "crammer_singer"]),
        "loss": pick(["", "squared_"])
        + ("hinge" if name == "LinearSVC" else "epsilon_insensitive"),
    }
    if settings["kernel"] in ("laplacian", "chi2"):
        settings["kernel"] = "rbf"
    if name.startswith("Linear") and settings["max_iter"] < 0:
        settings["max_iter"] = 1000
    if name in ("SVC", "NuSVC") and settings["backend"] != "cpu":
        y = y % 2
    if name == "NuSVC":
        totals = np.bincount(y, case.weights)
        settings["nu"] = pick([0.3, 0.7, 1.0]) * float(2 / (1 + totals.max() / totals.min()))
    settings = {key: value for key, value in settings.items() if key in known}
    return replace(case, y=y, settings=settings, estimator=estimator)


def _variance(X):
    return float((X.toarray() if sparse.issparse(X) else X).var()) or 1.0


def judge(case):
    """Its kind, and what was found."""
    for _ in range(2):  # The first try may be compiling.
        began = time.monotonic()
        try:
            model = case.estimator(**case.settings).fit(case.X, case.y, case.weights)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            is_ours = isinstance(error, ValueError) and "allsvm" in Path(last.filename).parts
            return "refused" if is_ours and last.line.startswith("raise") else "crashed", repr(
                error
            )
        if (seconds := time.monotonic() - began) < case.settings["max_time"] + 1:
            break
    else:
        return "overran", f"{seconds:.1f} s"
    is_svc = case.estimator is allsvm.SVC
    if case.reloads:
        with tempfile.TemporaryDirectory() as folder:
            allsvm.save(model, path := Path(folder) / "model.allsvm")
            model = allsvm.load(path)
    proof = model.certificate_
    for verdict in (judged if is_svc else svm_optimality.judged)(
        model, case.X, case.y, case.weights
    ):
        if not is_covered(verdict, proof, model.tol):
            return "false", f"{verdict} against {proof}"
    return "sound" if proof.converged else "unfinished", ""


def is_covered(verdict: Verdict, proof, tol):
    """The slack is for the judge's own rounding."""
    slack = 1e-9 * abs(verdict.objective) + verdict.doubt
    return (
        not proof.dual - slack > verdict.objective
        and verdict.objective <= proof.primal + slack
        and (
            verdict.violation <= tol and verdict.imbalance <= max(tol, 1e-3) or not proof.converged
        )
    )


@contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, processes=False, protocol="tcp", **options) as cluster,
        Client(cluster),
    ):
        yield


def run(seeds, draws=(draw,), **limits):
    """Each fit's kind and description."""
    with two_workers(), warnings.catch_warnings(action="ignore"):
        for seed, drawn in product(seeds, draws):
            kind, found = judge(case := drawn(seed, **limits))
            yield kind, f"{seed} {kind} {found}: {case}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    tally = Counter()
    for kind, line in run(range(first, first + count), (draw, draw_of_svm)):
        tally[kind] += 1
        if kind != "sound":
            print(line, flush=True)
    print(dict(tally))
    sys.exit(any(tally[kind] for kind in WRONG))
