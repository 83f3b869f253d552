"""The `loader_module` by which MLflow serves a model file. It imports nothing of MLflow."""

from dataclasses import dataclass
from typing import Any

from allsvm.errors import InputError
from allsvm.modelfile.model_file import load
from allsvm.runtime.messages import listed, shown

_METHODS = ("predict", "predict_proba", "decision_function")


@dataclass(frozen=True)
class _Served:
    model: Any

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        method = (params or {}).get("method", "predict")
        if method not in (offered := [name for name in _METHODS if hasattr(self.model, name)]):
            raise InputError(f"This model's methods are {listed(offered)}, not {shown(method)}.")
        return getattr(self.model, method)(model_input)

    def get_raw_model(self) -> Any:
        return self.model


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(path))
