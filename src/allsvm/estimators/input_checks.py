"""Checks an estimator's parameters and data, and makes a `Request` of them. X is never changed."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from allsvm.kernels.given import as_given, given_rows
from allsvm.kernels.named import KERNEL_NAMES, kernel_class, make_kernel
from allsvm.machines import LOSSES, resolve
from allsvm.runtime.resources import thread_count
from allsvm.runtime.threads import VALUES_A_TASK, Workers, tasks
from allsvm.solvers.settings import Settings
from allsvm.training.request import Placement, Request
from allsvm.training.targets import checked_targets
from allsvm.training.user_arrays import in_one_order, is_lazy, is_on_cluster, is_tensor, on_host


def _one_of(*names: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and value in names


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


_FLOATS = (np.float64, np.float32)
_BACKENDS = re.compile("cpu|dask|torch(:cpu|:cuda(:(0|[1-9][0-9]?))?)?")
_FLAG = (lambda value: isinstance(value, bool | np.bool_), "True or False")

_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "C": (lambda value: isinstance(value, Real) and float(value) > 0, "above 0, or inf"),
    "loss": (_one_of(*LOSSES), '"hinge" or "squared_hinge"'),
    "kernel": (
        lambda value: callable(value) or _one_of(*KERNEL_NAMES)(value),
        f"one of {', '.join(KERNEL_NAMES)}, or a callable",
    ),
    "gamma": (
        lambda value: _one_of("scale", "auto")(value) or _positive(value) or value == 0,
        '"scale", "auto" or a number that is not negative',
    ),
    "degree": (lambda value: isinstance(value, Integral) and int(value) >= 0, "a whole number ≥ 0"),
    "coef0": (lambda value: isinstance(value, Real) and math.isfinite(value), "a number"),
    "fit_intercept": _FLAG,
    "class_weight": (
        lambda value: value is None or isinstance(value, Mapping) or _one_of("balanced")(value),
        'None, "balanced" or a dict',
    ),
    "probability": _FLAG,
    "decision_function_shape": (_one_of("ovr", "ovo"), '"ovr" or "ovo"'),
    "tol": (_positive, "above 0"),
    "max_iter": (lambda value: isinstance(value, Integral) and int(value) >= -1, "-1 or a count"),
    "max_time": (lambda value: value is None or _positive(value), "None or seconds above 0"),
    "warm_start": _FLAG,
    "shrinking": _FLAG,
    "break_ties": _FLAG,
    "cache_size": (lambda size: _one_of("auto")(size) or _positive(size), '"auto" or MB above 0'),
    "precision": (_one_of("auto", "float32", "float64"), '"auto", "float32" or "float64"'),
    "n_components": (
        lambda value: value is None or (isinstance(value, Integral) and int(value) > 0),
        "None or a count above 0",
    ),
    "backend": (
        lambda value: isinstance(value, str) and _BACKENDS.fullmatch(value) is not None,
        '"cpu", "dask", "torch", "torch:cpu", "torch:cuda" or such as "torch:cuda:1"',
    ),
    "n_jobs": (
        lambda value: value is None or (isinstance(value, Integral) and value != 0),
        "None, a count of threads, or -1 for all cores",
    ),
}


def check_parameters(estimator: BaseEstimator) -> None:
    for name in _RULES:
        check_parameter(name, getattr(estimator, name))
    resolve(estimator.machine)


def check_parameter(name: str, value: Any, error: type[ValueError] = ValueError) -> None:
    allowed, wanted = _RULES[name]
    if not allowed(value):
        raise error(f"The {name!r} parameter must be {wanted}; found {value!r}.")


def request_of(estimator: BaseEstimator, X: Any, y: Any, weights: Any, began: float) -> Request:
    """Checks the data, and notes its columns on the estimator. `max_time` counts from `began`."""
    X = checked_features(estimator, X, reset=True)
    of_classes = estimator.costs, resolve(estimator.machine).needs_order
    targets = checked_targets(y, weights, estimator.class_weight, X.shape[0], *of_classes)
    kernel = make_kernel(estimator.kernel, degree=estimator.degree, coef0=estimator.coef0)
    if kernel.is_precomputed and X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix; found {X.shape}.")
    seconds = estimator.max_time or math.inf
    return Request(
        X,
        targets,
        kernel,
        gamma=estimator.gamma,
        machine=estimator.machine,
        loss=estimator.loss,
        C=float(estimator.C),
        fit_intercept=estimator.fit_intercept,
        n_components=estimator.n_components,
        random_state=estimator.random_state,
        settings=Settings(
            tol=float(estimator.tol),
            max_rounds=estimator.max_iter,
            deadline=began + seconds,
            precision=estimator.precision,
            returns_model=True,
        ),
        max_time=seconds,
        placement=Placement(
            estimator.backend, estimator.n_jobs, estimator.cache_size, estimator.shrinking
        ),
    )


@contextmanager
def unchanged_on_error(estimator: BaseEstimator) -> Iterator[None]:
    """A fit that fails must not leave its columns noted beside the last fit's model."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def checked_features(
    estimator: BaseEstimator, X: Any, reset: bool, keep_tensor: bool = False
) -> Any:
    """A finite float array or a canonical CSR matrix. With `reset`, notes its columns.

    A callable kernel's rows are left as they are: see `given_rows`.

    Rows that need not be in memory stay where they are: a Dask collection, as `DaskRows`, for a fit
    on Dask, and a memory-mapped array of any real type for a fit with `n_components`.
    """
    if is_plain_table(estimator, X, reset) and _is_finite(X, estimator.n_jobs):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        return X
    if is_lazy(X):
        [X] = in_one_order(X, backend=estimator.backend if reset else "cpu")
    if is_on_cluster(X):
        checked_features(estimator, X.example, reset)
        return X
    kernel = kernel_class(given := getattr(estimator, "kernel", "linear"))
    if callable(given):
        return _rows_for_callable(estimator, X, reset)
    if is_tensor(X):
        if keep_tensor and X.ndim == 2 and len(X) and bool(X.isfinite().all()):
            checked_features(estimator, X[:1], reset)
            return X
        return checked_features(estimator, on_host(X), reset)
    is_formula = not (kernel.is_linear or kernel.is_given)
    if reset and is_narrow_map(X) and getattr(estimator, "n_components", None) and is_formula:
        return validate_data(estimator, X, dtype=None)
    is_csr = type(X) in (sparse.csr_array, sparse.csr_matrix)
    if not (is_csr and has_plain_columns(estimator, X, reset) and _is_finite(X.data, 1)):
        X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS)
    elif reset:
        estimator.n_features_in_ = X.shape[1]
    if not sparse.issparse(X):
        return X
    if kernel.is_precomputed:
        raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _rows_for_callable(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Only the kernel knows what a row may hold, so nothing but a table's columns is checked."""
    if reset:
        for name in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    vectors = None if reset else as_given(estimator.model_.vectors)
    rows = given_rows(X, are_objects=isinstance(vectors, np.ndarray) and vectors.dtype == object)
    if len(as_given(rows).shape) == 2:
        validate_data(estimator, as_given(rows), reset=reset, skip_check_array=True)
    elif hasattr(estimator, "n_features_in_"):
        raise ValueError(
            f"Expected a 2D array, as in training; found shape {as_given(rows).shape}. "
            "For a single row, pass [row]."
        )
    return rows


def is_narrow_map(X: Any) -> bool:
    """Whether it is a file of small numbers, such as pixels, that would swell as float64."""
    mapped = isinstance(X, np.memmap) and X.ndim == 2
    return mapped and X.dtype.kind in "biuf" and X.dtype not in _FLOATS


def is_plain_table(estimator: BaseEstimator, X: Any, reset: bool) -> bool:
    """Whether it is valid if finite. scikit-learn's checks cost more than a small fit does."""
    return type(X) is np.ndarray and has_plain_columns(estimator, X, reset)


def has_plain_columns(estimator: BaseEstimator, X: Any, reset: bool) -> bool:
    return (
        X.ndim == 2
        and 0 not in X.shape
        and X.dtype in _FLOATS
        and not hasattr(estimator, "feature_names_in_")
        and (reset or X.shape[1] == getattr(estimator, "n_features_in_", None))
    )


def _is_finite(values: np.ndarray, n_jobs: int | None) -> bool:
    if values.size <= VALUES_A_TASK:
        return bool(np.isfinite(values).all())
    values = values.T if values.flags.f_contiguous else values
    pieces = tasks(len(values), values[0].size)
    workers = Workers(thread_count(n_jobs))
    return all(workers.map(lambda span: np.isfinite(values[span]).all(), pieces))
