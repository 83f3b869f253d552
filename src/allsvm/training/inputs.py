"""Checks a user's arrays, and turns them into what the solvers read. They are never changed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from allsvm.kernels.given_rows import as_given, given_rows
from allsvm.machines import MAX_CLASSES, Classes
from allsvm.runtime.threads import spans
from allsvm.training.dispatch import optional_backend

_FLOATS = (np.float64, np.float32)


@contextmanager
def unchanged_on_error(estimator: Any) -> Iterator[None]:
    """A fit that fails must not leave its columns noted beside the last fit's model."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def in_one_order(X: Any, *columns: Any, backend: str = "cpu") -> tuple[Any, ...]:
    """X and its `columns`, such as labels, weights and groups, with nothing left to compute.

    Computed apart, selections of a shuffled Dask table would come in different orders. For the
    Dask backend a lazy X stays on the cluster. Tensors among the columns come to the host.
    """
    values = [X, *columns]
    if any(map(is_lazy, values)):
        stays = backend == "dask" and is_lazy(X)
        values = optional_backend("dask.rows").computed_together(values, leave_first=stays)
    return values[0], *map(on_host, values[1:])


def checked_features(estimator: Any, X: Any, reset: bool, keep_tensor: bool = False) -> Any:
    """A finite float array or a canonical CSR matrix. With `reset`, notes its columns.

    A callable kernel's rows are left as they are: see `given_rows`.

    Rows that need not be in memory stay where they are: a Dask collection, as `DaskRows`, for a fit
    on Dask, and a memory-mapped array of any real type for a fit with `n_components`.
    """
    if _needs_no_work(estimator, X, reset):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        return X
    if is_lazy(X):
        [X] = in_one_order(X, backend=estimator.backend if reset else "cpu")
    if hasattr(type(X), "per_row"):
        checked_features(estimator, X.example, reset)
        return X
    if callable(estimator.kernel):
        return _rows_for_callable(estimator, X, reset)
    if _is_tensor(X):
        if keep_tensor and X.ndim == 2 and len(X) and bool(X.isfinite().all()):
            checked_features(estimator, X[:1], reset)
            return X
        return checked_features(estimator, on_host(X), reset)
    mapped = estimator.n_components and estimator.kernel in ("rbf", "laplacian", "poly")
    if reset and mapped and is_narrow_map(X):
        return validate_data(estimator, X, dtype=None)
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS)
    if not sparse.issparse(X):
        return X
    if estimator.kernel == "precomputed":
        raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _rows_for_callable(estimator: Any, X: Any, reset: bool) -> Any:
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


def is_lazy(X: Any) -> bool:
    return type(X).__module__.startswith("dask.")


def is_narrow_map(X: Any) -> bool:
    """Whether it is a file of small numbers, such as pixels, that would swell as float64."""
    mapped = isinstance(X, np.memmap) and X.ndim == 2
    return mapped and X.dtype.kind in "biuf" and X.dtype not in _FLOATS


def _is_tensor(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("torch"), "Tensor", ()))


def on_host(values: Any) -> Any:
    """A tensor's or a Dask collection's values in this process's memory; anything else as it is."""
    if _is_tensor(values):
        values = values.detach().cpu()
        narrow = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16.
        return (values.float() if narrow else values).numpy()
    return values.compute() if is_lazy(values) else values


