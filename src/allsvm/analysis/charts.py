"""The report's two charts, as SVG images."""

import base64
import io
import warnings
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from allsvm.analysis import wording
from allsvm.analysis.results import SHARES, Results
from allsvm.plots import style
from allsvm.plots.style import look
from allsvm.runtime.messages import shortened

# Text stays text, so that the browser finds a font for any script.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "allsvm", "font.size": 10}


def charts_of(results: Results) -> dict[str, str]:
    """Each chart as a data URL."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return {
            "time": _as_url(_score_against_time(results)),
            "decided": _as_url(_decided(results)),
        }


def _score_against_time(results: Results) -> Axes:
    ax, entries = _axes(results), []
    for number, entry in enumerate(results.ranked):
        row = results.table.loc[entry.name]
        span = [[row.score - row.low], [row.high - row.score]]
        bars = ax.errorbar(row.fit_seconds, row.score, span, ls="", ms=7, lw=1.2, **look(number))
        entries.append((bars.lines[0], shortened(entry.name, 24)))
    # Far below, the line of chance would only squeeze the machines together.
    if results.chance > 2 * results.table.low.min() - results.table.high.max():
        entries.append((ax.axhline(results.chance, color=style.FAINT, ls="--", lw=1), "guessing"))
    times = results.table.fit_seconds
    ax.set(xscale="log", xlim=(times.min() / 1.8, times.max() * 1.8))
    ax.set(xlabel="time of one fit", ylabel=results.metric)
    ax.xaxis.set_major_locator(
        LogLocator(subs=(1, 2, 5) if times.max() < 30 * times.min() else (1,))
    )
    ax.xaxis.set_major_formatter(FuncFormatter(lambda s, _: wording.duration(s).replace(".0", "")))
    ax.xaxis.set_minor_formatter(NullFormatter())
    if results.scoring in SHARES:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.add_legend(ax.figure, entries, loc="outside lower center", ncols=2)
    return ax


def _decided(results: Results) -> Axes:
    ax, entries = _axes(results), []
    shares = np.linspace(0.1, 1, 46)  # The first tenth has too few rows to say much.
    for number, entry in enumerate(results.ranked):
        curve = results.decided(entry.name)
        if len(curve) == 1:  # It gives no scores by which to rank its rows.
            continue
        accuracy = np.interp(shares, curve.index, curve, left=np.nan)
        marked = slice(45 - number % 9, None, -9)
        (line,) = ax.plot(shares, accuracy, lw=1.4, ms=5, markevery=marked, **look(number))
        entries.append((line, shortened(entry.name, 24)))
    ax.set(xlabel="share of rows decided", ylabel="accuracy on those rows", xlim=(0.07, 1.03))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    style.add_legend(ax.figure, entries, loc="outside lower center", ncols=2)
    return ax


def _axes(results: Results) -> Axes:
    # Narrow enough to be read on a phone; a wide screen enlarges it.
    ax = Figure((4.8, 3.2 + 0.1 * len(results.ranked)), layout="constrained").subplots()
    style.quiet_frame(ax)
    return ax


def _as_url(ax: Any) -> str:
    svg = io.BytesIO()
    ax.figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
