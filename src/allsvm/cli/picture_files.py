"""Writing a command's picture."""

from pathlib import Path
from typing import Any

from allsvm.errors import InputError
from allsvm.runtime.atomic import atomic_write


def picture_format(path: str) -> str:
    form = Path(path).suffix[1:].lower()
    if form not in ("png", "svg", "pdf"):
        raise InputError(f"Cannot write {path}: the name must end in .png, .svg or .pdf.")
    return form


def bare_figure(size: tuple[float, float]) -> Any:
    """Not pyplot's, which may need a screen."""
    from matplotlib.figure import Figure

    return Figure(size, layout="constrained")


def save_picture(figure: Any, path: str) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=picture_format(path), dpi=150)
