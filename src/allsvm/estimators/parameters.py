"""What each of an estimator's parameters may be, and the request that they make."""

import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from allsvm.kernels.named import KERNEL_NAMES, make_kernel
from allsvm.machines import resolve
from allsvm.training.placement import Placement
from allsvm.training.request import Limits, Request
from allsvm.training.targets import Targets


def _one_of(*names: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and value in names


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


_BACKENDS = re.compile("cpu|dask|torch(:cpu|:cuda(:(0|[1-9][0-9]?))?)?")
_FLAG = (lambda value: isinstance(value, bool | np.bool_), "True or False")

_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "C": (lambda value: isinstance(value, Real) and float(value) > 0, "above 0, or inf"),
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
    "cache_size": (
        lambda value: _one_of("auto")(value) or _positive(value),
        '"auto" or MB above 0',
    ),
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
    for name, (allowed, wanted) in _RULES.items():
        value = getattr(estimator, name)
        if not allowed(value):
            raise ValueError(f"The {name!r} parameter must be {wanted}; found {value!r}.")
    resolve(estimator.machine)


def request_of(estimator: BaseEstimator, X: Any, targets: Targets, began: float) -> Request:
    """For checked parameters and a checked X. `max_time` counts from `began`."""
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
        C=float(estimator.C),
        fit_intercept=estimator.fit_intercept,
        n_components=estimator.n_components,
        random_state=estimator.random_state,
        precision=estimator.precision,
        limits=Limits(float(estimator.tol), estimator.max_iter, seconds, deadline=began + seconds),
        placement=Placement(
            estimator.backend, estimator.n_jobs, estimator.cache_size, estimator.shrinking
        ),
    )
