"""The transformers of scikit-learn that a model may have before its estimator, as plain data.

A step is kept as its parameters and public attributes, so it opens in other versions of
scikit-learn too.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

from allsvm.errors import InputError
from allsvm.modelfile.shapes import INDICES, check, check_columns, is_array, is_finite

# Each scaler's arrays that `transform` reads, with the parameter that makes it read them.
_SCALERS: dict[Any, dict[str, str]] = {
    StandardScaler: {"mean_": "with_mean", "scale_": "with_std"},
    MinMaxScaler: {"min_": "", "scale_": ""},
    MaxAbsScaler: {"scale_": ""},
    RobustScaler: {"center_": "with_centering", "scale_": "with_scaling"},
}
STEPS = {kind.__name__: kind for kind in (*_SCALERS, Normalizer, SimpleImputer, PCA)}


def output_of(transformer: Any) -> str | None:
    """What `set_output` was given. scikit-learn has no public way to ask."""
    return vars(transformer).get("_sklearn_output_config", {}).get("transform")


def with_output(transformer: Any, output: Any) -> Any:
    check(output in (None, "default", "pandas", "polars"), "output")
    return transformer.set_output(transform=output)


def state_of_step(step: Any) -> dict[str, Any]:
    fitted = {name: value for name, value in vars(step).items() if _is_fitted_name(name, step)}
    state: dict[str, Any] = {
        "type": type(step).__name__,
        "output": output_of(step),
        "fitted": fitted,
    }
    if isinstance(step, SimpleImputer):
        if callable(step.strategy):
            raise InputError(
                "A SimpleImputer with a callable strategy cannot be saved, as a model file holds "
                'no code. Its fitted values stay if you set_params(strategy="mean") before saving.'
            )
        del fitted["indicator_"]
        fitted_on = np.dtype(vars(step).get("_fit_dtype", step.statistics_.dtype))
        state |= {"marked": imputed_columns(step)[1], "dtype": fitted_on.name}
    return state | {"parameters": step.get_params(deep=False)}


def step_of(state: Any) -> Any:
    """The inverse of `state_of_step`. `check_chain` checks its arrays."""
    step, fitted = STEPS[state["type"]](), dict(state["fitted"])
    for name, value in dict(state["parameters"]).items():
        if name in step.get_params():
            setattr(step, name, value)
        elif value is not False and value is not None:
            raise InputError(
                f"The model's {type(step).__name__} has the parameter {name!a}, which this "
                "version of scikit-learn lacks. Upgrade scikit-learn."
            )
    step._validate_params()
    check(all(_is_fitted_name(name, step) for name in fitted), "step")
    if isinstance(step, SimpleImputer):
        check(is_array(fitted["statistics_"], (None,)) and "indicator_" not in fitted, "imputer")
        _fit_to_stand_ins(step, len(fitted["statistics_"]), state["marked"], state["dtype"])
        check(fitted["n_features_in_"] == step.n_features_in_, "imputer")
    vars(step).update(fitted)
    return with_output(step, state["output"])


def _is_fitted_name(name: Any, step: Any) -> bool:
    is_public = isinstance(name, str) and name.endswith("_") and not name.startswith("_")
    return is_public and not hasattr(type(step), name)


def _fit_to_stand_ins(imputer: Any, width: int, marked: Any, dtype: Any) -> None:
    """Its private attributes differ between versions, so it sets them itself."""
    check(is_array(marked, (None,), INDICES) and (marked >= 0).all(), "imputer")
    check(isinstance(dtype, str) and np.dtype(dtype).kind in "iufO", "imputer")
    missing = imputer.missing_values
    rows = np.full((2, width), 1 if pd.isna(missing) or missing != 1 else 2, dtype)
    if len(marked):
        rows[0, marked] = np.nan if missing is pd.NA and rows.dtype != object else missing
    imputer.fit(rows)


def imputed_columns(imputer: Any) -> tuple[np.ndarray, np.ndarray]:
    """Its output has the first of these columns filled in, then a mark for each of the second."""
    is_kept = ~pd.isna(imputer.statistics_) | bool(imputer.keep_empty_features)
    marked = imputer.indicator_.features_ if imputer.add_indicator else []
    return np.flatnonzero(is_kept), np.array(marked, np.int64)


def width_after(step: Any) -> int:
    if isinstance(step, SimpleImputer):
        return sum(map(len, imputed_columns(step)))
    return len(step.components_) if isinstance(step, PCA) else step.n_features_in_


def check_chain(steps: Sequence[Any], n_features: int) -> None:
    """Raises ValueError unless each step is sound, and they lead to so many features."""
    imputes_later = False
    for step in reversed(steps):
        part, name = vars(step).get, type(step).__name__
        width: Any = part("n_features_in_")
        check_columns(width, part("feature_names_in_"))
        if isinstance(step, PCA):
            check(is_finite(part("components_"), (None, width)), name)
            check(is_finite(part("mean_"), (width,)), name)
            variances: Any = part("explained_variance_")
            check(is_finite(variances, (len(step.components_),)) and (variances >= 0).all(), name)
        elif isinstance(step, SimpleImputer):
            fill, imputes_later = step.statistics_, True
            check(fill.dtype.kind in "iufO" and not np.isinf(fill.astype(float)).any(), name)
        for attribute, switch in _SCALERS.get(type(step), {}).items():
            values: Any = part(attribute, ())
            if values is not None or getattr(step, switch, True):
                check(is_array(values, (width,)) and values.dtype.kind == "f", name)
                # A column with no value has NaN here, for an imputer to mend.
                known = values[~np.isnan(values)] if imputes_later else values
                check(np.isfinite(known).all() and (attribute != "scale_" or known.all()), name)
        check(width_after(step) == n_features, f"number of features after {name}")
        n_features = width


def sources_of(steps: Sequence[Any]) -> np.ndarray | None:
    """For each feature, the column of the steps' input behind it. None if a step mixes them."""
    sources = np.arange(steps[0].n_features_in_)
    for step in steps:
        if isinstance(step, SimpleImputer):
            sources = sources[np.concatenate(imputed_columns(step))]
        elif type(step) not in _SCALERS:
            return None
    return sources


class ArraySteps:
    """Copies of the steps that take a matrix without names, leave it unchanged, and give one."""

    def __init__(self, steps: Sequence[Any]) -> None:
        self.steps = [with_output(deepcopy(step), "default") for step in steps]
        for step in self.steps:
            vars(step.set_params(copy=True)).pop("feature_names_in_", None)
        imputers = (step for step in steps if isinstance(step, SimpleImputer))
        self.fill_nan = any(pd.isna(imputer.missing_values) for imputer in imputers)

    def __call__(self, X: Any) -> Any:
        for step in self.steps:
            X = step.transform(X.toarray() if sparse.issparse(X) and _fills_zeros(step) else X)
        return X


def _fills_zeros(step: Any) -> bool:
    """Then it takes no sparse matrix."""
    if isinstance(step, SimpleImputer):
        return not pd.isna(step.missing_values) and step.missing_values == 0
    is_shifted = getattr(step, "with_mean", False) or getattr(step, "with_centering", False)
    return is_shifted or isinstance(step, MinMaxScaler)
