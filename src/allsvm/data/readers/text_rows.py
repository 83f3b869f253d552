"""From rows of text cells, of a CSV file or a worksheet, to tables of a bounded size."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data.raw_table import RawTable, check_width, column_names
from allsvm.data.readers.layout import ExpectedNames, Layout, find_layout, is_numeric
from allsvm.data.readers.streams import CHUNK_CHARACTERS, rows_a_chunk
from allsvm.errors import InputError
from allsvm.runtime.messages import counted, first_few, note

_HEAD_ROWS, _HEAD_CELLS = 300, 200_000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|summe|gesamt|average|mean", re.IGNORECASE)


class TextRow(NamedTuple):
    line: int
    cells: list[str]

    @property
    def is_filled(self) -> bool:
        return any(map(str.strip, self.cells))


@dataclass(frozen=True)
class RegularRows:
    """Many rows of one width, already in columns. A reader may give these after the first rows."""

    lines: np.ndarray
    columns: list[pa.Array]

    def rows(self) -> Iterator[TextRow]:
        cells = zip(*(column.to_pylist() for column in self.columns), strict=True)
        return map(TextRow, self.lines.tolist(), map(list, cells))

    def are_all_data(self, headings: list[str]) -> bool:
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


TextRows = Iterator[TextRow | RegularRows]


def _has_text(column: pa.Array) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0


def tables_of(
    rows: TextRows, template: RawTable, header: bool | None, names: ExpectedNames
) -> Iterator[RawTable]:
    """The data rows in chunks. `template` is a table without rows that describes the file."""
    start, rest = _head(rows, template.source)
    head = [row for row in start if row.is_filled]
    if template.notation.workbook:  # A sheet does not store the empty cells that end a row.
        width = max(len(cells) for _, cells in head)
        for _, cells in head:
            cells += [""] * (width - len(cells))
    layout = find_layout([cells for _, cells in head], header, names, template.rules.read_as)
    if skipped := [n for at, (n, _) in enumerate(head[: layout.first_data]) if at != layout.header]:
        _note_skipped(template, skipped, layout.others)

    data, headings = head[layout.first_data :], _headings(head, layout)
    preamble = [cells for _, cells in head[: layout.first_data]]
    template = replace(template, has_header=layout.header is not None, preamble=preamble)

    above = 0 if not layout.first_data else head[layout.first_data - 1].line
    body = _unpacked_if_irregular(chain((row for row in start if row.line > above), rest), headings)
    body = _without_totals(_without_empty(body, len(headings), template), data, template)
    body = _of_full_width(body, headings, template)
    yield from _chunks(body, template, column_names(headings, template.source))


def _headings(head: list[TextRow], layout: Layout) -> list[str]:
    """One for each column of data, and "" where the file gives none."""
    data = head[layout.first_data :]
    headings = [""] * layout.width if layout.header is None else head[layout.header].cells
    if data and all(len(cells) == len(headings) + 1 for _, cells in data):
        if any(cells[-1].strip() for _, cells in data):
            headings = ["", *headings]  # R writes no heading over the row names.
    elif len(headings) > layout.width and not "".join(headings[layout.width :]).strip():
        headings = headings[: layout.width]
    width, rows = len(headings), [headings, *(cells for _, cells in head)]
    while width > 1 and not any("".join(cells[width - 1 : width]).strip() for cells in rows):
        width -= 1
    return headings[:width]


def _head(rows: TextRows, source: str) -> tuple[list[TextRow], TextRows]:
    """The first rows, empty ones included, and the others."""
    head: list[TextRow] = []
    n_cells = n_filled = 0
    for row in rows:
        if isinstance(row, RegularRows):
            rows = chain([row], rows)
            break
        check_width(len(row.cells), source)
        if n_filled or row.is_filled:
            head.append(row)
            n_cells, n_filled = n_cells + len(row.cells), n_filled + row.is_filled
        if len(head) == _HEAD_ROWS or (n_cells > _HEAD_CELLS and n_filled >= 8):
            break
    if not head:
        raise InputError(f"{source} is empty.")
    return head, rows


def _unpacked_if_irregular(rows: TextRows, headings: list[str]) -> TextRows:
    for row in rows:
        if isinstance(row, RegularRows) and not row.are_all_data(headings):
            yield from row.rows()
        else:
            yield row


def _without_empty(rows: TextRows, width: int, template: RawTable) -> TextRows:
    """An empty row amid the data is noted, as later rows no longer line up with the file's."""
    # In a file of one column, "" is how a program writes a row whose value is missing.
    missing_value = [""] if width == 1 and not template.notation.workbook else None
    first = waiting = count = 0
    for row in rows:
        if isinstance(row, RegularRows) or row.is_filled or row.cells == missing_value:
            count, waiting = count + waiting, 0
            yield row
        elif row.cells or width == 1:
            first, waiting = first or row.line, waiting + 1
    if count:
        place = f"{template.place_name} {first}"
        note(f"{template.source}: skipped {counted(count, 'empty row')}, the first at {place}.")


