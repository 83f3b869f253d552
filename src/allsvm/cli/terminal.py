"""Printing. Results go to standard output; notes, progress and errors to standard error.

Text is never read as markup, and control characters in it are shown, not obeyed.
"""

import io
import json
import math
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.text import Text

from allsvm.errors import DataNote
from allsvm.runtime.messages import printable

# What this run has noted or warned of, for --json.
notes: list[str] = []


def is_interactive() -> bool:
    """Whether somebody may be watching, so that progress is worth showing."""
    return sys.stderr.isatty()


def say(text: str = "", style: str = "", *, heading: str = "", stderr: bool = False) -> None:
    """Print one line. With a `heading`, `style` applies to that alone."""
    console = Console(stderr=stderr)
    body = Text(printable(text), "" if heading else style)
    lines = [body]
    if console.is_terminal and heading:  # A pipe gets whole lines, which grep can find.
        lines = list(body.wrap(console, max(20, console.width - len(heading))))
    for position, line in enumerate(lines):
        line.rstrip()
        start = Text(" " * len(heading) if position else heading, style)
        console.print(Text.assemble(start, line), soft_wrap=True)


def field(name: str, value: str) -> None:
    """One line of a report, with the values of all such lines aligned."""
    say(value, "bold", heading=name.ljust(13))


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(_as_json({**report, "notes": notes}), indent=2))


def _as_json(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null and "inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def complain(message: str) -> None:
    say(re.sub(r"\s*\n\s*", " ", message), "bold red", heading="error: ", stderr=True)


def _show_warning(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
    text = re.sub(r"\s*\n\s*", " ", str(message))
    if text not in notes:
        notes.append(text)
        kind = "note: " if issubclass(category, DataNote) else "warning: "
        say(text, "yellow", heading=kind, stderr=True)


@contextmanager
def session() -> Iterator[None]:
    """Within this, each distinct warning is printed once, as a plain line."""
    notes.clear()
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a label's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", module="openpyxl")
        warnings.showwarning = _show_warning
        yield


@contextmanager
def status(text: str) -> Iterator[None]:
    """A spinner, on a terminal only, for a step that has no progress bar of its own."""
    if not is_interactive():
        yield
        return
    with Console(stderr=True).status(Text(printable(text))):
        yield
