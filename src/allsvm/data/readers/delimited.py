"""CSV and its relatives: which separator, and the rows of cells.

Arrow reads the long regular stretches of a file. Python's `csv` reads the rest, since it alone
takes rows of any width and tells on which line each starts.
"""

import csv
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from allsvm.data.cells import matches
from allsvm.data.raw_table import MAX_COLUMNS
from allsvm.data.readers.layout import is_numeric, usual_width
from allsvm.data.readers.streams import MAX_LINE, next_lines
from allsvm.data.readers.text_rows import RegularRows, TextRow, TextRows
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

TABS = "\t+"  # as many as it takes to align the columns
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " ", "tabs": TABS}
# Arrow reads this much in a call. One irregular line sends all of it to the slower `csv`.
STRETCH_CHARACTERS = 4_000_000


def read_rows(
    head: list[str], rest: Iterator[str], source: str, separator: str | None
) -> tuple[str, TextRows]:
    """The separator, and each row with the number of the line where it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    if hint := re.fullmatch(r'"?sep=(.)"?', head[0].rstrip("\r\n"), re.IGNORECASE):
        head, separator = ["", *head[1:]], separator or hint[1]
    separator = separator and (SEPARATORS | {"\\t": "\t"}).get(separator, separator)
    if separator not in (None, TABS) and not re.fullmatch(r'[^"\r\n]', str(separator)):
        raise InputError(
            f"The separator is one character or one of {', '.join(SEPARATORS)}, "
            f"not {shown(separator)}."
        )
    # Programs that write tabs often use no quoting, and then a quote is just a character.
    forms = [(mark, True) for mark in SEPARATORS.values()] + [("\t", False)]
    if separator:
        forms = [(separator, True)] + [(separator, False)] * (separator == "\t")
    elif not any("\t\t" in line.strip() for line in head):
        forms.remove((TABS, True))
    scores = [_regularity(head, source, *form) for form in forms]
    if max(scores) > 0 or separator:
        separator, quoted = forms[scores.index(max(scores))]
    else:
        separator, quoted = ",", True  # one column
    return separator, _all_rows(head, rest, source, separator, quoted)


def _all_rows(
    lines: list[str], rest: Iterator[str], source: str, separator: str, quoted: bool
) -> TextRows:
    start = 1
    while lines:
        # The last row with content goes by itself, as it may hold totals.
        last = next((at for at in reversed(range(len(lines))) if re.search(r"\w", lines[at])), 0)
        if start > 1 and (columns := _columns(lines[:last], separator, quoted)):
            yield RegularRows(start + np.arange(last), columns)
            start, lines = start + last, lines[last:]
        start = yield from _rows(lines, rest, start, source, separator, quoted)
        lines = next_lines(rest, max(STRETCH_CHARACTERS, 200 * min(len(lines[-1]), 400_000)))


def _columns(lines: list[str], separator: str, quoted: bool) -> list[pa.Array] | None:
    """The lines in columns, if each is one row and `csv` would surely read it the same."""
    if not lines or separator in (" ", TABS) or not separator.isascii():
        return None
    text, mark = "".join(lines), f"\\x{ord(separator):02x}"
    if quoted and '"' in text:
        cell = rf'("([^"]|"")*"|[^"{mark}]*)'
        if not matches(pa.array(lines), rf"^{cell}({mark}{cell})*[\r\n]*$").all():
            return None
    width = len(next(_rows(lines[:1], iter(()), 1, "", separator, quoted)).cells)
    if not 0 < width <= MAX_COLUMNS or text.startswith("\ufeff"):
        return None
    names = [str(position) for position in range(width)]
    data = text.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=quoted and '"'),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if f"{separator} " in text or any(line[0] == " " for line in lines):
        return None if '"' in text else [pc.ascii_ltrim(column, " ") for column in columns]
    return columns


def _rows(
    lines: list[str], rest: Iterator[str], start: int, source: str, separator: str, quoted: bool
) -> Generator[TextRow, None, int]:
    """The rows that begin in `lines`, the last perhaps ending in `rest`; then the next line."""
    text: Iterator[str] = chain(lines, rest)
    if separator == " ":
        text = (line.strip().replace("\t", " ") + "\n" for line in text)
    elif separator == TABS:
        text, separator = (re.sub(r"\t[\t ]*", "\t", line.strip()) + "\n" for line in text), "\t"
    reader = csv.reader(
        text,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,  # or one stray quote would swallow the rows after it
    )
    while (done := reader.line_num) < len(lines):
        try:
            yield TextRow(start + done, next(reader))
        except csv.Error:
            raise InputError(
                f"{source}, line {start + done}: a quoted value does not end properly. Close the "
                'quote just before the separator, and write a quote inside a value twice ("").'
            ) from None
    return start + done


def _regularity(head: list[str], source: str, separator: str, quoted: bool) -> float:
    """How many of the first lines fall in rows of one width, of at least two cells."""
    rows = []
    with suppress(InputError):  # The sample may end inside a quoted value.
        for _, cells in _rows(head, iter(()), 1, source, separator, quoted):
            if any(map(str.strip, cells)):
                rows.append(cells)
    if not rows or (width := usual_width(rows)) < 2:
        return 0
    regular = [cells for cells in rows if len(cells) == width]
    score = sum(1 + quoted * "".join(cells).count("\n") for cells in regular)
    if separator != " ":
        return score
    # Spaces also stand between words, and after other separators: they win only as a last resort.
    last = regular[-1]
    is_table = 2 * sum(is_numeric(cell) and "," not in cell for cell in last) >= width
    return 0.5 * (is_table and 2 * len(regular) > len(rows))
