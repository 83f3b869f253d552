"""Colours, markers and text, for every picture."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under each common form of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555", "#C9BC20")
# One fewer than the colours, so that the first 56 pairs all differ.
MARKERS = ("o", "s", "^", "D", "v", "p", ">")
INK, FAINT = "#222222", "#5A5A5A"
SIZE = 7.6, 5.2  # of a picture of regions with its legend, in inches


def look(number: int) -> dict[str, Any]:
    """A colour and a marker. Either alone tells the first seven series apart."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def new_figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot  # Only here, so that a given `ax` needs no GUI.

    return pyplot.figure(figsize=size, layout="constrained")


def panels(count: int, make: Callable[[tuple[float, float]], Figure] = new_figure) -> Any:
    """This many axes in a grid, on a figure that `make` makes of the right size."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    figure = make((3.3 * columns + 2.0, 3.6 * rows + 0.6))
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def as_typed(text: str) -> dict[str, Any]:
    """Properties under which `text` is not read as mathematics, and has a font for its letters."""
    families = [*mpl.rcParams["font.family"], *_families_for(frozenset(text) - {"\n"})]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


@lru_cache(maxsize=256)
def _families_for(letters: frozenset[str]) -> list[str]:
    """Matplotlib falls back only on the fonts that it is given, and its own has no Chinese."""
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    missing = {letter for letter in letters if not default.get_char_index(ord(letter))}
    families = []
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if missing and font.weight == 400 and "Last Resort" not in font.name:
            face = font_manager.get_font(font.fname)
            if found := {letter for letter in missing if face.get_char_index(ord(letter))}:
                families.append(font.name)
                missing -= found
    return families


def add_legend(owner: Any, entries: Iterable[tuple[Any, str]], **placement: Any) -> None:
    """A legend of an axes or a figure, from (handle, text) pairs."""
    if not (entries := list(entries)):
        return
    handles, texts = zip(*entries, strict=True)
    legend = owner.legend(handles, ["-"] * len(texts), frameon=False, fontsize=9, **placement)
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set(text=text, **as_typed(text))


def quiet_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.8)
    ax.set_axisbelow(True)
