"""Saving and loading a fitted model, as arrays and JSON. Loading never runs code."""

import os
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.modelfile.consistency import check_svc
from allsvm.modelfile.values import Packer, unpack, unpack_all
from allsvm.runtime.archive import read_archive, reporting_damage, require, write_archive

_REQUIRED = {"model_", "classes_", "certificate_", "calibration_"}


def save(model: Any, path: str | os.PathLike[str]) -> None:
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
    _check(encoder, svc)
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


def load(path: str | os.PathLike[str]) -> Any:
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
            _check(None, svc)
            return svc
        saved = content["encoder"]
        state, own_arrays = unpack(saved["state"], arrays), unpack_all(saved["arrays"], arrays)
        encoder = TableEncoder.from_state(state, own_arrays)
        _check(encoder, svc)
        first, second = map(str, saved["steps"])
        return Pipeline([(first, encoder), (second, svc)])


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


def _check(encoder: TableEncoder | None, svc: SVC) -> None:
    check_svc(svc)
    agree = encoder is None or encoder.n_features_out_ == svc.n_features_in_
    require(agree, "the encoder and the SVC differ in their number of features")


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and not hasattr(SVC, name)
