"""Saving, loading and exporting a fitted model. Loading checks each part, and runs no code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.errors import InputError
from allsvm.modelfile.checks import check_fitted
from allsvm.modelfile.contents import read_parts, write_parts
from allsvm.modelfile.pipelines import estimator_of, model_of, parts_of
from allsvm.runtime.archive import reporting_damage
from allsvm.runtime.atomic import FilePath, atomic_write


def save(model: Any, path: FilePath) -> None:
    """Write a fitted `SVC` or estimator of `allsvm.svm`, alone or at the end of a `Pipeline`.

    The pipeline may begin with a `TableEncoder`, and have scikit-learn's scalers, `Normalizer`,
    `SimpleImputer` and `PCA`. A search is saved as its `best_estimator_`. A linear model is saved
    without its `support_vectors_`, which are training rows. If writing fails, an earlier file
    stays intact.
    """
    parts = parts_of(model, with_region=True)
    estimator_of(parts.estimator)  # It checks the parameters, as it will on loading.
    check_fitted(parts)
    if parts.estimator.model.kernel.is_linear:
        fitted = parts.estimator.fitted
        fitted.pop("support_vectors_", None)
        if "_support" in fitted:
            fitted["_support"] = replace(fitted["_support"], vectors=None)
    write_parts(parts, path)


def load(path: FilePath) -> Any:
    """The estimator or `Pipeline` that `save` wrote.

    Raises `InputError` for a file that is cut short, altered, foreign, too new or too large.
    """
    parts = read_parts(path)
    with reporting_damage(path):
        return model_of(parts)


def export_onnx(model: Any, path: FilePath | None = None, *, precision: str = "float64") -> Any:
    """The `onnx.ModelProto` of anything that `save` takes, also written to `path` if one is given.

    Its inputs are `X`, the raw numbers, and `categories`, strings, if the table had any. Its
    outputs are `label`, `scores`, and `probabilities` if the model has them, or for a regression
    `value`. `precision` is that of `X` and of all arithmetic: "float64" or "float32".
    """
    if precision not in ("float64", "float32"):
        raise InputError(f'precision must be "float64" or "float32"; found {precision!r}.')
    with _onnx_extra():
        from allsvm.modelfile.onnx_export import onnx_model_of

        exported = onnx_model_of(parts_of(model), np.dtype(precision))
    if path is not None:
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def register_skl2onnx() -> None:
    """Let `skl2onnx.to_onnx` convert allsvm's estimators and `TableEncoder`, in any pipeline."""
    with _onnx_extra():
        from allsvm.modelfile.skl2onnx_converters import register

    register()


@contextmanager
def _onnx_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'Export needs the package "{error.name}". In a clone of allsvm, run: '
            'pip install ".[onnx]"'
        ) from None
