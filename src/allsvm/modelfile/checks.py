"""Whether a model's parts hold together. Compiled loops trust their shapes and indices."""

import math
from typing import Any

import numpy as np

from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import kernel_class
from allsvm.machines import MAX_CLASSES, Decoder
from allsvm.machines.base import pairs_of
from allsvm.model.familiar_region import FamiliarRegion
from allsvm.model.model import Certificate, Model
from allsvm.model.probabilities import Calibration
from allsvm.model.support import Support
from allsvm.modelfile.parts import Parts, PlainEstimator
from allsvm.modelfile.shapes import (
    FLOATS,
    INDICES,
    check,
    check_columns,
    is_array,
    is_finite,
    is_matrix,
    is_real,
)
from allsvm.runtime.archive import require

_REQUIRED = {"model_", "certificate_", "calibration_"}
_FLAGS = bool | np.bool_


def check_fitted(parts: Parts) -> None:
    """Raises ValueError, naming the first wrong part."""
    estimator = parts.estimator
    part = estimator.fitted.get
    width: Any = part("n_features_in_")
    check_columns(width, part("feature_names_in_"))
    _check_parameters(estimator)
    n_classes = _check_classes(part("classes_")) if estimator.task == "classes" else 1
    if estimator.keeps_only_weights:
        _check_linear_face(estimator, width, n_classes)
    elif estimator.is_own:
        _check_svc(estimator, width, n_classes)
    else:
        _check_kernel_face(estimator, width, n_classes)
    region = part("familiar_region_")
    is_sound = region is None or (isinstance(region, FamiliarRegion) and region.is_sound(width))
    check(is_sound, "familiar_region_")
    _check_names(parts)
    if parts.steps:
        from allsvm.modelfile.steps import check_chain

        check_chain(parts.steps, width)
    agree = parts.encoding is None or parts.encoding.n_features_out == parts.n_numbers
    require(agree, "the encoder and the next part differ in their number of features")


def _check_parameters(estimator: PlainEstimator) -> None:
    """Those that are read without the estimator, which checks them all when it is made."""
    given = estimator.parameters.get
    for name in ("C", "epsilon", "nu", "n_components"):
        check(given(name) is None or is_real(given(name)), name)
    check(estimator.task != "values" or is_real(given("C")), "C")
    check(is_real(given("tol")), "tol")
    check(not estimator.counts_votes or isinstance(given("break_ties"), _FLAGS), "break_ties")


def _check_names(parts: Parts) -> None:
    names, skipped = parts.names, parts.skipped
    check(isinstance(names, list) and isinstance(skipped, dict), "pipeline")
    n_parts, every = (
        (parts.encoding is not None) + len(parts.steps) + 1,
        [*names, *skipped.values()],
    )
    check(len(names) == n_parts or (n_parts == 1 and not every), "pipeline")
    check(all(isinstance(name, str) for name in every), "pipeline")
    check(all(type(at) is int and 0 <= at < len(every) - 1 for at in skipped), "pipeline")


def _check_classes(classes: Any) -> int:
    check(is_array(classes, (None,)) and 2 <= len(classes) <= MAX_CLASSES, "classes_")
    check(classes.dtype != object or all(np.isscalar(label) for label in classes), "classes_")
    check(len(np.unique(classes)) == len(classes), "classes_")
    return len(classes)


def _check_linear_face(face: PlainEstimator, width: int, n_classes: int) -> None:
    part, n_outputs = face.fitted.get, n_classes if n_classes > 2 else 1
    check(is_matrix(part("coef_"), (n_outputs, width) if n_classes > 1 else (width,)), "coef_")
    intercept = part("intercept_")
    is_number = isinstance(intercept, float) and math.isfinite(intercept)
    check(is_number or is_finite(intercept, (n_outputs,)), "intercept_")
    check(type(part("n_iter_")) is int, "n_iter_")
    if part("certificate_", False) is not None:
        _check_certificate(part("certificate_"))