def _without_totals(rows: TextRows, head: list[TextRow], template: RawTable) -> TextRows:
    """Drops a last row such as "Total, 12, 40", whose first word could pass for a label."""
    held = None
    for row in rows:
        if held:
            yield held
        held = row
    if isinstance(held, TextRow) and len(head) > 2 and held.is_filled:
        word, *sums = (cell.strip() for cell in held.cells if cell.strip())
        is_a_value = any(word in map(str.strip, row.cells) for row in head if row is not held)
        if _TOTAL.fullmatch(word) and sums and all(map(is_numeric, sums)) and not is_a_value:
            _note_skipped(template, [held.line], "totals")
            return
    if held:
        yield held


def _of_full_width(rows: TextRows, headings: list[str], template: RawTable) -> TextRows:
    """Rows of exactly the table's width. Any other is a comment, a footer or an error."""
    width = len(headings)
    comments: list[int] = []
    footer: list[TextRow] = []

    def refuse(line: int, cells: list[str]) -> NoReturn:
        way_out = "Fix the row; a value that holds the separator needs quotes."
        if template.notation.separator == "\t" and "" in (*cells[:-1], *headings[1:]):
            way_out = (
                "Fix the row. If tabs are doubled to align the columns, pass --separator tabs, "
                "and write a missing value as ?."
            )
        raise InputError(
            f"{template.source}, {template.place_name} {line}: expected {width} cells, found "
            f"{len(cells)}. {way_out}"
        )

    for row in rows:
        if not isinstance(row, RegularRows):
            line, cells = row
            may_resize = template.notation.workbook or len(cells) > width
            if may_resize and not "".join(cells[width:]).strip():
                cells = cells[:width] + [""] * (width - len(cells))
                row = TextRow(line, cells)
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
        _note_skipped(template, skipped, "a comment, a footer or the header again")


def _chunks(rows: TextRows, template: RawTable, names: list[str]) -> Iterator[RawTable]:
    most_rows = rows_a_chunk(len(names))
    most_characters = max(CHUNK_CHARACTERS, 4000 * len(names))
    lines: list[int] = []
    flat: list[str] = []
    n_characters, any_given = 0, False
    for row in rows:
        if not isinstance(row, RegularRows):
            lines.append(row.line)
            flat += row.cells
            n_characters += len("".join(row.cells))
            if len(lines) < most_rows and n_characters < most_characters:
                continue
        table = _table(template, names, lines, flat)
        if isinstance(row, RegularRows):
            pairs = zip(table.columns.items(), row.columns, strict=False)
            columns = {name: pa.concat_arrays([start, end]) for (name, start), end in pairs}
            table = replace(table, columns=columns, places=np.append(table.places, row.lines))
        yield table
        lines, flat, n_characters, any_given = [], [], 0, True
    if lines or not any_given:
        yield _table(template, names, lines, flat)


def _note_skipped(template: RawTable, lines: list[int], what: str) -> None:
    places = f"{template.place_name}{'s' * (len(lines) > 1)} {first_few(map(str, lines), 5)}"
    note(f"{template.source}: skipped {places} as {what}.")


def _table(template: RawTable, names: list[str], lines: list[int], flat: list[str]) -> RawTable:
    by_row = pa.array(flat, pa.large_string())
    by_column = by_row.take(np.arange(len(flat)).reshape(len(lines), len(names)).T.ravel())
    columns = {name: by_column.slice(at * len(lines), len(lines)) for at, name in enumerate(names)}
    return replace(template, columns=columns, places=np.array(lines, dtype=np.int64))
