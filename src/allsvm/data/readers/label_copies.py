"""Columns that are the label under another name, and so make any model look perfect."""

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

from allsvm.data.kinds import as_numbers
from allsvm.runtime.messages import note, shown

# A copy may have a few blank or mistyped cells.
_LEAST_SHARE = 0.95
# Or a little noise, as a share of the least step between two classes.
_MOST_BLUR = 0.02
_ROWS_A_CLASS, _LEAST_ROWS_A_CLASS = 100, 3
# A copy of a regression's target ranks the rows as it does, to within this share of them.
_MOST_RANKS_APART = 0.02
_ROWS_TO_RANK, _LEAST_ROWS_TO_RANK = 1000, 20
# A column of fewer values that ranks the rows alike may well be a strong cause, such as a dose.
_LEAST_VALUES_TO_RANK = 10


def note_label_copies(X: Any, y: np.ndarray, first_feature: int = 0) -> None:
    """Name each column that copies the classes. Unnamed ones count from `first_feature`."""
    labels, classes = pd.factorize(y)
    # Shuffled, as a column may be constant along a stretch of the file.
    rows = np.random.default_rng(0).permutation(len(y))
    rows = rows[pd.Series(rows).groupby(labels[rows]).cumcount() < _ROWS_A_CLASS]
    if len(rows) < _LEAST_ROWS_A_CLASS * len(classes):
        return
    labels = labels[rows]
    for name, column in _sampled_columns(X, rows, labels):
        if _is_copy(column, labels) or _is_blurred_copy(column, labels):
            _note_copy(name, first_feature, "the label")


def note_target_copies(X: Any, y: np.ndarray, first_feature: int = 0) -> None:
    """The same for a regression, whose copy may be in other units or on another scale."""
    if X.shape[1] == 1:  # A curve through one feature may well rise all the way.
        return
    rows = np.random.default_rng(0).permutation(len(y))[:_ROWS_TO_RANK]
    for name, column in _sampled_columns(X, rows, pd.factorize(y[rows])[0]):
        if column.dtype.kind in "fm" and _ranks_alike(as_numbers(column), y[rows]):
            _note_copy(name, first_feature, "the target, or follows it as closely as one")


def _note_copy(name: str | int, first_feature: int, original: str) -> None:
    if isinstance(name, int):
        note(f"Feature {name + first_feature} is a copy of {original}. Remove it.")
    else:
        flag = f"--ignore {shlex.quote(str(name))}"
        note(f"Column {shown(name)} is a copy of {original}. Pass {flag}.")


def _ranks_alike(column: np.ndarray, y: np.ndarray) -> bool:
    known = ~np.isnan(column)
    if known.sum() < max(_LEAST_ROWS_TO_RANK, len(y) / 2):
        return False
    column, y = column[known], y[known]
    if len(np.unique(column)) < min(_LEAST_VALUES_TO_RANK, len(np.unique(y))):
        return False
    if (rankdata(column) - (len(y) + 1) / 2) @ rankdata(y) < 0:
        column = -column
    # Either may be rounded, so a value stands for all the ranks of its equals.
    first, last = (rankdata([column, y], method, axis=1) for method in ("min", "max"))
    apart = first.max(axis=0) - last.min(axis=0)
    # Two columns that are nearly all zeros agree on those, so the commonest values are left out.
    spans = last - first
    is_telling = (first != first[[0, 1], spans.argmax(axis=1)][:, None]).all(axis=0)
    is_close = apart[is_telling] <= max(1, _MOST_RANKS_APART * is_telling.sum())
    return len(is_close) >= _LEAST_VALUES_TO_RANK and bool(is_close.mean() >= _LEAST_SHARE)


def _sampled_columns(
    X: Any, rows: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[str | int, Any]]:
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        yield from ((name, column.to_numpy()) for name, column in X.iloc[rows].items())
    elif sparse.issparse(X):
        sample = sparse.csr_array(X)[rows].tocsc()
        # Only one class can be the zeros.
        least = _LEAST_SHARE * (len(rows) - np.bincount(labels).max())
        for at in np.flatnonzero(np.diff(sample.indptr) >= least).tolist():
            yield at, sample[:, [at]].toarray().ravel()
    elif isinstance(X, np.ndarray) and X.ndim == 2:
        yield from enumerate(X[rows].T)


def _is_blurred_copy(column: np.ndarray, labels: np.ndarray) -> bool:
    if column.dtype.kind != "f":
        return False
    means = np.bincount(labels, column) / np.bincount(labels)
    blur = np.abs(column - means[labels]).mean()
    return bool(blur < _MOST_BLUR * np.diff(np.sort(means)).min())


def _is_copy(column: np.ndarray, labels: np.ndarray) -> bool:
    try:
        values = pd.factorize(column)[0]
    except TypeError:  # Objects that only a user's own kernel can compare.
        return False
    n_classes, known = labels.max() + 1, values >= 0
    if known.mean() < 0.5 or values.max() >= n_classes + (1 - _LEAST_SHARE) * len(values):
        return False
    pairs, counts = np.unique(values[known] * n_classes + labels[known], return_counts=True)
    sizes = np.bincount(labels[known], minlength=n_classes)
    usual = pairs[counts >= _LEAST_SHARE * sizes[pairs % n_classes]] // n_classes
    return len(np.unique(usual)) == n_classes
