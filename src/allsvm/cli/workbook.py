"""Writing an Excel workbook in which text stays text."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from allsvm.cli.prediction_columns import Columns, Figures, TableWriter
from allsvm.errors import InputError
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import shown

# Excel's limits. The rows include the header.
MAX_ROWS, MAX_COLUMNS, MAX_CHARACTERS = 1_048_576, 16_384, 32_767
# The format writes a character that XML cannot hold as _x0007_, and so too the first underscore of
# a text that merely looks like that.
_TO_ESCAPE = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|\r(?!\n)|_(?=x[0-9A-Fa-f]{4}_)"
)


@contextmanager
def workbook_writer(path: str) -> Iterator[TableWriter]:
    """Rows wait in a temporary file, and take the place of `path` only once all are there."""
    workbook, n_rows = Workbook(write_only=True), 0
    sheet = workbook.create_sheet("predictions")
    sheet.freeze_panes, as_text = "A2", partial(_text_cell, sheet)

    def write(columns: Columns) -> None:
        nonlocal n_rows
        cells = [
            each.cells(float, as_text) if isinstance(each, Figures) else map(as_text, each)
            for each in columns.values()
        ]
        if not n_rows:
            _check_size(len(columns), MAX_COLUMNS, "columns")
            sheet.append(list(map(as_text, columns)))
            n_rows = 1
        n_rows += len(next(iter(columns.values())))
        _check_size(n_rows - 1, MAX_ROWS - 1, "rows below its header")
        for row in zip(*cells, strict=True):
            sheet.append(row)

    try:
        yield write
    except BaseException:
        sheet.close()  # Or it would complain when it is collected.
        raise
    with atomic_write(path) as file:
        workbook.save(file)


def _check_size(found: int, most: int, things: str) -> None:
    if found > most:
        raise InputError(f"A workbook's sheet holds {most:,} {things}. Name a .csv file instead.")


def _text_cell(sheet: Any, text: str) -> Any:
    if not text:
        return None
    plain = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(plain) > MAX_CHARACTERS:
        raise InputError(
            f"A workbook's cell holds {MAX_CHARACTERS:,} characters, and {shown(text)} has "
            "more. Name a .csv file instead."
        )
    cell = WriteOnlyCell(sheet, plain)
    # openpyxl takes =1+1 for a formula and #N/A for an error. The format keeps it text in Excel
    # even after somebody edits the cell.
    cell.data_type, cell.number_format = "s", "@"
    return cell
