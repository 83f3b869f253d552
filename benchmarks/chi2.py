"""Times the chi2 kernel against scikit-learn's SVC on `chi2_kernel`: python benchmarks/chi2.py"""

import time

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import chi2_kernel

from allsvm import SVC

ROWS, BINS, CLASSES, COUNTS = 5000, 200, 10, 150


def timed(name, fit, score):
    began = time.perf_counter()
    model = fit()
    fitted = time.perf_counter()
    accuracy = score(model)
    to_fit, to_predict = fitted - began, time.perf_counter() - fitted
    print(f"{name}: fit {to_fit:.2f} s, predict {to_predict:.2f} s, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    random, labels = np.random.default_rng(0), np.arange(2 * ROWS) % CLASSES
    odds = random.dirichlet(np.ones(BINS)) * np.exp(0.3 * random.normal(size=(CLASSES, BINS)))
    rows = random.multinomial(COUNTS, (odds / odds.sum(axis=1, keepdims=True))[labels]) / COUNTS
    (X, new), (y, truth) = np.split(rows, 2), np.split(labels, 2)
    for machine in ("unified", "ovo"):
        svc = SVC(kernel="chi2", machine=machine).fit(X, y)  # Compiles.
        timed(machine, lambda svc=svc: svc.fit(X, y), lambda model: model.score(new, truth))
    gamma = svc.model_.kernel.gamma
    timed(
        "scikit-learn",
        lambda: svm.SVC(kernel="precomputed").fit(chi2_kernel(X, gamma=gamma), y),
        lambda model: model.score(chi2_kernel(new, X, gamma=gamma), truth),
    )
