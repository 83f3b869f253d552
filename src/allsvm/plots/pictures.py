"""The pictures: decision regions with their margins and support vectors, and a fit's gap."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy import ndimage
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import column_or_1d

from allsvm.estimators.svc import SVC
from allsvm.machines import Machine
from allsvm.machines.words import MACHINE_WORDS
from allsvm.plots import style
from allsvm.plots.classifiers import by_name, innermost, readings_of
from allsvm.plots.plane import Plane, plane_of
from allsvm.plots.style import FAINT, INK, as_typed, look
from allsvm.runtime.messages import counted, shortened
from allsvm.runtime.threads import tasks
from allsvm.training.targets import ordered_categories
from allsvm.training.user_arrays import in_one_order

Line = tuple[ArrayLike, float]
Entries = dict[str, tuple[Any, str]]

MAX_POINTS = 5_000
_MOST_CLASSES_IN_A_LEGEND = 12
_MARGIN: Any = {"linewidths": 0.8, "linestyles": [(0, (4, 3))], "colors": INK}
_DASHES = ((0, (1, 1.2)), (0, (6, 1.5, 1, 1.5)), (0, (8, 3)), (0, (6, 1.5, 1, 1.5, 1, 1.5)))


def decision_regions(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    *,
    features: Sequence[str | int] | None = None,
    lines: Mapping[str, Line] | Sequence[Line] = (),
    legend: bool = True,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw each class's region, the boundary, the ±1 planes, "can't tell" and the support vectors.

    Parameters
    ----------
    estimator : an `SVC`, a pipeline or search that ends in one, or any other classifier
        One that is not fitted is copied and fitted to the two dimensions that are drawn. Of a
        fitted one with more features, the picture is a slice, with crosses on the rows that the
        model gets wrong. A slice that would mislead has no regions. A caption says which it is.
    X, y : the rows to draw. Support vectors are ringed if these are the training rows.
    features : two columns, by name or position
        By default, more than two features are projected on their principal components.
    lines : pairs (w, b), or a dict of them by name
        Lines w·x + b = 0 in the picture's coordinates, for contrast.
    resolution : points along each axis at which the model is asked
    """
    X, y = in_one_order(X, y)
    y, named = _as_labels(y), _checked_lines(lines)
    plane = plane_of(estimator, X, y, features)
    ax = ax or style.new_figure(style.SIZE).subplots()
    entries = _draw(ax, plane, y, resolution) | _draw_lines(ax, named)
    if legend:
        beside: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        style.add_legend(ax, entries.values(), ncols=1 + len(entries) // 22, **beside)
    if plane.caption:
        letters = int(12 * ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi)
        text = textwrap.fill(plane.caption, max(letters, 30))
        place: Any = {"xycoords": ax.xaxis.label, "xytext": (0, -6), "textcoords": "offset points"}
        ax.annotate(text, (0.5, 0), ha="center", va="top", size=8.5, color=FAINT, **place)
    return ax


def side_by_side(
    machines: Mapping[str, Any] | Sequence[Any],
    X: Any,
    y: Any,
    *,
    estimator: BaseEstimator | None = None,
    features: Sequence[str | int] | None = None,
    lines: Mapping[str, Line] | Sequence[Line] = (),
    resolution: int = 250,
    ax: Any = None,
) -> np.ndarray:
    """Draw `decision_regions` for several machines, with one legend. Returns the axes.

    `machines` holds names, `Machine` objects or whole classifiers; a dict gives them titles. A name
    or a `Machine` takes its other parameters from `estimator`, an `SVC` or a pipeline that ends in
    one. `ax` is an array with an axes for each.
    """
    X, y = in_one_order(X, y)
    y, named = _as_labels(y), _checked_lines(lines)
    titled = by_name(machines)
    planes = [plane_of(_as_estimator(m, estimator), X, y, features) for m in titled.values()]
    axes = np.ravel(style.panels(len(planes)) if ax is None else ax)[: len(planes)]
    if len(axes) < len(planes):
        raise ValueError(f"There are {len(planes)} machines and only {len(axes)} axes.")
    words = {title: textwrap.wrap(MACHINE_WORDS.get(title, ""), 33) for title in titled}
    depth = max(map(len, words.values()))
    entries: Entries = {}
    for panel, title, plane in zip(axes, titled, planes, strict=True):
        entries |= _draw(panel, plane, y, resolution) | _draw_lines(panel, named)
        title = "\n".join(
            [shortened(title, 44), *words[title], *[""] * (depth - len(words[title]))]
        )
        if hasattr(classifier := innermost(plane.model)[0], "support_"):
            title += f"\nrests on {counted(len(classifier.support_), 'row')}"
        panel.set_title(title, size=9, **as_typed(title))
        panel.label_outer()
    figure = axes[0].figure
    has_room = figure.get_constrained_layout()
    style.add_legend(figure, entries.values(), loc="outside right center" if has_room else "right")
    if captions := " ".join(dict.fromkeys(plane.caption for plane in planes)).strip():
        text = textwrap.fill(captions, int(14 * figure.bbox.width / figure.dpi))
        figure.supxlabel(text, size=8.5, color=FAINT)
    return axes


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

    ax = ax or style.new_figure((6.4, 4.0)).subplots()
    # A logarithmic axis has no place for an exact 0.
    steps, gaps, violations = np.maximum(stages, (0, 1e-16, 1e-16)).T
    if not math.isnan(gaps[-1]):
        ax.plot(
            steps, gaps, label="gap: the most that the fit can still improve, as a share", **look(0)
        )
    ax.plot(
        steps, violations, label="how far the worst row is off (largest KKT violation)", **look(1)
    )
    ax.axhline(
        goal,
        color=FAINT,
        linewidth=0.9,
        linestyle="--",
        label=f"how far it may be off at the end (tol = {goal:g})",
    )
    ax.set(
        yscale="log", xlabel="rounds of the solver", ylabel="distance from the best possible fit"
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    style.quiet_frame(ax)
    return ax


def _as_labels(y: Any) -> Any:
    """A vector, which keeps the order of any grades."""
    labels, grades = column_or_1d(np.asarray(y)), ordered_categories(y)
    return labels if grades is None else pd.Categorical(labels, grades, ordered=True)


def _as_estimator(machine: Any, template: BaseEstimator | None) -> Any:
    if not isinstance(machine, str | Machine):
        return machine
    estimator = SVC() if template is None else clone(template)
    innermost(estimator)[0].set_params(machine=machine)
    return estimator


def _draw(ax: Axes, plane: Plane, y: Any, resolution: int) -> Entries:
    known, y = innermost(plane.model)[0].classes_, np.asarray(y)
    labels = pd.Index(known).append(pd.Index(y)).unique()
    # Without regions, there is no other place for the names.
    named_in_place = len(labels) > _MOST_CLASSES_IN_A_LEGEND * (1 if plane.lift else 3)
    codes, entries = labels.get_indexer(y), {}
    if plane.lift is not None:
        entries = _draw_regions(ax, plane, resolution, labels if named_in_place else None)
    entries |= _draw_rows(ax, plane, codes, None if plane.answers is None else plane.answers != y)
    for axis, name in zip((ax.xaxis, ax.yaxis), plane.axis_names, strict=True):
        axis.set_label_text(name, **as_typed(name))
    ax.tick_params(labelsize=8.5, colors=FAINT)
    classes: Entries = {
        f"class {number}": (Line2D([], [], linestyle="", **look(number)), shortened(label))
        for number, label in enumerate([] if named_in_place else labels)
    }
    return classes | entries


def _draw_regions(ax: Axes, plane: Plane, resolution: int, names: pd.Index | None) -> Entries:
    assert plane.lift is not None
    low, high = np.nanmin(plane.points, axis=0), np.nanmax(plane.points, axis=0)
    room = np.where(high > low, 0.08 * (high - low), 1.0)
    xs, ys = np.linspace(low - room, high + room, resolution).T
    places = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    spans = tasks(len(places), plane.lift(places[:1]).shape[1])
    batches = [readings_of(plane.model, plane.lift(places[span])) for span in spans]
    winner, advantage, lead = (
        None if parts[0] is None else np.concatenate(parts).reshape(resolution, -1)
        for parts in zip(*batches, strict=True)
    )
    assert winner is not None and advantage is not None

    for number in np.unique(winner):
        # Signed by the winner, each surface is smooth where it crosses the level that is traced.
        wins, colour = winner == number, look(number)["color"]
        surface = np.where(wins, 1, -1) * (advantage + 1e-12)
        tint = to_rgba(colour, 0.26 if lead is None else 0.09)
        ax.contourf(xs, ys, surface, [0, np.inf], colors=[tint])
        if not wins.all():
            ax.contour(xs, ys, surface, [0], colors=INK, linewidths=1.2)
        if lead is not None and (surface := np.where(wins, lead, -np.abs(lead))).max() > 1:
            ax.contourf(xs, ys, surface, [1, np.inf], colors=[to_rgba(colour, 0.22)])
            if surface.min() < 1:
                ax.contour(xs, ys, surface, [1], **_MARGIN)
        if names is not None:
            depth = ndimage.distance_transform_edt(np.pad(wins, 1))[1:-1, 1:-1]
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            name, halo = shortened(names[number], 14), withStroke(linewidth=3, foreground="white")
            centred: Any = {"ha": "center", "va": "center", "path_effects": [halo], "zorder": 6}
            ax.text(xs[column], ys[row], name, size=9, **centred, **as_typed(name))
    ax.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))

    entries: Entries = {"boundary": (Line2D([], [], color=INK, linewidth=1.2), "boundary")}
    if lead is not None:
        dashed = Line2D([], [], color=INK, linewidth=0.8, dashes=(4, 3))
        entries["margin"] = dashed, "margin"
        entries["decided"] = Patch(facecolor="#C9C9C9", edgecolor="#999999"), "decided"
        entries["band"] = Patch(facecolor="#F5F5F5", edgecolor="#999999"), "can't tell"
    return entries


