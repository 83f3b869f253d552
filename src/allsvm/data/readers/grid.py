"""From rows of text cells, of a CSV file or a worksheet, to tables of a bounded size."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import read_as
from allsvm.data.columns import note
from allsvm.data.readers import orange
from allsvm.data.readers.layout import Names, find_layout, is_numeric
from allsvm.data.table import Table, check_width, column_names
from allsvm.errors import InputError

Row = tuple[int, list[str]]  # a line number, and the cells
CHUNK_CELLS = 1_000_000
CHUNK_CHARACTERS = 16_000_000
_HEAD_ROWS, _HEAD_CELLS = 300, 200_000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt|average|mean", re.IGNORECASE)


@dataclass(frozen=True)
class Block:
    """Many rows of one width, already in columns. A reader may give these after the first rows."""

    lines: np.ndarray
    columns: list[pa.Array]

    def rows(self) -> Iterator[Row]:
        cells = zip(*(column.to_pylist() for column in self.columns), strict=True)
        return zip(self.lines.tolist(), map(list, cells), strict=True)

    def is_plain(self, headings: list[str]) -> bool:
        """Whether every row is data: none is empty, too long, too short or the header again."""
        width = len(headings)
        if len(self.columns) < width or any(_has_text(c).any() for c in self.columns[width:]):
            return False
        filled = np.zeros(len(self.lines), bool)
        for column in self.columns:
            filled |= _has_text(column)
            if filled.all():
                break
        pairs = zip(self.columns, headings, strict=False)
        return bool(filled.all()) and not all(pc.any(pc.equal(*pair)).as_py() for pair in pairs)


def _has_text(column: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def tables_of(
    rows: Iterable[Row | Block], blank: Table, header: bool | None, names: Names
) -> Iterator[Table]:
    """The data rows in chunks. `blank` is a table without rows that describes the file."""
    start, rest = _head(iter(rows), blank.source)
    head = list(filter(_is_filled, start))
    if blank.notation.workbook:  # A sheet does not store the empty cells that end a row.
        width = max(len(cells) for _, cells in head)
        for _, cells in head:
            cells += [""] * (width - len(cells))
    declared = None if header is False else orange.find_layout([cells for _, cells in head])
    layout = declared or find_layout([_as_read(cells, blank) for _, cells in head], header, names)
    if skipped := [n for at, (n, _) in enumerate(head[: layout.first_data]) if at != layout.header]:
        _note_skipped(
            blank, skipped, "Orange's types and roles" if declared else "a title or units"
        )

    data = head[layout.first_data :]
    headings = [""] * layout.width if layout.header is None else head[layout.header][1]
    if data and all(len(cells) == len(headings) + 1 for _, cells in data):
        if any(cells[-1].strip() for _, cells in data):
            headings = ["", *headings]  # R writes no heading over the row names.
    elif len(headings) > layout.width and not "".join(headings[layout.width :]).strip():
        headings = headings[: layout.width]
    width = len(headings)
    while width > 1 and not any("".join(cells[width - 1 : width]).strip() for _, cells in head):
        if headings[width - 1].strip():
            break
        width -= 1
    headings = headings[:width]
    names = column_names(headings, blank.source)
    preamble = [cells for _, cells in head[: layout.first_data]]
    blank = replace(blank, has_header=layout.header is not None, preamble=preamble)

    above = 0 if not layout.first_data else head[layout.first_data - 1][0]
    body = _opened_if_odd(chain((row for row in start if row[0] > above), rest), headings)
    body = _without_totals(_without_empty(body, width, blank), data, blank)
    yield from _chunks(_regular(body, headings, blank), blank, names)


def _as_read(cells: list[str], blank: Table) -> list[str]:
    """A row of words that stand for numbers must not pass for a header or for units."""
    if not blank.rules.read_as:
        return cells
    are_numbers = read_as.have_meanings(cells, blank.rules.read_as)
    return ["0" if is_number else cell for cell, is_number in zip(cells, are_numbers, strict=True)]


def _head(rows: Iterator[Row | Block], source: str) -> tuple[list[Row], Iterator[Row | Block]]:
    """The first rows, empty ones included, and the others."""
    head: list[Row] = []
    n_cells = n_filled = 0
    for row in rows:
        if isinstance(row, Block):
            rows = chain([row], rows)
            break
        check_width(len(row[1]), source)
        if n_filled or _is_filled(row):
            head.append(row)
            n_cells, n_filled = n_cells + len(row[1]), n_filled + _is_filled(row)
        if len(head) == _HEAD_ROWS or (n_cells > _HEAD_CELLS and n_filled >= 8):
            break
    if not head:
        raise InputError(f"{source} is empty.")
    return head, rows


def _opened_if_odd(rows: Iterable[Row | Block], headings: list[str]) -> Iterator[Row | Block]:
    for row in rows:
        if isinstance(row, Block) and not row.is_plain(headings):
            yield from row.rows()
        else:
            yield row


def _without_empty(rows: Iterator[Row | Block], width: int, blank: Table) -> Iterator[Row | Block]:
    """An empty row amid the data is noted, as later rows no longer line up with the file's."""
    # In a file of one column, "" is how a program writes a row whose value is missing.
    missing_value = [""] if width == 1 and not blank.notation.workbook else None
    first = waiting = count = 0
    for row in rows:
        if isinstance(row, Block) or _is_filled(row) or row[1] == missing_value:
            count, waiting = count + waiting, 0
            yield row
        elif row[1] or width == 1:
            first, waiting = first or row[0], waiting + 1
    if count:
        rows_skipped = f"{count:,} empty row{'s' * (count > 1)}"
        note(f"{blank.source}: skipped {rows_skipped}, the first at {blank.place_name} {first}.")