def per_row(X: Any, function: Callable[[Any], np.ndarray]) -> np.ndarray:
    """One value for each row, from `function` of a chunk of rows at a time, wherever they live."""
    if hasattr(X, "per_row"):
        return X.per_row(function)
    width = X.nnz // X.shape[0] if sparse.issparse(X) else X.size // X.shape[0]
    chunks = spans(X.shape[0], max(1, 2**18 // (width + 1)))
    return function(X) if len(chunks) == 1 else np.concatenate([function(X[at]) for at in chunks])


def _needs_no_work(estimator: Any, X: Any, reset: bool) -> bool:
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


@dataclass(frozen=True, eq=False)
class Targets:
    """The labels and weights of a fit.

    classes : every label in y, sorted; `present` marks those with any weight
    codes : (rows,), each row's place in `classes`
    rows : the rows with any weight, grouped by class; `labels` numbers their classes among those
        present, and `weights` is their sample weight × class weight
    """

    classes: np.ndarray
    present: np.ndarray
    codes: np.ndarray
    sample_weight: np.ndarray
    class_weight: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def for_machine(self) -> Classes:
        totals = np.bincount(self.labels, self.sample_weight[self.rows])
        return Classes(self.classes[self.present], totals)


def checked_targets(y: Any, sample_weight: Any, class_weight: Any, n_rows: int) -> Targets:
    classes, codes = _classes_of(y, n_rows)
    weights = _checked_weights(sample_weight, n_rows)
    totals = np.bincount(codes, weights)
    factors = _class_factors(class_weight, classes, totals)
    present = totals * factors > 0
    if np.count_nonzero(present) < 2:
        raise ValueError(
            "Training needs two classes or more, and y has only one class."
            if len(classes) == 1
            else "Training needs two classes or more with a weight above zero; "
            f"{np.count_nonzero(present)} class has one."
        )
    combined = weights * factors[codes]
    rows = np.argsort(codes.astype(np.int16), kind="stable")
    rows = rows[combined[rows] > 0]
    labels = (np.cumsum(present) - 1)[codes[rows]]
    return Targets(classes, present, codes, weights, factors, rows, labels, combined[rows])


def _classes_of(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    if y is None:
        raise ValueError("SVC requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1):
        # scikit-learn would turn pandas' categorical and nullable labels into floats.
        y = on_host(y)
        y = column_or_1d(y.to_numpy() if hasattr(y, "to_numpy") else y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} and y {len(y)}.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity. Drop the rows that have no label.")
    try:
        classes, codes = np.unique(y, return_inverse=True)
    except TypeError:
        raise ValueError(
            "Input y mixes types, or has missing labels. Give every row a label of one type."
        ) from None
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} different labels in {n_rows:,} rows, and the limit is "
            f"{MAX_CLASSES:,} classes. Is it an id or a continuous measurement, and not a class?"
        )
    if y.dtype.kind not in "biuU":
        check_classification_targets(y)
    return classes, codes


def _checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None or np.isscalar(sample_weight):
        weights = np.full(n_rows, 1.0 if sample_weight is None else sample_weight, np.float64)
    else:
        weights = check_array(
            on_host(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({n_rows},).")
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def _class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        share = totals.sum() / max(1, np.count_nonzero(totals))
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so extra keys are a mistake only while some class has none.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, which y does not have.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not 0 <= factors.min() <= factors.max() < np.inf:
        raise ValueError("class_weight must be finite and not negative.")
    return factors


def scale_gamma(X: Any, targets: Targets) -> float:
    """1 / (features × the variance of all entries), as if each row stood weight times."""
    shares = np.zeros(X.shape[0])
    shares[targets.rows] = targets.sample_weight[targets.rows]
    shares /= shares.sum() * X.shape[1]
    mean = float(shares @ per_row(X, lambda rows: rows.sum(axis=1, dtype=np.float64)))

    def squares(rows: Any) -> np.ndarray:
        if sparse.issparse(rows):
            rows = rows.astype(np.float64)
            rows.data = (rows.data - mean) ** 2
            return rows.sum(axis=1) + (rows.shape[1] - np.diff(rows.indptr)) * mean * mean
        centred = np.subtract(rows, mean, dtype=np.float64)
        return np.einsum("ij,ij->i", centred, centred)

    with np.errstate(over="ignore", invalid="ignore"):
        variance = float(shares @ per_row(X, squares))
    if not variance < np.inf:
        raise ValueError("The features are too large to square. Scale them first.")
    return 1 / (X.shape[1] * variance) if variance > (1e-14 * mean) ** 2 else 1.0
