"""Checks a user's X, and notes its columns on the estimator. X itself is never changed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from allsvm.kernels.given_rows import as_given, given_rows
from allsvm.kernels.named import kernel_class
from allsvm.training.user_arrays import in_one_order, is_lazy, is_on_cluster, is_tensor, on_host

_FLOATS = (np.float64, np.float32)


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
    if _is_plainly_valid(estimator, X, reset):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        return X
    if is_lazy(X):
        [X] = in_one_order(X, backend=estimator.backend if reset else "cpu")
    if is_on_cluster(X):
        checked_features(estimator, X.example, reset)
        return X
    kernel = kernel_class(estimator.kernel)
    if callable(estimator.kernel):
        return _rows_for_callable(estimator, X, reset)
    if is_tensor(X):
        if keep_tensor and X.ndim == 2 and len(X) and bool(X.isfinite().all()):
            checked_features(estimator, X[:1], reset)
            return X
        return checked_features(estimator, on_host(X), reset)
    is_formula = not (kernel.is_linear or kernel.is_given)
    if reset and is_narrow_map(X) and estimator.n_components and is_formula:
        return validate_data(estimator, X, dtype=None)
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS)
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


def _is_plainly_valid(estimator: BaseEstimator, X: Any, reset: bool) -> bool:
    """scikit-learn's checks cost more than a tiny fit or one row's prediction does."""
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and 0 < X.size <= 1_000_000
        and X.dtype in _FLOATS
        and not hasattr(estimator, "feature_names_in_")
        and (reset or X.shape[1] == getattr(estimator, "n_features_in_", None))
        and bool(np.isfinite(X).all())
    )
