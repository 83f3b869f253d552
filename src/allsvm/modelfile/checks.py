"""Whether a model's parts hold together. Compiled loops trust their shapes and indices."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from allsvm.data.table_encoder import TableEncoder
from allsvm.estimators.input_checks import check_parameters
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import kernel_class
from allsvm.machines import MAX_CLASSES, Decoder
from allsvm.machines.base import pairs_of
from allsvm.model.model import Certificate, Model
from allsvm.model.probabilities import Calibration
from allsvm.runtime.archive import require
from allsvm.svm import OneClassSVM
from allsvm.svm.kernel_face import KernelFace, Support
from allsvm.svm.linear import LinearFace

_REQUIRED = {"model_", "certificate_", "calibration_"}
_FLOATS, _INDICES = ("float64", "float32"), ("int64", "int32")


def check_fitted(encoder: TableEncoder | None, estimator: Any) -> None:
    """Raises ValueError, naming the first wrong part."""
    part = vars(estimator).get
    width: Any = part("n_features_in_")
    _check(type(width) is int and 0 < width < 2**31, "n_features_in_")
    if (names := part("feature_names_in_")) is not None:
        are_text = _is_array(names, (width,)) and all(isinstance(name, str) for name in names)
        _check(are_text, "feature_names_in_")
    n_classes = _check_classes(part("classes_")) if is_classifier(estimator) else 1
    if isinstance(estimator, LinearFace):
        _check_linear_face(estimator, width, n_classes)
    elif isinstance(estimator, KernelFace):
        _check_kernel_face(estimator, width, n_classes)
    else:
        _check_svc(estimator, width, n_classes)
    agree = encoder is None or encoder.n_features_out_ == width
    require(agree, "the encoder and the SVC differ in their number of features")


def _check_classes(classes: Any) -> int:
    _check(_is_array(classes, (None,)) and 2 <= len(classes) <= MAX_CLASSES, "classes_")
    _check(classes.dtype != object or all(np.isscalar(label) for label in classes), "classes_")
    _check(len(np.unique(classes)) == len(classes), "classes_")
    return len(classes)


def _check_linear_face(face: Any, width: int, n_classes: int) -> None:
    face._check_parameters()
    part, n_outputs = vars(face).get, n_classes if n_classes > 2 else 1
    _check(_is_matrix(part("coef_"), (n_outputs, width) if n_classes > 1 else (width,)), "coef_")
    intercept = part("intercept_")
    is_number = isinstance(intercept, float) and math.isfinite(intercept)
    _check(is_number or _is_finite(intercept, (n_outputs,)), "intercept_")
    _check(type(part("n_iter_")) is int, "n_iter_")
    if part("certificate_", False) is not None:
        _check_certificate(part("certificate_"))


def _check_kernel_face(face: Any, width: int, n_classes: int) -> None:
    face._check_parameters()
    part: Any = vars(face).get
    model, support = part("model_"), part("_support")
    _check_model(model, face.kernel, width, n_classes)
    _check_certificate(part("certificate_"))
    n_outputs, n_present = len(model.intercept), int(model.present.sum())
    _check(_is_finite(part("intercept_"), (n_outputs,)), "intercept_")
    _check(_is_array(part("support_"), (None,), _INDICES), "support_")
    _check(isinstance(support, Support) and isinstance(support.is_sparse, bool), "support")
    counts, n_vectors = support.counts, len(face.support_)
    _check(_is_array(counts, (n_present,), _INDICES), "n_support_")
    _check(counts.min() >= 0 and sum(counts.tolist()) == n_vectors, "n_support_")
    _check(support.vectors is None or _is_matrix(support.vectors, (None, None)), "support_vectors_")
    _check(_is_matrix(support.coefficients, (n_outputs, n_vectors)), "dual_coef_")
    if n_classes == 1:
        has_offset = not isinstance(face, OneClassSVM) or _is_finite(part("offset_"), (1,))
        _check(has_offset, "offset_")
        return
    pairs = model.decoder.pairs
    is_sound = n_outputs == 1 if pairs is None else np.array_equal(pairs, pairs_of(n_present))
    _check(is_sound and getattr(model.decoder, "delta", None) is None, "decoder")
    sigmoids = part("_sigmoids")
    _check(_is_finite(sigmoids, (2, None)) and sigmoids.shape[1] in (0, n_outputs), "sigmoids")


def _check_svc(svc: Any, width: int, K: int) -> None:
    check_parameters(svc)
    require(vars(svc).keys() >= _REQUIRED, "a part of the model is missing")
    part, model = vars(svc).get, svc.model_
    _check_model(model, svc.kernel, width, K)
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
    _check_certificate(svc.certificate_)
    if svc.calibration_ is not None:
        _check_calibration(svc.calibration_, model)


def _check_certificate(proof: Any) -> None:
    _check(isinstance(proof, Certificate), "certificate_")
    _check(all(isinstance(value, float | bool) for value in vars(proof).values()), "certificate_")


def _check_calibration(calibration: Any, model: Model) -> None:
    _check(isinstance(calibration, Calibration), "calibration_")
    for name in ("temperature", "offsets"):
        value = getattr(calibration, name)
        is_number = isinstance(value, int | float | np.number) and math.isfinite(value)
        _check(is_number or _is_finite(value, (int(model.present.sum()),)), name)
    _check(np.all(calibration.temperature > 0), "temperature")
    sigmoids = calibration.sigmoids
    _check(sigmoids is None or _is_finite(sigmoids, (2, len(model.intercept))), "sigmoids")
    _check(isinstance(calibration.overrules, bool), "calibration_")


def _check_model(model: Any, kernel_name: Any, width: int, n_classes: int) -> None:
    _check(isinstance(model, Model), "model_")
    kernel, vectors, decoder = model.kernel, model.vectors, model.decoder
    _check(isinstance(kernel, Kernel) and 0 <= kernel.degree < 2**31, "kernel")
    _check(kernel_class(kernel_name).is_precomputed == kernel.is_precomputed, "kernel")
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
    _check(_is_array(model.present, (n_classes,), ("bool",)), "present")
    _check(model.present.sum() >= min(2, n_classes), "present")
    _check(isinstance(decoder, Decoder) and n_outputs, "decoder")
    _check(decoder.fits(n_outputs, int(model.present.sum())), "decoder")


def _check(holds: Any, part: str) -> None:
    require(holds, f"the model's {part} is invalid")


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
