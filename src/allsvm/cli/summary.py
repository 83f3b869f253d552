"""What `train` and `info` say of a fitted SVC."""

import math
from dataclasses import asdict
from typing import Any

from allsvm.cli import terminal
from allsvm.cli.terminal import count

_KERNEL_PARAMETERS = {
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "sigmoid": ("gamma", "coef0"),
}
_SCALINGS = {"standard": "standardised", "range": "scaled to [-1, 1]", "none": "as they are"}


def summarise(svc: Any, encoder: Any) -> dict[str, Any]:
    kernel, certificate = svc.model_.kernel, svc.certificate_
    scale = "none" if encoder is None or not len(encoder.scale_) else encoder.scale
    return {
        "machine": str(svc.machine),
        "kernel": kernel.name,
        "C": svc.C,
        **{name: getattr(kernel, name) for name in _KERNEL_PARAMETERS.get(kernel.name, ())},
        "n_components": svc.n_components,
        "class_weight": svc.class_weight,
        "probability": svc.probability,
        "scale": "standard" if scale == "auto" else scale,
        "classes": svc.classes_,
        "features": svc.n_features_in_,
        "support_vectors": len(svc.support_),
        "training_rows": 0 if kernel.name in ("linear", "precomputed") else len(svc.support_),
        "certificate": asdict(certificate),
    }


def show_model(summary: dict[str, Any]) -> None:
    parts = [f"{summary['machine']} machine", f"{summary['kernel']} kernel"]
    names = ("C", "gamma", "degree", "coef0", "n_components")
    parts += [f"{name} = {summary[name]:.6g}" for name in names if summary.get(name) is not None]
    parts += ["class weights"] * bool(summary["class_weight"])
    parts += ["probabilities"] * bool(summary["probability"])
    features = f"{count(summary['features'], 'feature')}, {_SCALINGS[summary['scale']]}"
    terminal.field("Model", f"{', '.join(parts)}; {features}")


def training_rows(summary: dict[str, Any]) -> str | None:
    """What to say of a file of this model, if it holds any."""
    n_rows = summary["training_rows"]
    return f"holds {count(n_rows, 'training row')}" if n_rows else None


def show_certificate(summary: dict[str, Any]) -> None:
    proof = summary["certificate"]
    verdict = "converged" if proof["converged"] else "NOT converged"
    if math.isfinite(proof["dual"]) and math.isfinite(proof["primal"]):
        bounds = f"optimum in [{proof['dual']:.7g}, {proof['primal']:.7g}], gap {proof['gap']:.1e}"
    else:
        bounds = f"objective {proof['primal']:.7g}, no bound on the gap"
    approximate = ", for the approximate kernel" if proof["approximate"] else ""
    violation = f"KKT violation {proof['violation']:.1e}"
    terminal.field("Certificate", f"{verdict}: {bounds}, {violation}{approximate}")
