"""How a table lies in a sheet: titles, the header, units, then a row for each sample.

Orange's tables have a row of types and a row of roles below the names. A transposed table has a
sample in each column, as tables of genes often do, and is recognised only to be refused.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data.cell_values import is_number
from allsvm.data.cells import MISSING_NUMBER, each_distinct, name_key, without_missing
from allsvm.data.raw_table import RawTable
from allsvm.data.read_as import have_meanings
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

LABEL_NAMES = {"class", "label", "labels", "target", "y", "category", "type", "species", "outcome"}
_WORDS = re.compile(r"[^\W\d]\S*( \D\S*)*")  # "class 2" or "about 7" could be a faulty number
_NUMBER_OR_DATE = re.compile(r"([<>≤≥]=? ?)?[-+−(]?[$€£¥₹]?[.,]?\d[\d.,'’\s/:eETZ+-]*[%$€£)]?")

# Names that are expected in a header, which help to find it. None if no header is expected.
ExpectedNames = Collection[str] | None
_MOST_TITLES = 6
_TYPES = {"discrete", "continuous", "string", "text", "time", "basket", "d", "c", "s", "t"}
_ROLES = {"class": "class", "c": "class"} | dict.fromkeys(
    ("meta", "m", "ignore", "i", "weight", "w"), "other"
)
_TRANSPOSE = (
    "transpose the table so that each sample is a row, with Paste Special in a spreadsheet or "
    ".T in pandas"
)
_FEWEST_SAMPLES = 4


@dataclass(frozen=True)
class Layout:
    """Positions among the rows that are not empty."""

    header: int | None
    first_data: int
    width: int
    others: str = "a title or units"  # what the other rows above the data are


def is_numeric(cell: str) -> bool:
    return _NUMBER_OR_DATE.fullmatch(cell) is not None


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest length among the later rows, where no title can be."""
    counts = Counter(len(row) for row in rows[len(rows) // 2 :])
    return max(counts, key=lambda width: (counts[width], width))


def find_layout(
    rows: list[list[str]], header: bool | None, names: ExpectedNames, meanings: Mapping[str, str]
) -> Layout:
    """`header` is the user's word on whether there is one, and `meanings` are from `read_as`."""
    if header is not False and (declared := _orange_layout(rows)):
        return declared
    if meanings:  # A row of words that stand for numbers must not pass for a header or for units.
        pairs = (zip(row, have_meanings(row, meanings), strict=True) for row in rows)
        rows = [["0" if has_meaning else cell for cell, has_meaning in row] for row in pairs]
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
        values = [float(row[at].replace(",", ".")) for at in numeric if is_numeric(row[at])]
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


def _orange_layout(rows: Sequence[Sequence[str]]) -> Layout | None:
    """Where Orange's header stands among a file's first rows that are not empty, if it has one."""
    for at in range(1, min(len(rows) - 1, _MOST_TITLES + 2)):
        types = [cell.strip() for cell in rows[at]]
        has_roles = _are_types_and_roles(types, rows[at + 1])
        is_sure = _is_spelled_out(types) or (has_roles and "class" in rows[at + 1])
        only_types = len(types) > 1 and set(types) <= _TYPES and (is_sure or len(rows) > 20)
        if (has_roles or only_types) and all(rows[at - 1][:2]):
            end = at + 1 + has_roles
            pairs = (pair for row in rows[end:] for pair in zip(types, row, strict=False))
            # Words that come again in their columns are data.
            if (is_sure and has_roles) or not any(kind == cell != "" for kind, cell in pairs):
                return Layout(at - 1, end, len(rows[at - 1]), "Orange's types and roles")
    return None


def _is_spelled_out(types: Sequence[str]) -> bool:
    return "discrete" in types or "continuous" in types


def _are_types_and_roles(types: Sequence[str], below: Sequence[str]) -> bool:
    if _is_spelled_out(types) and "class" in below:
        return True
    # In place of "discrete", a column may list its values.
    if not all(cell in _TYPES or " " in cell or not cell for cell in types):
        return False
    flags = " ".join(below).split()
    are_roles = all(flag in _ROLES or re.fullmatch(r"\S+=\S*", flag) for flag in flags)
    has_gap = "" in below or len(below) < len(types)
    return are_roles and ("class" in flags or (has_gap and not _TYPES.isdisjoint(types)))


def orange_roles(preamble: Sequence[Sequence[str]], names: Sequence[str]) -> dict[str, str]:
    """The columns that Orange's header says are no features, each as "class" or "other"."""
    if len(preamble) < 3 or not _are_types_and_roles(*preamble[-2:]):
        return {}
    return {
        name: _ROLES[flag]
        for name, flags in zip_longest(names, preamble[-1][: len(names)], fillvalue="")
        for flag in flags.split()
        if flag in _ROLES
    }


def transposed_hint(table: RawTable) -> str:
    """A sentence for an error that a transposed table would also cause."""
    return f" If the samples are in columns, {_TRANSPOSE}." if _has_named_rows(table) else ""


def check_samples_are_rows(table: RawTable, target: str | None, regress: bool) -> None:
    """Refuse a table whose labels are in a row, unless a column is named as holding them."""
    names = list(table.columns)
    keys = {name_key(target)} if target else LABEL_NAMES
    if (target or "").isdecimal() or not _has_named_rows(table):
        return
    if keys.intersection(map(name_key, names[1:] if target else names[-1:])):
        return
    last = table.text(names[-1])
    words = np.flatnonzero(~is_number(last) & without_missing(last).is_valid())
    if len(words) > max(1, len(table) / 2):
        return
    headings = each_distinct(table.text(names[0]), name_key)
    named = np.flatnonzero(pc.is_in(headings, pa.array(keys, headings.type)))
    rows = [
        [column[0].as_py() for column in map(table.rows(slice(at, at + 1)).text, names)]
        for at in {*named[:3].tolist(), *words[:3].tolist()}
    ]
    for heading, *labels in filter(None, [*table.preamble, *rows]):
        is_named = name_key(heading) in keys
        are_labels = (is_named and regress) or _are_classes(labels, is_named)
        if len(labels) == len(names) - 1 and are_labels:
            row = f"the row {shown(heading)}" if heading.strip() else "a row without a name"
            raise InputError(
                f"{table.source} seems to have its samples in columns, as {row} "
                f"holds labels. If so, {_TRANSPOSE}. If not, name their column with --target."
            )


def check_names_are_headings(table: RawTable, features: Sequence[str]) -> None:
    """Refuse a later file that has the model's features down its first column."""
    first = next(iter(table.columns.values()))
    if len(features) < 2 or set(features) <= set(table.columns) or first.type != pa.large_string():
        return
    if len(set(features).intersection(first.to_pylist())) > len(features) / 2:
        raise InputError(f"{table.source} has its samples in columns. To read it, {_TRANSPOSE}.")


def _has_named_rows(table: RawTable) -> bool:
    if len(table.columns) <= _FEWEST_SAMPLES or table.form == "NumPy":
        return False
    first = next(iter(table.columns.values()))
    if not (pa.types.is_string(first.type) or pa.types.is_large_string(first.type)):
        return False
    return len(first.unique()) > 0.9 * len(first) and is_number(first[:200]).mean() < 0.5


def _are_classes(labels: Sequence[str], is_named: bool) -> bool:
    counts = Counter(label.strip() for label in labels)
    if is_named:
        return 1 < len(counts) <= 0.6 * len(labels)
    are_words = not any(is_numeric(text) or text.lower() in MISSING_NUMBER for text in counts)
    return are_words and len(counts) > 1 and min(counts.values()) > 1
