"""A survey's ratios, as a table and as a chart. A run is what `survey.py --save` writes."""

from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from measure import PEERS

# Our contestants: the library that `estimator_for` knows, and further parameters.
MACHINES = {
    "default": ("allsvm", {}),
    "one-vs-one": ("allsvm", {"machine": "ovo"}),
    "allsvm.svm.SVC": ("allsvm.svm", {}),
}
# The best ratio that a fit which did not converge can count as.
UNCONVERGED = 0.1
_COLOURS = {"default": "#0072B2", "one-vs-one": "#D55E00"}


class Comparison(NamedTuple):
    title: str
    step: str  # "fit" or "predict"
    takes_linear: tuple[bool, ...]  # Which draws count: those of the linear kernel, or the others.
    peers: tuple[str, ...] = PEERS


KERNEL_FIT = Comparison("Kernel fit", "fit", (False,))
LINEAR_FIT = Comparison("Linear fit, against LinearSVC", "fit", (True,), ("LinearSVC",))
PREDICT = Comparison("Predict", "predict", (False, True))
COMPARISONS = (
    KERNEL_FIT,
    Comparison("Linear fit", "fit", (True,)),
    LINEAR_FIT,
    PREDICT,
    Comparison("Linear predict, against LinearSVC", "predict", (True,), ("LinearSVC",)),
)


class Outcome(NamedTuple):
    ratio: float  # The fastest peer's time over ours.
    peer: dict
    draw: dict


def outcomes(run: list[dict], comparison: Comparison, machine: str) -> list[Outcome]:
    """Worst first, of the draws on which both sides have a time."""
    found, step = [], comparison.step
    for draw in run:
        if ("LinearSVC" in draw) in comparison.takes_linear and step in (ours := draw[machine]):
            timed = [draw[peer] for peer in comparison.peers if step in draw[peer]]
            if peer := min(timed, key=lambda of: of[step], default=None):
                most = np.inf if ours["converged"] or step == "predict" else UNCONVERGED
                found.append(Outcome(min(peer[step] / ours[step], most), peer, draw))
    return sorted(found, key=lambda outcome: outcome.ratio)


def summary(run: list[dict]) -> str:
    header = "Ratio", "Machine", "Draws", "Geometric mean", "Worst tenth", "Worst", "Under 1×"
    table, worst = [header, ["---"] * len(header)], []
    for comparison in COMPARISONS:
        for machine in MACHINES:
            if not (found := outcomes(run, comparison, machine)):
                continue
            ratios = [outcome.ratio for outcome in found]
            figures = geometric_mean(ratios), np.quantile(ratios, 0.1), ratios[0]
            cells = *(f"{figure:.2f}×" for figure in figures), sum(ratio < 1 for ratio in ratios)
            table.append((comparison.title, machine, len(ratios), *cells))
            worst += ["", f"The worst of: {comparison.title}, {machine}"]
            worst += [_case(outcome, machine, comparison.step) for outcome in found[:5]]
    for machine in MACHINES:
        seeds = [draw["seed"] for draw in run if not draw[machine]["converged"]]
        worst += ["", f"Seeds on which {machine} did not converge: {seeds or 'none'}"]
    return "\n".join([f"| {' | '.join(map(str, cells))} |" for cells in table] + worst)


def _case(outcome: Outcome, machine: str, step: str) -> str:
    def accuracy(of: dict) -> str:
        return f"{of['accuracy']:.1f} %" if "accuracy" in of else "stopped"

    ratio, peer, draw = outcome
    return (
        f"- {ratio:.2f}× in {draw[machine][step]:.3g} s: {draw['name']} (seed {draw['seed']}); "
        f"accuracy {accuracy(draw[machine])}, the peer's {accuracy(peer)}"
    )


def draw_chart(run: list[dict], path: Path) -> None:
    """A dot for every draw and machine."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for axes, comparison in zip(panels, (KERNEL_FIT, LINEAR_FIT, PREDICT), strict=True):
        for machine, colour in _COLOURS.items():
            if found := outcomes(run, comparison, machine):
                ratios = [outcome.ratio for outcome in found]
                seconds = [outcome.peer[comparison.step] for outcome in found]
                label = f"{machine}: {geometric_mean(ratios):.1f}×"
                axes.scatter(seconds, ratios, s=14, color=colour, alpha=0.7, lw=0, label=label)
        axes.axhline(1, color="0.3", lw=1)
        axes.set(xscale="log", yscale="log", title=comparison.title, xlabel="the peer's seconds")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}×")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", frameon=False, handletextpad=0)
    panels[0].set_ylabel("times as fast as the fastest peer")
    figure.savefig(path, dpi=110)
