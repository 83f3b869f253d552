"""A fitted model's facts, under the names that --json gives them."""

import math
from dataclasses import asdict
from typing import Any

from allsvm.cli.stakes import Stakes
from allsvm.modelfile.parts import Parts


def facts_of(parts: Parts) -> dict[str, Any]:
    """It must not import scikit-learn, which `info` does without."""
    estimator, encoding = parts.estimator, parts.encoding
    kernel, parameters, fitted = estimator.model.kernel, estimator.parameters, estimator.fitted
    scale = "none" if encoding is None or not len(encoding.scale) else encoding.scaling
    n_support = None if estimator.keeps_only_weights else len(fitted["support_"])
    machine = parameters.get("machine") if estimator.is_own else estimator.kind.removeprefix("svm.")
    facts: dict[str, Any] = {
        "machine": str(machine),
        "kernel": kernel.name,
        "C": parameters.get("C"),
        **{name: getattr(kernel, name) for name in kernel.parameters},
        **{name: parameters[name] for name in ("epsilon", "nu") if name in parameters},
        "n_components": parameters.get("n_components"),
    }
    if estimator.task == "classes":
        facts["class_weight"], facts["classes"] = parameters.get("class_weight"), estimator.labels
        facts["probability"] = estimator.has_probabilities
        facts |= {"loss": parameters.get("loss", "hinge"), **asdict(Stakes.of(fitted))}
    elif estimator.task == "values":
        facts |= {name: target_fact(parts.origin, name) for name in ("target_mean", "target_scale")}
        facts["C"] = unscaled(facts["C"], facts["target_scale"] or 1.0)
    proof = fitted["certificate_"]  # None where scikit-learn's own code made the fit
    return facts | {
        "scale": "standard" if scale == "auto" else scale,
        "steps": [type(step).__name__ for step in parts.steps],
        "features": estimator.width,
        "support_vectors": n_support,
        "training_rows": 0 if kernel.is_linear or kernel.is_precomputed else n_support,
        "terms": 0 if encoding is None else sum(map(len, encoding.vocabularies.values())),
        "certificate": proof and asdict(proof),
    }


def target_fact(origin: dict[str, Any] | None, name: str) -> float | None:
    """One that `train --regress` kept. A model that was saved from Python has none."""
    value = (origin or {}).get(name)
    return value if isinstance(value, float) and math.isfinite(value) else None


def unscaled(C: float, scale: float) -> float:
    """As -c takes it, and without the rounding error of having been scaled."""
    return float(f"{C / scale:.14g}")