def _without_totals(
    rows: Iterator[Row | Block], head: list[Row], blank: Table
) -> Iterator[Row | Block]:
    """Drops a last row such as "Total, 12, 40", whose first word could pass for a label."""
    held = None
    for row in rows:
        if held:
            yield held
        held = row
    if isinstance(held, tuple) and len(head) > 2 and _is_filled(held):
        word, *sums = (cell.strip() for cell in held[1] if cell.strip())
        is_a_value = any(word in map(str.strip, row[1]) for row in head if row is not held)
        if _TOTAL.fullmatch(word) and sums and all(map(is_numeric, sums)) and not is_a_value:
            _note_skipped(blank, [held[0]], "totals")
            return
    if held:
        yield held


def _regular(
    rows: Iterator[Row | Block], headings: list[str], blank: Table
) -> Iterator[Row | Block]:
    """Rows of exactly the table's width. Any other is a comment, a footer or an error."""
    width = len(headings)
    comments: list[int] = []
    footer: list[Row] = []

    def refuse(line: int, cells: list[str]) -> NoReturn:
        way_out = "Fix the row; a value that holds the separator needs quotes."
        if blank.notation.separator == "\t" and "" in (*cells[:-1], *headings[1:]):
            way_out = (
                "Fix the row. If tabs are doubled to align the columns, pass --separator tabs, "
                "and write a missing value as ?."
            )
        raise InputError(
            f"{blank.source}, {blank.place_name} {line}: expected {width} cells, found "
            f"{len(cells)}. {way_out}"
        )

    for row in rows:
        if not isinstance(row, Block):
            line, cells = row
            may_resize = blank.notation.workbook or len(cells) > width
            if may_resize and not "".join(cells[width:]).strip():
                cells = cells[:width] + [""] * (width - len(cells))
                row = line, cells
            is_header_again = cells == headings and width > 1  # as where two files were joined
            if is_header_again or (len(cells) != width and cells[0].startswith("# ")):
                comments.append(line)
                continue
            if len(cells) == 1 < width and not is_numeric(cells[0].strip()) and len(footer) < 20:
                footer.append(row)
                continue
            if len(cells) != width:
                refuse(*(footer[0] if footer else row))
        if footer:
            refuse(*footer[0])
        yield row
    if skipped := comments + [line for line, _ in footer]:
        _note_skipped(blank, skipped, "a comment, a footer or the header again")


def _chunks(rows: Iterator[Row | Block], blank: Table, names: list[str]) -> Iterator[Table]:
    # Each column of each chunk has a fixed cost, so wide tables get a minimum of rows.
    most_rows = max(200, CHUNK_CELLS // len(names))
    most_characters = max(CHUNK_CHARACTERS, 4000 * len(names))
    lines: list[int] = []
    flat: list[str] = []
    n_characters, any_given = 0, False
    for row in rows:
        if not isinstance(row, Block):
            lines.append(row[0])
            flat += row[1]
            n_characters += len("".join(row[1]))
            if len(lines) < most_rows and n_characters < most_characters:
                continue
        table = _table(blank, names, lines, flat)
        if isinstance(row, Block):
            pairs = zip(table.columns.items(), row.columns, strict=False)
            columns = {name: pa.concat_arrays([start, end]) for (name, start), end in pairs}
            table = replace(table, columns=columns, places=np.append(table.places, row.lines))
        yield table
        lines, flat, n_characters, any_given = [], [], 0, True
    if lines or not any_given:
        yield _table(blank, names, lines, flat)


def _note_skipped(blank: Table, lines: list[int], what: str) -> None:
    places = ", ".join(map(str, lines[:5])) + (
        f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    )
    note(f"{blank.source}: skipped {blank.place_name}{'s' * (len(lines) > 1)} {places} as {what}.")


def _table(blank: Table, names: list[str], lines: list[int], flat: list[str]) -> Table:
    by_row = pa.array(flat, pa.large_string())
    by_column = by_row.take(np.arange(len(flat)).reshape(len(lines), len(names)).T.ravel())
    columns = {name: by_column.slice(at * len(lines), len(lines)) for at, name in enumerate(names)}
    return replace(blank, columns=columns, places=np.array(lines, dtype=np.int64))
