"""Whether a fitted SVC holds together. Compiled loops trust its shapes and indices."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.estimators.input_checks import check_parameters
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import kernel_class
from allsvm.machines import MAX_CLASSES, Decoder, resolve
from allsvm.model.certificate import Certificate
from allsvm.model.model import Model
from allsvm.model.probabilities import Calibration
from allsvm.runtime.archive import require

_FLOATS, _INDICES = ("float64", "float32"), ("int64", "int32")


def check_svc(svc: Any) -> None:
    """Raises ValueError, naming the first part that is wrong."""
    check_parameters(svc)
    resolve(svc.machine)
    part = vars(svc).get
    width, classes, model = part("n_features_in_"), svc.classes_, svc.model_
    _check(type(width) is int and 0 < width < 2**31, "n_features_in_")
    _check(_is_array(classes, (None,)) and 2 <= len(classes) <= MAX_CLASSES, "classes_")
    _check(classes.dtype != object or all(np.isscalar(label) for label in classes), "classes_")
    _check(len(np.unique(classes)) == len(classes), "classes_")
    _check(isinstance(model, Model), "model_")
    K = len(classes)
    _check_model(model, width, K)
    _check(kernel_class(svc.kernel).is_precomputed == model.kernel.is_precomputed, "kernel")
    if (names := part("feature_names_in_")) is not None:
        are_text = _is_array(names, (width,)) and all(isinstance(name, str) for name in names)
        _check(are_text, "feature_names_in_")

    for name, shape, dtypes in (
        ("support_", (None,), _INDICES),
        ("n_support_", (K,), _INDICES),
        ("n_iter_", (None,), _INDICES),
        ("class_weight_", (K,), _FLOATS),
        ("intercept_", model.intercept.shape, _FLOATS),
        ("margin_widths_", (K, K), _FLOATS),
    ):
        _check(_is_array(part(name), shape, dtypes), name)
    if not model.kernel.is_linear or "support_vectors_" in vars(svc):
        _check(_is_matrix(part("support_vectors_"), (None, None)), "support_vectors_")
    _check(_is_matrix(part("dual_coef_"), (len(model.intercept), None)), "dual_coef_")
    proof, calibration = svc.certificate_, svc.calibration_
    _check(isinstance(proof, Certificate), "certificate_")
    _check(all(isinstance(value, float | bool) for value in vars(proof).values()), "certificate_")
    if calibration is not None:
        _check_calibration(calibration, model)


def _check_calibration(calibration: Any, model: Model) -> None:
    _check(isinstance(calibration, Calibration), "calibration_")
    for name in ("temperature", "offsets"):
        value = getattr(calibration, name)
        _check(_is_number(value) or _is_finite(value, (int(model.present.sum()),)), name)
    _check(np.all(calibration.temperature > 0), "temperature")
    sigmoids = calibration.sigmoids
    _check(sigmoids is None or _is_finite(sigmoids, (2, len(model.intercept))), "sigmoids")
    _check(isinstance(calibration.overrules, bool), "calibration_")


def _check_model(model: Model, width: int, n_classes: int) -> None:
    kernel, vectors, decoder = model.kernel, model.vectors, model.decoder
    _check(isinstance(kernel, Kernel) and 0 <= kernel.degree < 2**31, "kernel")
    _check(0 <= kernel.gamma < math.inf and math.isfinite(kernel.coef0), "kernel")
    _check(isinstance(model.precision, str) and model.precision in _FLOATS, "precision")
    _check(_is_finite(model.intercept, (None,)), "intercept")
    _check(model.centre is None or _is_finite(model.centre, (width,)), "centre")
    n_outputs = len(model.intercept)
    if kernel.is_precomputed:
        _check(_is_array(vectors, (None,), _INDICES), "vectors")
        _check(((vectors >= 0) & (vectors < width)).all(), "vectors")
    else:
        n_vectors = n_outputs if kernel.is_linear else None
        _check(_is_matrix(vectors, (n_vectors, width)), "vectors")
    _check(_is_matrix(model.coefficients, (n_outputs, vectors.shape[0])), "coefficients")
    _check(_is_array(model.present, (n_classes,), ("bool",)) and model.present.sum() > 1, "present")
    _check(isinstance(decoder, Decoder) and decoder.is_valid(), "decoder")
    _check(n_outputs and decoder.fits(n_outputs, int(model.present.sum())), "decoder")


def _check(holds: Any, part: str) -> None:
    require(holds, f"the model's {part} is invalid")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and math.isfinite(value)


def _is_array(value: Any, shape: tuple[int | None, ...], dtypes: tuple[str, ...] = ()) -> bool:
    return isinstance(value, np.ndarray) and _fits(value, shape, dtypes)


def _is_matrix(value: Any, shape: tuple[int | None, ...]) -> bool:
    if sparse.issparse(value):
        return _fits(value, shape, _FLOATS) and bool(np.isfinite(value.data).all())
    return _is_finite(value, shape)


def _is_finite(value: Any, shape: tuple[int | None, ...]) -> bool:
    return _is_array(value, shape, _FLOATS) and bool(np.isfinite(value).all())


def _fits(value: Any, shape: tuple[int | None, ...], dtypes: tuple[str, ...]) -> bool:
    """None in `shape` is any length, and no `dtypes` is any type."""
    return (
        value.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True))
        and (not dtypes or value.dtype.name in dtypes)
    )
