"""Tests of the values that a file holds, which may be of any type."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.runtime.archive import require

FLOATS, INDICES = ("float64", "float32"), ("int64", "int32")


def check(holds: Any, part: str) -> None:
    require(holds, f"the model's {part} is invalid")


def check_columns(width: Any, names: Any) -> None:
    """An estimator's `n_features_in_`, and its `feature_names_in_` or None."""
    check(type(width) is int and 0 < width < 2**31, "n_features_in_")
    if names is not None:
        are_text = is_array(names, (width,)) and all(isinstance(name, str) for name in names)
        check(are_text, "feature_names_in_")


def is_real(value: Any) -> bool:
    return isinstance(value, Real) and not math.isnan(value)


def is_array(value: Any, shape: tuple[int | None, ...], dtypes: tuple[str, ...] = ()) -> bool:
    return isinstance(value, np.ndarray) and _fits(value, shape, dtypes)


def is_matrix(value: Any, shape: tuple[int | None, ...]) -> bool:
    if sparse.issparse(value):
        return _fits(value, shape, FLOATS) and bool(np.isfinite(value.data).all())
    return is_finite(value, shape)


def is_finite(value: Any, shape: tuple[int | None, ...]) -> bool:
    return is_array(value, shape, FLOATS) and bool(np.isfinite(value).all())


def _fits(value: Any, shape: tuple[int | None, ...], dtypes: tuple[str, ...]) -> bool:
    """None in `shape` is any length, and no `dtypes` is any type."""
    return (
        value.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True))
        and (not dtypes or value.dtype.name in dtypes)
    )
