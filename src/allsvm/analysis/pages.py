"""What all pages share. A page needs no other file, and its template escapes all it is given."""

import base64
import io
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from allsvm.analysis.scores import commonest_confusions
from allsvm.plots import style
from allsvm.runtime.messages import shortened

MOST_CLASSES_SHOWN = 30
_MOST_CONFUSIONS = 8
# Text stays text, so that the browser finds a font for any script.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "allsvm", "font.size": 10}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(version=version("allsvm"), **values)


def chart(draw: Callable[[Axes], None], height: float) -> str:
    """As the data URL of an SVG image. The height is in inches."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        # Narrow enough to be read on a phone; a wide screen enlarges it.
        figure = Figure((4.8, height), layout="constrained")
        style.quiet_frame(ax := figure.subplots())
        draw(ax)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def confusion_matrix(counts: np.ndarray, classes: list[Any]) -> dict[str, Any]:
    """What confusions.html shows, from counts by true class and prediction."""
    commonest = commonest_confusions(counts, classes, _MOST_CONFUSIONS)
    sizes = counts.sum(axis=1)
    errors = sizes + counts.sum(axis=0) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES_SHOWN])
    labels = [str(classes[at]) for at in kept]
    counts = counts[np.ix_(kept, kept)]
    # The square root keeps a few errors visible beside a full diagonal.
    depths = np.sqrt(counts / np.maximum(sizes[kept], 1)[:, None])
    return {
        "labels": labels,
        "n_classes": len(classes),
        "commonest": commonest,
        "numbered": max(map(len, labels)) > max(3, 36 // len(labels)),
        "counts": counts,
        "depths": depths,
        "recalls": [
            f"{n / size:.0%}" if size else ""
            for n, size in zip(counts.diagonal(), sizes[kept], strict=True)
        ],
    }


def shade(depth: float) -> str:
    """One hue from light to dark, which reads the same with any colour vision."""
    colour = to_hex(colormaps["Blues"](0.03 + 0.87 * depth if depth < 0.55 else 0.5 + 0.42 * depth))
    return f"background:{colour};color:{'#000' if depth < 0.55 else '#fff'}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("allsvm.analysis"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(percent="{:.1%}".format, count="{:,}".format)
_TEMPLATES.globals.update(shade=shade, shortened=shortened, zip=zip)
