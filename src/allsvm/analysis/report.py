"""The report: one page that needs no other file. The template escapes all that it is given."""

import math
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from allsvm.analysis import wording
from allsvm.analysis.charts import charts_of
from allsvm.analysis.contestant import Contestant
from allsvm.analysis.results import Results
from allsvm.analysis.scores import commonest_confusions
from allsvm.runtime.messages import shortened

MOST_CLASSES_SHOWN = 30
_MOST_CONFUSIONS = 8


def page(results: Results, title: str) -> str:
    confusion, template = results.confusion(), _templates().get_template("report.html")
    return template.render(
        results=results,
        title=title,
        charts=charts_of(results),
        maps=_maps(results),
        matrix=_matrix(confusion),
        confusions=commonest_confusions(confusion.to_numpy(), list(confusion), _MOST_CONFUSIONS),
        abstaining=_abstaining(results),
        version=version("allsvm"),
    )


def summary(results: Results) -> str:
    return _templates().get_template("summary.html").render(results=results)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("allsvm.analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(figure=wording.figure, percent="{:.1%}".format, count="{:,}".format)
    templates.globals.update(wording=wording, shade=_shade, shortened=shortened, zip=zip)
    return templates


def _shade(depth: float) -> str:
    """One hue from light to dark, which reads the same with any colour vision."""
    colour = to_hex(colormaps["Blues"](0.03 + 0.87 * depth if depth < 0.55 else 0.5 + 0.42 * depth))
    return f"background:{colour};color:{'#000' if depth < 0.55 else '#fff'}"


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


def _matrix(confusion: pd.DataFrame) -> dict[str, Any]:
    counts = confusion.to_numpy()
    sizes = counts.sum(axis=1)
    errors = sizes + counts.sum(axis=0) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES_SHOWN])
    labels = [str(label) for label in confusion.index[kept]]
    counts = counts[np.ix_(kept, kept)]
    # The square root keeps a few errors visible beside a full diagonal.
    depths = np.sqrt(counts / np.maximum(sizes[kept], 1)[:, None])
    return {
        "labels": labels,
        "numbered": max(map(len, labels)) > max(3, 36 // len(labels)),
        "counts": counts,
        "depths": depths,
        "recalls": [
            f"{n / size:.0%}" if size else ""
            for n, size in zip(counts.diagonal(), sizes[kept], strict=True)
        ],
    }


def _abstaining(results: Results) -> tuple[float, float] | None:
    """The share of rows that the best machine decides by a whole margin, and its accuracy there."""
    readings = [fold.readings for fold in results.ranked[0].outcomes]
    decided = np.concatenate([each.clarity for each in readings]) >= 1
    if readings[0].lead is None or not decided.any():
        return None
    return decided.mean(), np.equal(*results.held_out())[decided].mean()
