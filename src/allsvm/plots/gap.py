"""The duality gap closing over a fit."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from allsvm.estimators.svc import SVC
from allsvm.plots import style
from allsvm.plots.style import FAINT, look


def closing_gap(estimator: BaseEstimator, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Fit a copy of an `SVC`, or of a pipeline that ends in one, and draw how its gap closes.

    The fit pauses for a certificate each time that its violation has fallen about threefold, and
    goes on from there. So every point is proven, and there are more rounds than in a plain fit.
    """
    svc = clone(estimator)
    if isinstance(svc, Pipeline):
        X, svc = svc[:-1].fit_transform(X, y) if len(svc) > 1 else X, svc[-1]
    if not isinstance(svc, SVC):
        raise ValueError(f"Only an allsvm.SVC has a gap to draw; found {type(svc).__name__}.")
    goal = svc.tol
    svc.set_params(warm_start=True, probability=False)
    stages: list[tuple[int, float, float]] = []
    rounds, violation = 0, 1.0
    while not stages or (violation > goal and svc.certificate_.converged):
        proof = svc.set_params(tol=max(violation / 3, goal)).fit(X, y).certificate_
        rounds, violation = rounds + int(svc.n_iter_.max()), proof.violation
        stages.append((rounds, proof.gap, violation))

    ax = ax or style.new_axes(6.4, 4.0)
    steps, gaps, violations = zip(*stages, strict=True)
    # A logarithmic axis has no place for an exact 0.
    if not math.isnan(gaps[-1]):
        ax.plot(
            steps, [max(gap, 1e-16) for gap in gaps], label="(primal − dual) / primal", **look(0)
        )
    ax.plot(steps, [max(v, 1e-16) for v in violations], label="largest KKT violation", **look(1))
    ax.axhline(goal, color=FAINT, linewidth=0.9, linestyle="--", label=f"tol = {goal:g}")
    ax.set(yscale="log", xlabel="rounds of the solver", ylabel="distance from the optimum")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(frameon=False, loc="upper right")
    style.quiet_frame(ax)
    return ax
