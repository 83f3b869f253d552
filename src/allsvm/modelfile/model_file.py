"""Saving, loading and exporting a fitted model. Loading checks each part, and runs no code."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from allsvm import svm
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.modelfile.checks import check_fitted
from allsvm.modelfile.values import Packer, unpack, unpack_all
from allsvm.runtime.archive import read_archive, reporting_damage, require, write_archive
from allsvm.runtime.atomic import FilePath, atomic_write
from allsvm.runtime.messages import listed

# By the name that a file gives. One without a name holds an `allsvm.SVC`.
_FACES = {f"svm.{kind.__name__}": kind for kind in svm.ESTIMATORS}
_PRIVATE_PARTS = ("_support", "_sigmoids")


def save(model: Any, path: FilePath) -> None:
    """Write a fitted `SVC` or estimator of `allsvm.svm`, alone or after a `TableEncoder`.

    A search is saved as its `best_estimator_`. A linear model is saved without its
    `support_vectors_`, which are training rows. If writing fails, an earlier file stays intact.
    """
    encoder, svc = encoder_and_svc(model)
    if _has_callable_kernel(svc):
        raise InputError(
            "A callable kernel cannot be saved, as a model file holds no code. "
            'Fit with kernel="precomputed" instead.'
        )
    check_fitted(encoder, svc)
    name = next((name for name, kind in _FACES.items() if isinstance(svc, kind)), None)
    kind, packer = _FACES[name] if name else SVC, Packer()
    fitted = {part: value for part, value in vars(svc).items() if _is_fitted_name(part, kind)}
    if svc.model_.kernel.is_linear:
        fitted.pop("support_vectors_", None)
        if "_support" in fitted:
            fitted["_support"] = replace(fitted["_support"], vectors=None)
    parameters = {each: getattr(svc, each) for each in kind().get_params(deep=False)}
    content: dict[str, Any] = {
        "parameters": packer.pack_all(parameters, "parameters"),
        "fitted": packer.pack_all(dict(sorted(fitted.items())), "fitted"),
    }
    if name is not None:
        content["estimator"] = name
    if encoder is not None:
        meta, arrays = encoder.to_state()
        content["encoder"] = {
            "steps": [name for name, _ in model.steps],
            "state": packer.pack(meta, "encoder"),
            "arrays": packer.pack_all(arrays, "encoder"),
        }
    write_archive(path, content, packer.arrays)


def load(path: FilePath) -> Any:
    """The estimator or `Pipeline` that `save` wrote.

    Raises `InputError` for a file that is cut short, altered, foreign, too new or too large.
    """
    content, arrays = read_archive(path)
    with reporting_damage(path):
        kind = _FACES[content["estimator"]] if "estimator" in content else SVC
        svc = kind(**unpack_all(content["parameters"], arrays))
        fitted = unpack_all(content["fitted"], arrays)
        require(all(_is_fitted_name(name, kind) for name in fitted), "it has an unknown attribute")
        svc.__dict__.update(fitted)
        if "encoder" not in content:
            check_fitted(None, svc)
            return svc
        saved = content["encoder"]
        state, own_arrays = unpack(saved["state"], arrays), unpack_all(saved["arrays"], arrays)
        encoder = TableEncoder.from_state(state, own_arrays)
        check_fitted(encoder, svc)
        first, second = map(str, saved["steps"])
        return Pipeline([(first, encoder), (second, svc)])


def export_onnx(model: Any, path: FilePath | None = None, *, precision: str = "float64") -> Any:
    """The `onnx.ModelProto` of anything that `save` takes, also written to `path` if one is given.

    Its inputs are `X`, the raw numbers, and `categories`, strings, if the table had any. Its
    outputs are `label`, `scores`, and `probabilities` if the model has them, or for a regression
    `value`. `precision` is that of `X` and of all arithmetic: "float64" or "float32".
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
    if _has_callable_kernel(svc):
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


def encoder_and_svc(model: Any) -> tuple[TableEncoder | None, Any]:
    """The two fitted parts of anything that can be saved or exported."""
    *before, last = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    if hasattr(last, "fit"):
        check_is_fitted(last)
    svc = getattr(last, "best_estimator_", last)
    is_ours = isinstance(svc, (SVC, *svm.ESTIMATORS))
    if not is_ours or [type(step) for step in before] not in ([], [TableEncoder]):
        found = " and ".join(type(step).__name__ for step in [*before, svc])
        raise InputError(
            "The model must be allsvm's SVC or TunedSVC, TunedSVR or one of allsvm.svm, alone or "
            f"in a Pipeline after one allsvm.TableEncoder, which also scales; found {found}."
        )
    return next(iter(before), None), svc


def _has_callable_kernel(svc: Any) -> bool:
    was_callable = svc.model_.kernel.function or getattr(svc, "_rows_of_fit", None) is not None
    return bool(was_callable) or callable(getattr(svc, "kernel", None))


def _is_fitted_name(name: str, kind: type) -> bool:
    is_public = name.endswith("_") and not name.startswith("_") and not hasattr(kind, name)
    return is_public or (name in _PRIVATE_PARTS and kind is not SVC)
