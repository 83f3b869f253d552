"""Finding the table among a sheet's first rows: titles, the header, units, then data."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from allsvm.data.cells import MISSING_NUMBER
from allsvm.data.spelling import name_key

LABEL_NAMES = {"class", "label", "labels", "target", "y", "category", "type", "species", "outcome"}
_WORDS = re.compile(r"[^\W\d]\S*( \D\S*)*")  # "class 2" or "about 7" could be a faulty number
_NUMBER_OR_DATE = re.compile(r"([<>≤≥]=? ?)?[-+−(]?[$€£¥₹]?[.,]?\d[\d.,'’\s/:eETZ+-]*[%$€£)]?")

# Names that are expected in a header, which help to find it. None if no header is expected.
ExpectedNames = Collection[str] | None


@dataclass(frozen=True)
class Layout:
    """Positions among the rows that are not empty."""

    header: int | None
    first_data: int
    width: int


def is_numeric(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest length among the later rows, where no title can be."""
    counts = Counter(len(row) for row in rows[len(rows) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def find_layout(rows: list[list[str]], header: bool | None, names: ExpectedNames) -> Layout:
    """`header` is the user's word on whether there is one."""
    rows = [[cell.strip() for cell in row] for row in rows]
    width = usual_width(rows)
    body = [row for row in rows[len(rows) // 2 :] if len(row) == width]
    numeric = [at for at, column in enumerate(zip(*body, strict=True)) if _mostly_numeric(column)]
    usual_fill = float(np.median([_filled(row) for row in body]))

    def is_full(row: list[str]) -> bool:
        return _filled(row) > usual_fill / 2 and len(row) >= min(width - 1, usual_fill)

    def is_data(row: list[str]) -> bool:
        if not numeric:
            return is_full(row) and _filled(row) >= usual_fill
        cells = [row[at] for at in numeric if at < len(row)]
        return is_full(row) and _mostly_numeric(cells)

    first = next((at for at, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    above = [at for at in range(first) if is_full(rows[at])]
    found = None if header is False else _row_with_names(rows[: first + 3], names or ())
    if found is None and header is not False:
        # Rows of units or of group names repeat themselves, and column names do not.
        best = max(above, key=lambda at: _distinct(rows[at]), default=None)
        is_complete = best is not None and _distinct(rows[best]) >= 0.9 * _filled(rows[first])
        if numeric and is_complete:
            found = best
        elif _is_header(rows[first], rows[first + 1 :], numeric, expected=names is not None):
            found = best if is_complete else first
        else:
            found = first if best is None and header else best
    if found is None:
        while first and len(rows[first - 1]) == width and _could_be_data(rows[first - 1], numeric):
            first -= 1
        return Layout(None, first, width)
    start = found + 1
    while start < min(found + 3, len(rows) - 1) and _is_units(rows, start, numeric):
        start += 1
    return Layout(found, start, width)


def _filled(row: Sequence[str]) -> int:
    return len(row) - row.count("")


def _distinct(row: Sequence[str]) -> int:
    return len(set(row) - {""})


def _mostly_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING_NUMBER]
    return 2 * sum(map(is_numeric, present)) > len(present)


def _could_be_data(row: list[str], numeric: list[int]) -> bool:
    cells = [row[at] for at in numeric if row[at].lower() not in MISSING_NUMBER]
    return all(map(is_numeric, cells)) and (bool(cells) or _filled(row[1:]) > 0)


def _row_with_names(rows: list[list[str]], names: Collection[str]) -> int | None:
    keys = {name_key(name) for name in names}
    counts = [len(keys.intersection(map(name_key, filter(None, row)))) for row in rows if keys]
    return counts.index(max(counts)) if counts and 2 * max(counts) > len(keys) else None


def _recurs(row: list[str], below: list[list[str]]) -> bool:
    """Whether half of the row's cells come again in their columns, as data does."""
    below = [other for other in below if len(other) == len(row)]
    if len(row) > 1:  # A whole row that comes again may be the header of a second file.
        below = [other for other in below if other != row]
    again = [any(other[at] == cell for other in below) for at, cell in enumerate(row) if cell]
    return 2 * sum(again) >= len(again) and any(again)


def _is_header(row: list[str], below: list[list[str]], numeric: list[int], expected: bool) -> bool:
    """For the first row that has the form of data. Names can be numbers, such as wavelengths."""
    if below and len(row) >= 3 and row == [str(position) for position in range(len(row))]:
        return True  # pandas's names for the columns of an array
    if not expected:
        return False
    if not numeric:
        return not _recurs(row, below)
    for at in (0, max(at for at, cell in enumerate(row) if cell)):
        word = row[at].lower()
        if at in numeric:
            if _WORDS.fullmatch(word) and word not in {*MISSING_NUMBER, "inf", "infinity"}:
                return True
        elif word in {*LABEL_NAMES, "id", "sample", "name"} and all(
            other[at : at + 1] != [row[at]] for other in below
        ):
            return True
    if not _is_axis(row, numeric):
        return False
    return 2 * sum(_is_axis(other, numeric) for other in below[:10]) < len(below[:10])


def _is_axis(row: list[str], numeric: list[int]) -> bool:
    """Whether the row's numbers step evenly, or run one way for longer than chance allows."""
    try:
        values = np.array(
            [float(row[at].replace(",", ".")) for at in numeric if is_numeric(row[at])]
        )
    except (ValueError, IndexError):
        return False
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    even = len(values) >= 5 and np.allclose(steps, steps[0])
    return (even or len(values) >= 10) and bool((steps > 0).all() or (steps < 0).all())


def _is_units(rows: list[list[str]], position: int, numeric: list[int]) -> bool:
    """Words such as "cm" over the numbers, and nothing that belongs among the data."""
    row = rows[position]
    cells = [row[at] for at in numeric if at < len(row) and row[at]]
    if any(is_numeric(cell) or re.search(r"^\W*\d+(?![/^])|\s\d+$", cell) for cell in cells):
        return False
    if all(cell.lower() in MISSING_NUMBER - {"-"} for cell in cells):
        return False
    others = {at: cell for at, cell in enumerate(row) if cell not in ("", "-")}
    return not any(
        other[at : at + 1] == [cell]
        for other in rows[position + 1 :]
        for at, cell in others.items()
    )
