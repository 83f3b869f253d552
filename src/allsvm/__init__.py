"""Multi-class support vector machines, trained on all the data at once."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that `allsvm --help` does not wait for Numba and scikit-learn.
_HOMES = {
    "SVC": "allsvm.estimators.svc",
    "TunedSVC": "allsvm.estimators.tuned",
    "TunedSVR": "allsvm.svm.tuned",
    "export_onnx": "allsvm.modelfile.model_file",
    "load": "allsvm.modelfile.model_file",
    "register_skl2onnx": "allsvm.modelfile.model_file",
    "save": "allsvm.modelfile.model_file",
    "compare": "allsvm.analysis.comparison",
    "explain": "allsvm.analysis.explanation.result",
    "NotSeparableError": "allsvm.errors",
    "TableEncoder": "allsvm.data.table_encoder",
}
_SUBMODULES = ("accel", "machines", "plots", "svm", "theory")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _SUBMODULES:
        return import_module(f"allsvm.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("allsvm")
    raise AttributeError(f"module 'allsvm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