def _draw_rows(ax: Axes, plane: Plane, codes: np.ndarray, is_wrong: np.ndarray | None) -> Entries:
    drawn = np.isfinite(plane.points).all(axis=1)
    drawn[np.random.default_rng(0).permutation(np.flatnonzero(drawn))[MAX_POINTS:]] = False
    xs, ys = plane.points.T
    area = float(np.clip(500 / np.sqrt(drawn.sum()) - 8, 5, 36))
    for number in np.unique(codes):
        edge: Any = {"edgecolors": "white", "linewidths": area / 70, "zorder": 3}
        rows = drawn & (codes == number)
        ax.scatter(xs[rows], ys[rows], area, **edge, **look(number))

    entries: Entries = {}
    if (rings := drawn & plane.is_support).any():
        ring: Any = {"facecolors": "none", "edgecolors": FAINT, "linewidths": 0.15 + area / 45}
        ax.scatter(xs[rings], ys[rings], 2.9 * area, **ring, zorder=2.5, gid="support")
        handle = Line2D([], [], ls="", marker="o", markersize=9, color=FAINT, fillstyle="none")
        entries["support"] = handle, "support vector"
        entries["its meaning"] = Patch(visible=False), "(a row that holds the\nboundary in place)"
    if is_wrong is not None:
        cross: Any = {"marker": "x", "color": INK, "linewidths": 0.3 + area / 45, "zorder": 3.5}
        ax.scatter(xs[drawn & is_wrong], ys[drawn & is_wrong], 2.9 * area, **cross, gid="wrong")
        text = f"the model is wrong\n({is_wrong.sum():,} of {len(is_wrong):,} rows)"
        entries["wrong"] = Line2D([], [], ls="", marker="x", color=INK), text
    if not drawn.all():
        entries["drawn"] = Patch(visible=False), f"{drawn.sum():,} of {len(drawn):,} rows"
    return entries


