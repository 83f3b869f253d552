"""Writing predictions as CSV that is safe to open in a spreadsheet or to show in a terminal."""

import csv
import gzip
import io
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from allsvm.errors import InputError
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import note, printable, shown

_FORMULA = re.compile(r"\s*[-+=@＝＋－＠]|[\t\r]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+/]+")
# A sign, then only words and numbers: "+ve", "-5%", "+1 (555) 0100". A spreadsheet would spoil
# these, but could do no more.
_INERT = re.compile(r"[-+][\w .,%/+\-°$€£¥()]*")
_CALL_OR_CELL = re.compile(r"[^\W\d][\d_. ]*\(|(?<![^\W\d])[A-Za-z]{1,3}\$?\d")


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
        raise InputError(f"Predictions are written as CSV, not {suffix}. Name a .csv or .tsv file.")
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
