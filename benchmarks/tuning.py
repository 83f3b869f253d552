"""Times TunedSVC beside GridSearchCV, and measures the log loss of `probability=True`."""

import argparse
import time
from pathlib import Path
from typing import Any

import draws
import numpy as np
import workloads
from measure import best_time
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import scale

from allsvm import SVC, TunedSVC

GRID = {"C": 4.0 ** np.arange(-1, 6), "gamma": 4.0 ** np.arange(-4, 3)}
# The last two have ordered classes, which overlap.
SIX, ROWS_OF_THE_SIX = ("magic", "dna", "pendigits", "satimage", "abalone", "cpuact"), 3000


def timed_fit(model: Any, X: Any, y: Any) -> float:
    began = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - began


def fold_scores(search: Any) -> np.ndarray:
    return np.array([search.cv_results_[f"split{fold}_test_score"] for fold in range(5)])


def search(folder: Path, peers: list[str]) -> None:
    data, cv = workloads.load("satimage", folder), StratifiedKFold(5, shuffle=True, random_state=0)
    for precision in ("float32", "float64"):  # Loads the compiled code.
        SVC(100, gamma=0.1, precision=precision).fit(data.X[::2], data.y[::2])
    ours = TunedSVC(SVC(n_jobs=2), Cs=GRID["C"], gammas=GRID["gamma"], cv=cv)
    seconds, _ = best_time(lambda: ours.fit(data.X, data.y))
    print(f"TunedSVC: {seconds:.1f} s, {ours.best_params_}, {ours.best_score_:.4f}", flush=True)
    for name in peers:
        peer = GridSearchCV(svm.SVC() if name == "scikit-learn" else SVC(), GRID, cv=cv, n_jobs=2)
        theirs, _ = best_time(lambda peer=peer: peer.fit(data.X, data.y))
        print(
            f"GridSearchCV of {name}'s SVC: {theirs:.1f} s, {theirs / seconds:.1f} times as long",
            flush=True,
        )
        if name == "allsvm":
            rows = np.abs(fold_scores(ours) - fold_scores(peer)) * len(data.y) / 5
            print(f"{np.mean(rows < 0.5):.1%} of fold scores are equal", end="; ")
            print(f"the largest difference is {rows.max():.0f} of {len(data.y) // 5} rows")


def six_searches(folder: Path) -> None:
    """Both sides search one grid on the same folds, once, on standardised rows."""
    cv = StratifiedKFold(5, shuffle=True, random_state=0)
    print(
        "| Data | Rows × features, classes | TunedSVC, s | GridSearchCV, s | Ratio | Best scores |"
    )
    for name in SIX:
        random = np.random.default_rng(0)
        X, y = draws.from_file(name, folder, random)
        taken = random.permutation(len(y))[:ROWS_OF_THE_SIX]
        X, y = scale(X[taken]), y[taken]
        Cs, gammas = 10.0 ** np.arange(-1, 3), 10.0 ** np.arange(-1, 2) / X.shape[1]
        ours = TunedSVC(SVC(n_jobs=2), Cs=Cs, gammas=gammas, cv=cv)
        peer = GridSearchCV(svm.SVC(), {"C": Cs, "gamma": gammas}, cv=cv, n_jobs=2)
        for model in (ours, peer):  # Loads compiled code, and starts the workers.
            model.fit(X[:400], y[:400])
        own, theirs = (timed_fit(model, X, y) for model in (ours, peer))
        print(
            f"| {name} | {len(y):,} × {X.shape[1]}, {y.max() + 1} | {own:.2f} | {theirs:.2f} "
            f"| {theirs / own:.1f}× | {ours.best_score_:.3f}, {peer.best_score_:.3f} |",
            flush=True,
        )


def probabilities(folder: Path, machines: list[str]) -> None:
    for name in ("satimage", "letter"):
        data = workloads.load(name, folder)
        models = {each: SVC(machine=each, probability=True, **data.parameters) for each in machines}
        models["scikit-learn"] = CalibratedClassifierCV(svm.SVC(**data.parameters), ensemble=False)
        for label, model in models.items():
            seconds = timed_fit(model, data.X, data.y)
            loss = log_loss(data.y_test, model.predict_proba(data.X_test))
            print(f"{name}, {label}: log loss {loss:.3f}, fit {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=("search", "six", "probabilities"))
    parser.add_argument("folder", type=Path, help="the folder of the data sets")
    parser.add_argument("--peers", nargs="*", default=["scikit-learn", "allsvm"])
    parser.add_argument("--machines", nargs="*", default=["unified", "ovo"])
    given = parser.parse_args()
    if given.what == "search":
        search(given.folder, given.peers)
    elif given.what == "six":
        six_searches(given.folder)
    else:
        probabilities(given.folder, given.machines)