def _checked_lines(lines: Mapping[str, Line] | Sequence[Line]) -> dict[str, np.ndarray]:
    pairs: Any = lines.items() if isinstance(lines, Mapping) else [(None, line) for line in lines]
    checked = {}
    for number, (name, line) in enumerate(pairs, 1):
        try:
            (w1, w2), b = line
            terms = np.array([w1, w2, b], float)
        except (TypeError, ValueError):
            terms = np.zeros(3)
        if not (terms[:2].any() and np.isfinite(terms).all()):
            raise ValueError(f"A line is ((w1, w2), b), finite and with w not 0; found {line!r}.")
        checked[f"line {number}" if name is None else shortened(name)] = terms
    return checked


def _draw_lines(ax: Axes, lines: dict[str, np.ndarray]) -> Entries:
    entries: Entries = {}
    for number, (name, terms) in enumerate(lines.items()):
        w, b = terms[:2], terms[2]
        foot = -b * w / (w @ w)
        along = np.array([-w[1], w[0]]) / np.hypot(*w) * (1 + np.hypot(*foot))
        dashes = _DASHES[number % len(_DASHES)]
        line = ax.axline(tuple(foot), tuple(foot + along), color="#7B2D8E", linestyle=dashes)
        entries[f"line {name}"] = line, name
    return entries