def _check_kernel_face(face: PlainEstimator, width: int, n_classes: int) -> None:
    part: Any = face.fitted.get
    model, support = part("model_"), part("_support")
    _check_model(model, face.parameters.get("kernel"), width, n_classes)
    _check_certificate(part("certificate_"))
    n_outputs, n_present = len(model.intercept), int(model.present.sum())
    check(is_finite(part("intercept_"), (n_outputs,)), "intercept_")
    check(is_array(part("support_"), (None,), INDICES), "support_")
    check(isinstance(support, Support) and isinstance(support.is_sparse, bool), "support")
    counts, n_vectors = support.counts, len(part("support_"))
    check(is_array(counts, (n_present,), INDICES), "n_support_")
    check(counts.min() >= 0 and sum(counts.tolist()) == n_vectors, "n_support_")
    check(support.vectors is None or is_matrix(support.vectors, (None, None)), "support_vectors_")
    check(is_matrix(support.coefficients, (n_outputs, n_vectors)), "dual_coef_")
    if n_classes == 1:
        has_offset = face.task != "outliers" or is_finite(part("offset_"), (1,))
        check(has_offset, "offset_")
        return
    pairs = model.decoder.pairs
    is_sound = n_outputs == 1 if pairs is None else np.array_equal(pairs, pairs_of(n_present))
    check(is_sound and getattr(model.decoder, "delta", None) is None, "decoder")
    sigmoids = part("_sigmoids")
    check(is_finite(sigmoids, (2, None)) and sigmoids.shape[1] in (0, n_outputs), "sigmoids")


def _check_svc(svc: PlainEstimator, width: int, K: int) -> None:
    require(svc.fitted.keys() >= _REQUIRED, "a part of the model is missing")
    part: Any = svc.fitted.get
    model = svc.model
    _check_model(model, svc.parameters.get("kernel"), width, K)
    for name, shape, dtypes in (
        ("support_", (None,), INDICES),
        ("n_support_", (K,), INDICES),
        ("n_iter_", (None,), INDICES),
        ("class_weight_", (K,), FLOATS),
        ("intercept_", model.intercept.shape, FLOATS),
        ("margin_widths_", (K, K), FLOATS),
    ):
        check(is_array(part(name), shape, dtypes), name)
    if not model.kernel.is_linear or "support_vectors_" in svc.fitted:
        check(is_matrix(part("support_vectors_"), (None, None)), "support_vectors_")
    check(is_matrix(part("dual_coef_"), (len(model.intercept), None)), "dual_coef_")
    if (costs := part("costs_")) is not None:
        check(is_finite(costs, (K, K)) and (costs >= 0).all(), "costs_")
    if (grades := part("grades_")) is not None:
        check(is_array(grades, (None,)), "grades_")
        distinct = set(grades.tolist())
        check(len(distinct) == len(grades) and distinct >= set(svc.labels.tolist()), "grades_")
    _check_certificate(part("certificate_"))
    if part("calibration_") is not None:
        _check_calibration(part("calibration_"), model)


def _check_certificate(proof: Any) -> None:
    check(isinstance(proof, Certificate), "certificate_")
    check(all(isinstance(value, float | bool) for value in vars(proof).values()), "certificate_")


def _check_calibration(calibration: Any, model: Model) -> None:
    check(isinstance(calibration, Calibration), "calibration_")
    for name in ("temperature", "offsets"):
        value = getattr(calibration, name)
        is_number = isinstance(value, int | float | np.number) and math.isfinite(value)
        check(is_number or is_finite(value, (int(model.present.sum()),)), name)
    check(np.all(calibration.temperature > 0), "temperature")
    sigmoids = calibration.sigmoids
    check(sigmoids is None or is_finite(sigmoids, (2, len(model.intercept))), "sigmoids")
    flags = calibration.overrules, calibration.lifts
    check(all(isinstance(flag, bool) for flag in flags), "calibration_")


def _check_model(model: Any, kernel_name: Any, width: int, n_classes: int) -> None:
    check(isinstance(model, Model), "model_")
    kernel, vectors, decoder = model.kernel, model.vectors, model.decoder
    check(isinstance(kernel, Kernel) and 0 <= kernel.degree < 2**31, "kernel")
    check(kernel_class(kernel_name).is_precomputed == kernel.is_precomputed, "kernel")
    check(0 <= kernel.gamma < math.inf and math.isfinite(kernel.coef0), "kernel")
    check(isinstance(model.precision, str) and model.precision in FLOATS, "precision")
    check(is_finite(model.intercept, (None,)), "intercept")
    check(model.centre is None or is_finite(model.centre, (width,)), "centre")
    n_outputs = len(model.intercept)
    if kernel.is_precomputed:
        check(is_array(vectors, (None,), INDICES), "vectors")
        check(((vectors >= 0) & (vectors < width)).all(), "vectors")
    else:
        n_vectors = n_outputs if kernel.is_linear else None
        check(is_matrix(vectors, (n_vectors, width)), "vectors")
    check(is_matrix(model.coefficients, (n_outputs, vectors.shape[0])), "coefficients")
    check(is_array(model.present, (n_classes,), ("bool",)), "present")
    check(model.present.sum() >= min(2, n_classes), "present")
    check(isinstance(decoder, Decoder) and n_outputs, "decoder")
    check(decoder.fits(n_outputs, int(model.present.sum())), "decoder")
