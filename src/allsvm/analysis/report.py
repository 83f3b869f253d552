"""A comparison's page."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from allsvm.analysis import pages, wording
from allsvm.analysis.experiment import Contestant
from allsvm.analysis.results import SHARES, Results
from allsvm.plots import style
from allsvm.runtime.messages import shortened

Legend = list[tuple[Any, str]]


def page(results: Results, title: str) -> str:
    confusion = results.confusion()
    return pages.render(
        "report.html",
        wording=wording,
        results=results,
        title=title,
        charts={"time": _chart(_score_against_time, results), "decided": _chart(_decided, results)},
        maps=_maps(results),
        matrix=pages.confusion_matrix(confusion.to_numpy(), list(confusion)),
        abstaining=_abstaining(results),
    )


def summary(results: Results) -> str:
    return pages.render("summary.html", wording=wording, results=results)


def _maps(results: Results) -> list[dict[str, Any]]:
    searches = [(e, e.typical.search) for e in results.ranked if e.typical.search is not None]
    if not searches:
        return []
    every = np.concatenate([search.to_numpy().ravel() for _, search in searches])
    every = every[np.isfinite(every)]
    # One scale for all maps, spent on the better points: the hopeless corner needs no detail.
    low, high = np.quantile(every, (0.3, 1)) if len(every) else (0, 1)

    def cell(score: float, is_chosen: bool) -> dict[str, Any] | None:
        if not math.isfinite(score):
            return None
        return {
            "text": results.digits(score),
            "exact": results.text(score),
            "depth": float(np.clip((score - low) / (high - low), 0, 1)) ** 2 if high > low else 1.0,
            "chosen": is_chosen,
        }

    def drawn(entry: Contestant, search: pd.DataFrame) -> dict[str, Any]:
        chosen, rows = entry.typical, []
        in_column = (search.columns == chosen.gamma) | (len(search.columns) == 1)
        for C, scores in search.iloc[::-1].iterrows():
            rows.append((C, list(map(cell, scores, in_column & (C == chosen.C)))))
        gammas = [wording.figure(g) if isinstance(g, float) else g for g in search.columns]
        return {"name": entry.name, "gammas": gammas, "rows": rows}

    return [drawn(entry, search) for entry, search in searches]


def _abstaining(results: Results) -> tuple[float, float] | None:
    """The share of rows that the best machine decides by a whole margin, and its accuracy there."""
    readings = [fold.readings for fold in results.ranked[0].outcomes]
    decided = np.concatenate([each.clarity for each in readings]) >= 1
    if readings[0].lead is None or not decided.any():
        return None
    return decided.mean(), np.equal(*results.held_out())[decided].mean()


def _chart(draw: Callable[[Axes, Results], Legend], results: Results) -> str:
    def with_legend(ax: Axes) -> None:
        style.add_legend(ax.figure, draw(ax, results), loc="outside lower center", ncols=2)

    return pages.chart(with_legend, 3.2 + 0.1 * len(results.ranked))


def _score_against_time(ax: Axes, results: Results) -> Legend:
    entries = []
    for number, entry in enumerate(results.ranked):
        row = results.table.loc[entry.name]
        span = [[row.score - row.low], [row.high - row.score]]
        bars = ax.errorbar(
            row.fit_seconds, row.score, span, ls="", ms=7, lw=1.2, **style.look(number)
        )
        entries.append((bars.lines[0], shortened(entry.name, 24)))
    # Far below, the line of chance would only squeeze the machines together.
    if results.chance > 2 * results.table.low.min() - results.table.high.max():
        entries.append((ax.axhline(results.chance, color=style.FAINT, ls="--", lw=1), "guessing"))
    times = results.table.fit_seconds
    ax.set(xscale="log", xlim=(times.min() / 1.8, times.max() * 1.8))
    ax.set(xlabel="time of one fit", ylabel=results.metric)
    ticks = (1, 2, 5) if times.max() < 30 * times.min() else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=ticks))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda s, _: wording.duration(s).replace(".0", "")))
    ax.xaxis.set_minor_formatter(NullFormatter())
    if results.scoring in SHARES:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return entries


def _decided(ax: Axes, results: Results) -> Legend:
    entries = []
    shares = np.linspace(0.1, 1, 46)  # The first tenth has too few rows to say much.
    for number, entry in enumerate(results.ranked):
        curve = results.decided(entry.name)
        if len(curve) == 1:  # It gives no scores by which to rank its rows.
            continue
        accuracy = np.interp(shares, curve.index, curve, left=np.nan)
        marked = slice(45 - number % 9, None, -9)
        (line,) = ax.plot(shares, accuracy, lw=1.4, ms=5, markevery=marked, **style.look(number))
        entries.append((line, shortened(entry.name, 24)))
    ax.set(xlabel="share of rows decided", ylabel="accuracy on those rows", xlim=(0.07, 1.03))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return entries
