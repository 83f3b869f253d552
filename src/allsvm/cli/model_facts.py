"""A fitted model's facts, under the names that --json gives them."""

import math
from dataclasses import asdict
from typing import Any

from sklearn.base import is_classifier, is_regressor

from allsvm.cli.stakes import Stakes
from allsvm.data.table_encoder import TableEncoder
from allsvm.estimators.svc import SVC


def summarise(estimator: Any, encoder: TableEncoder | None) -> dict[str, Any]:
    kernel, parameters = estimator.model_.kernel, estimator.get_params(deep=False)
    scale = "none" if encoder is None or not len(encoder.scale_) else encoder.scale
    n_support = len(estimator.support_) if hasattr(estimator, "support_") else None
    facts = {
        "machine": str(estimator.machine) if type(estimator) is SVC else type(estimator).__name__,
        "kernel": kernel.name,
        "C": parameters.get("C"),
        **{name: getattr(kernel, name) for name in kernel.parameters},
        **{name: parameters[name] for name in ("epsilon", "nu") if name in parameters},
        "n_components": parameters.get("n_components"),
    }
    if is_classifier(estimator):
        facts["class_weight"], facts["classes"] = estimator.class_weight, estimator.classes_
        facts["probability"] = hasattr(estimator, "predict_proba")
        facts |= {"loss": parameters.get("loss", "hinge"), **asdict(Stakes.of(estimator))}
    elif is_regressor(estimator):
        facts |= {name: target_fact(encoder, name) for name in ("target_mean", "target_scale")}
        facts["C"] = unscaled(facts["C"], facts["target_scale"] or 1.0)
    return facts | {
        "scale": "standard" if scale == "auto" else scale,
        "features": estimator.n_features_in_,
        "support_vectors": n_support,
        "training_rows": 0 if kernel.is_linear or kernel.is_precomputed else n_support,
        "certificate": asdict(estimator.certificate_),
    }


def target_fact(encoder: TableEncoder | None, name: str) -> float | None:
    """One that `train --regress` kept. A model that was saved from Python has none."""
    value = (getattr(encoder, "origin", None) or {}).get(name)
    return value if isinstance(value, float) and math.isfinite(value) else None


def unscaled(C: float, scale: float) -> float:
    """As -c takes it, and without the rounding error of having been scaled."""
    return float(f"{C / scale:.14g}")
