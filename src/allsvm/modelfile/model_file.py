"""Saving, loading and exporting a fitted model. Loading checks each part, and runs no code."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.input_checks import check_parameters
from allsvm.estimators.svc import SVC
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import kernel_class
from allsvm.machines import MAX_CLASSES, Decoder
from allsvm.model.model import Certificate, Model
from allsvm.model.probabilities import Calibration
from allsvm.modelfile.values import Packer, unpack, unpack_all
from allsvm.runtime.archive import read_archive, reporting_damage, require, write_archive
from allsvm.runtime.atomic import FilePath, atomic_write
from allsvm.runtime.messages import listed

_REQUIRED = {"model_", "classes_", "certificate_", "calibration_"}
_FLOATS, _INDICES = ("float64", "float32"), ("int64", "int32")


def save(model: Any, path: FilePath) -> None:
    """Write a fitted `SVC`, or a `Pipeline` of a `TableEncoder` and one, to a file.

    A `TunedSVC` is saved as its `best_estimator_`. A linear model is saved without its
    `support_vectors_`, which are training rows. If writing fails, an earlier file stays intact.
    """
    encoder, svc = encoder_and_svc(model)
    if callable(svc.kernel) or svc.model_.kernel.function is not None:
        raise InputError(
            "A callable kernel cannot be saved, as a model file holds no code. "
            'Fit with kernel="precomputed" instead.'
        )
    _check_svc(encoder, svc)
    packer = Packer()
    fitted = {name: value for name, value in vars(svc).items() if _is_fitted_name(name)}
    if svc.model_.kernel.is_linear:
        fitted.pop("support_vectors_", None)
    content = {
        "parameters": packer.pack_all(svc.get_params(deep=False), "parameters"),
        "fitted": packer.pack_all(dict(sorted(fitted.items())), "fitted"),
    }
    if encoder is not None:
        meta, arrays = encoder.to_state()
        content["encoder"] = {
            "steps": [name for name, _ in model.steps],
            "state": packer.pack(meta, "encoder"),
            "arrays": packer.pack_all(arrays, "encoder"),
        }
    write_archive(path, content, packer.arrays)


def load(path: FilePath) -> Any:
    """The `SVC` or `Pipeline` that `save` wrote.

    Raises `InputError` for a file that is cut short, altered, foreign, too new or too large.
    """
    content, arrays = read_archive(path)
    with reporting_damage(path):
        svc = SVC(**unpack_all(content["parameters"], arrays))
        fitted = unpack_all(content["fitted"], arrays)
        require(all(map(_is_fitted_name, fitted)), "it has an unknown attribute")
        require(fitted.keys() >= _REQUIRED, "a part of the model is missing")
        svc.__dict__.update(fitted)
        if "encoder" not in content:
            _check_svc(None, svc)
            return svc
        saved = content["encoder"]
        state, own_arrays = unpack(saved["state"], arrays), unpack_all(saved["arrays"], arrays)
        encoder = TableEncoder.from_state(state, own_arrays)
        _check_svc(encoder, svc)
        first, second = map(str, saved["steps"])
        return Pipeline([(first, encoder), (second, svc)])


def export_onnx(model: Any, path: FilePath | None = None, *, precision: str = "float64") -> Any:
    """The `onnx.ModelProto` of anything that `save` takes, also written to `path` if one is given.

    Its inputs are `X`, the raw numbers, and `categories`, strings, if the table had any. Its
    outputs are `label`, `scores`, and `probabilities` if the model has them. `precision` is that of
    `X` and of all arithmetic: "float64" or "float32".
    """
    try:
        from allsvm.modelfile.onnx_export import onnx_model_of
    except ModuleNotFoundError:
        raise InputError(
            'Export needs the package "onnx". In a clone of allsvm, run: pip install ".[onnx]"'
        ) from None
    if precision not in ("float64", "float32"):
        raise InputError(f'precision must be "float64" or "float32"; found {precision!r}.')
    encoder, svc = encoder_and_svc(model)
    if svc.model_.kernel.function is not None:
        raise InputError("A callable kernel cannot be exported to ONNX. Use a built-in kernel.")
    if encoder is not None and encoder.vocabularies_:
        raise InputError(
            f"A text column cannot be exported to ONNX: {listed(encoder.vocabularies_)}. "
            "Serve this model with allsvm.load."
        )
    exported = onnx_model_of(encoder, svc, np.dtype(precision))
    if path is not None:
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def encoder_and_svc(model: Any) -> tuple[TableEncoder | None, SVC]:
    """The two fitted parts of anything that can be saved or exported."""
    *before, last = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    if hasattr(last, "fit"):
        check_is_fitted(last)
    svc = getattr(last, "best_estimator_", last)
    if not isinstance(svc, SVC) or [type(step) for step in before] not in ([], [TableEncoder]):
        found = " and ".join(type(step).__name__ for step in [*before, svc])
        raise InputError(
            "The model must be allsvm's SVC or TunedSVC, alone or in a Pipeline after one "
            f"allsvm.TableEncoder, which also scales; found {found}."
        )
    return next(iter(before), None), svc


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and not hasattr(SVC, name)


def _check_svc(encoder: TableEncoder | None, svc: Any) -> None:
    """Raises ValueError, naming the first wrong part. Compiled loops trust shapes and indices."""
    check_parameters(svc)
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
    agree = encoder is None or encoder.n_features_out_ == width
    require(agree, "the encoder and the SVC differ in their number of features")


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
