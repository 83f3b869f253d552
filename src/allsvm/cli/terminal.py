"""Printing. Results go to standard output or a CSV file; notes and errors to standard error.

Text is never read as markup or as a spreadsheet's formula, and control characters in it are shown,
not obeyed.
"""

import csv
import gzip
import io
import json
import math
import os
import re
import stat
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from allsvm.errors import DataNote, InputError
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import note, printable, shown

# What this run has noted or warned of, for --json.
notes: list[str] = []
_FORMULA = re.compile(r"\s*[-+=@＝＋－＠]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+/]+")
# A sign, then only words and numbers: "+ve", "-5%", "+1 (555) 0100". A spreadsheet would spoil
# these, but could do no more.
_INERT = re.compile(r"[-+][\w .,%/+\-°$€£¥()]*")
_CALL_OR_CELL = re.compile(r"[^\W\d][\d_. ]*\(|(?<![^\W\d])[A-Za-z]{1,3}\$?\d")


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


def status(text: str) -> AbstractContextManager[object]:
    """A spinner, on a terminal only, for a step that has no progress bar of its own."""
    return Console(stderr=True).status(Text(printable(text))) if is_interactive() else nullcontext()


@dataclass
class FormulaGuard:
    """Puts an apostrophe before what a spreadsheet would take for a formula."""

    to_file: bool
    verbatim: bool = False
    has_noted: bool = False

    def __call__(self, cells: list[str]) -> list[str]:
        risky = set() if self.verbatim else set(filter(self._is_risky, set(cells)))
        if risky and not self.has_noted:
            self.has_noted = True
            note(
                f"Text such as {shown(min(risky))} is written with an apostrophe before it, or a "
                "spreadsheet would run it as a formula. Pass --verbatim to write it as typed."
            )
        return ["'" + cell if cell in risky else cell for cell in cells] if risky else cells

    def _is_risky(self, cell: str) -> bool:
        if not _FORMULA.match(cell) or _HARMLESS.fullmatch(cell):
            return False
        cell = unicodedata.normalize("NFKC", cell).lstrip(" ")
        return self.to_file or not _INERT.fullmatch(cell) or bool(_CALL_OR_CELL.search(cell))


def is_file(path: str | None) -> bool:
    """Whether the rows end in a file, also by the shell's >, and not in a pipe or on a screen."""
    try:
        status = os.fstat(sys.stdout.fileno()) if path is None else Path(path).stat()
    except OSError:  # A file yet to be made, or an output that the calling program captures.
        return path is not None
    return stat.S_ISREG(status.st_mode)


@contextmanager
def row_writer(path: str | None) -> Iterator[Callable[[Iterable[Sequence[str]]], None]]:
    """A function that writes rows as UTF-8, to standard output if there is no path."""
    name = (path or "").lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".parquet", ".npz", ".json"):
        raise InputError(
            f"Predictions cannot be written as {suffix}. Name a .csv, .tsv or .xlsx file."
        )
    on_screen = path is None and sys.stdout.isatty()
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if path is None else stack.enter_context(atomic_write(path))
        if name.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file))

        def write(rows: Iterable[Sequence[str]]) -> None:
            if on_screen:
                rows = ([printable(cell) for cell in row] for row in rows)
            text = io.StringIO()
            # With both characters as its line end, csv quotes a cell that holds either.
            csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",").writerows(rows)
            file.write(text.getvalue().replace("\r\n", "\n").encode(errors="backslashreplace"))
            file.flush()

        yield write
