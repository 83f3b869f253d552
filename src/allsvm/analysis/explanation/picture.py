"""An explanation as panels of bars."""

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from allsvm.analysis.explanation import wording
from allsvm.analysis.explanation.findings import Findings
from allsvm.plots import style
from allsvm.runtime.messages import shortened

MOST_ROWS_DRAWN = 6
# In inches: a panel's width, a bar's height, and the height of the words around a panel.
_WIDTH, _BAR, _HEADING = 6.4, 0.25, 1.1


def draw(
    findings: Findings, make: Callable[[tuple[float, float]], Figure], first_row: int = 0
) -> Figure:
    """On a figure that `make` makes of the right size. Each row starts a line of panels."""
    lines = [wording.importance_sections(findings)]
    lines += [wording.row_sections(row, first_row) for row in findings.rows[:MOST_ROWS_DRAWN]]
    lines = [line[at : at + 2] for line in lines for at in range(0, len(line), 2)]
    heights = [_HEADING + _BAR * max(len(section.bars) for section in line) for line in lines]
    n_across = max(map(len, lines))
    caption = textwrap.fill(" ".join(wording.notes(findings)), 100 * n_across)
    heights.append(0.15 * (2 + caption.count("\n")))
    figure = make((_WIDTH * n_across, sum(heights)))
    grid = figure.add_gridspec(len(heights), n_across, height_ratios=heights)
    for down, line in enumerate(lines):
        for across, section in enumerate(line):
            panel = figure.add_subfigure(grid[down, across] if line[1:] else grid[down, :])
            _draw_panel(panel, section, max(len(each.bars) for each in line))
    footer = figure.add_subfigure(grid[-1, :])
    footer.text(0.5, 0.5, caption, size=8, color=style.FAINT, ha="center", va="center")
    return figure


def _draw_panel(panel: SubFigure, section: wording.Section, n_places: int) -> None:
    title = "\n" + textwrap.fill(section.title, 56)
    panel.suptitle(title, size=10.5, weight="bold", **style.as_typed(title))
    meaning = textwrap.fill(f"A bar is {section.meaning}.", 84)
    panel.supxlabel(meaning, size=8.5, color=style.FAINT, **style.as_typed(meaning))
    ax = panel.subplots()
    labels, lengths, spreads, texts = zip(*section.bars, strict=True) if section.bars else [()] * 4
    places = np.arange(len(labels))
    colours = [style.COLOURS[0 if length > 0 else 1] for length in lengths]
    ax.barh(places, lengths, 0.7, color=colours)
    if any(spreads):
        ax.errorbar(lengths, places, xerr=spreads, ls="", color=style.INK, lw=0.9)
    ax.axvline(0, color=style.FAINT, lw=0.8)
    ax.set(xticks=[], ylim=(max(n_places, 1) - 0.4, -0.6))
    names = [shortened(label, 44 if " " in label else 30) for label in labels]
    ax.set_yticks(places, names, size=9, **style.as_typed("".join(names)))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for place, text in enumerate(texts):
        beside: Any = {"xycoords": ("axes fraction", "data"), "va": "center", "size": 9}
        ax.annotate(text, (1.01, place), color=style.FAINT, **beside)
