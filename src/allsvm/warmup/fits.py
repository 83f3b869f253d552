"""Small fits that between them call the compiled code, with each type that it commonly gets."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.estimators.svc import SVC
from allsvm.svm import LinearSVC, LinearSVR

_PRECISIONS = "float32", "float64"


def _rows(n_rows: int, n_features: int, n_classes: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Classes that overlap, so that no method ends at its first step."""
    y = np.arange(n_rows) % n_classes
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    X[:, :5] += y[:, None]
    return X, y


def _pixels(X: np.ndarray) -> np.ndarray:
    return np.abs(30 * X).round()


def _counts(X: np.ndarray) -> Any:
    return sparse.csr_matrix(X * (X > 2.5))


def _use(estimator: Any, X: Any, y: np.ndarray) -> None:
    with warnings.catch_warnings(action="ignore"):  # Some are cut short.
        estimator.fit(X, y).predict(X)
        estimator.predict(X[:1])


def _kernel_method(machine: str, precision: str) -> None:
    _use(SVC(machine=machine, precision=precision), *_rows(300, 10))


def _linear_methods(**settings: Any) -> None:
    for C, n_classes in product((0.01, 100), (2, 3)):
        _use(SVC(C, **settings), *_rows(300, 10, n_classes))


def _kinds_of_rows(dtype: str) -> None:
    reals, y = _rows(120, 40)
    dense = [X.astype(dtype) for X in (reals, _pixels(reals))]
    dense += [np.asfortranarray(X) for X in dense]
    wide = _rows(120, 1500)[0].astype(dtype)
    for X, precision in product([*dense, wide, _counts(wide)], ("auto", *_PRECISIONS)):
        for kernel, machine in product(("rbf", "poly", "linear"), ("unified", "ovo")):
            _use(SVC(kernel=kernel, machine=machine, precision=precision), X, y)
        _use(LinearSVC(), X, y)


def _larger_fits(precision: str) -> None:
    """These set rows aside, and keep kernel values in a cache or share them between pairs."""
    for shape, cache_size in ((4000, 10), 20), ((4000, 10), "auto"), ((2600, 300, 10), "auto"):
        X, y = _rows(*shape)
        for machine, rows in product(("unified", "ovo"), (X, _pixels(X))):
            _use(SVC(10, machine=machine, precision=precision, cache_size=cache_size), rows, y)
    _use(SVC(100, gamma=1e-3, precision=precision), *_rows(2600, 420))  # Picks from its cache.
    X, y = _rows(3000, 100, 24)
    X[:, :24] += 5 * np.eye(24)[y]  # Most rows are far from the margin, and have few rivals.
    for rows in X, _counts(X):
        _use(SVC(precision=precision), rows, y)


def _large_linear_fits() -> None:
    """Conjugate gradients, in float64 and, where C is small enough, in float32."""
    X, y = _rows(3000, 1000)
    for C in 100, 0.1:
        _use(LinearSVR(C=C, max_iter=10), X, y)


def _hard_fits(precision: str) -> None:
    """At either end of C, coordinate steps crawl and other methods take over."""
    for C, gamma in product((1e-3, 1e5, 1e7), (0.003, 0.05)):
        _use(SVC(C, gamma=gamma, precision=precision, max_iter=9), *_rows(600, 5, 5))


def _other_kernels(precision: str) -> None:
    X, y = _rows(120, 200)
    for kernel, rows in product(("laplacian", "chi2"), (abs(X), _counts(X))):
        _use(SVC(kernel=kernel, precision=precision), rows, y)
    for machine in "unified", "ovo":
        _use(SVC(kernel="precomputed", machine=machine, precision=precision), X @ X.T, y)


# What most users need comes first. The fits of one round share little code, and run side by side.
ROUNDS: list[list[Callable[[], None]]] = [
    [
        partial(_kernel_method, "unified", "float32"),
        partial(_linear_methods, kernel="linear"),
        partial(_kernel_method, "unified", "float64"),
        partial(_linear_methods, n_components=50),  # In float32, as large linear fits are.
        *(partial(_kernel_method, "ovo", precision) for precision in _PRECISIONS),
    ],
    [
        *(partial(_kinds_of_rows, dtype) for dtype in _PRECISIONS),
        *(partial(_larger_fits, precision) for precision in _PRECISIONS),
        _large_linear_fits,
        *(partial(_hard_fits, precision) for precision in _PRECISIONS),
        *(partial(_other_kernels, precision) for precision in _PRECISIONS),
    ],
]
