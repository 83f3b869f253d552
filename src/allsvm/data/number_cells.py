"""Cells as numbers, however a person or a spreadsheet wrote them: 1.234,5 or (12 €) or 45 %."""

import shlex
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import read_as
from allsvm.data.cells import contains, each_distinct, matches, without_missing
from allsvm.data.date_cells import DURATION
from allsvm.data.raw_table import RawTable
from allsvm.data.spelling import USUAL_WIDTH

# Larger values overflow once they are squared and summed.
LARGEST_NUMBER = 1e100
_PLAIN_CHARACTERS = USUAL_WIDTH | str.maketrans(
    "−–\u00a0\u202f\u2009\u3000’", "--    '", "\u200b\ufeff"
)
_CURRENCY = "[$€£¥₹]"


def read_numbers(
    table: RawTable, kinds: Mapping[str, str], training: bool
) -> dict[str, np.ndarray]:
    """Columns of the kinds "number" and "percent" as float64, with NaN where a cell is missing.

    They are read together, as one column can prove the decimal mark of the others.
    """
    values, written, meanings = {}, {}, {}
    for name, kind in kinds.items():
        column = table.columns[name]
        if _holds_numbers(column.type):
            values[name] = pc.cast(column, pa.float64(), safe=False).to_numpy(False)
            continue
        written[name] = column = table.text(name)
        plain = plain_numbers(column) if kind == "number" else None
        if plain is None and table.rules.read_as:
            column, *meanings[name] = read_as.rewritten(column, name, table.rules.read_as)
        if plain is None:
            written[name] = column = without_missing(column)
            plain = plain_numbers(column) if kind == "number" else None
        if plain is not None:
            values[name] = plain

    # 1.500 is plain enough, unless something hints that this file has decimal commas.
    notation = table.notation
    formatted = {name: column for name, column in written.items() if name not in values}
    if (
        notation.separator == ";"
        or "," in (notation.decimal, *notation.proven_marks)
        or any(contains(column, ",") for column in formatted.values())
    ):
        formatted = written
    values |= _read_formatted(table, formatted, kinds, training)

    for name, (factors, constants) in meanings.items():
        unit = 0.01 if kinds[name] == "percent" else 1.0
        values[name] = factors * values[name] + unit * constants
    for name, column in values.items():
        faulty = np.abs(column) > LARGEST_NUMBER
        table.refuse_any(name, faulty, "{} is infinite or too large. Fix the cell, or empty it.")
    return values


def _read_formatted(
    table: RawTable, written: Mapping[str, pa.Array], kinds: Mapping[str, str], training: bool
) -> dict[str, np.ndarray]:
    """Columns that may have decimal commas, thousands marks, or signs of currency or percent."""
    notation = table.notation
    bare = {
        name: without_missing(without_percent(column) if kinds[name] == "percent" else column)
        for name, column in written.items()
    }
    # A workbook's true numbers have a point, whatever mark its text cells use.
    given = None if notation.workbook else notation.decimal
    marks = {name: given or decimal_mark(column) for name, column in bare.items()}
    notation.proven_marks.update(mark for mark in marks.values() if mark)
    values, unread = {}, {}
    for name, column in bare.items():
        mark = marks[name] or notation.decimal or _likely_mark(table, name, column)
        values[name] = parse_numbers(column, mark)
        if (faulty := np.isnan(values[name]) & column.is_valid().to_numpy(False)).any():
            unread[name] = faulty
        if kinds[name] == "percent":
            values[name] = _fractions(table, name, written[name], values[name])
    if unread:
        _refuse_words(table, unread, values, training)
    return values


def _refuse_words(
    table: RawTable,
    unread: Mapping[str, np.ndarray],
    values: Mapping[str, np.ndarray],
    training: bool,
) -> None:
    """Name the first cell that is no number, with advice that covers those of every column."""
    words = [table.text(name).filter(faulty).unique()[:200] for name, faulty in unread.items()]
    examples = pa.concat_arrays(words[:200]).to_pylist()
    way_out = "Fix the cell" + read_as.advice(examples, in_python=not table.form)
    name, faulty = next(iter(unread.items()))
    numbers = values[name][~np.isnan(values[name])]
    n_levels = len(np.unique(numbers))
    are_levels = n_levels <= min(12, len(numbers) / 3) and (numbers == numbers.round()).all()
    if training and matches(words[0], DURATION).all():
        way_out = f"Pass --numeric {shlex.quote(name)} to read such times as seconds, or --ignore"
    # As categories, a measurement would lose its order.
    elif training and (are_levels or matches(words[0], r"^[\w#].*\d|^\d").all()):
        way_out += f". If the column holds codes, pass --categorical {shlex.quote(name)}"
    table.refuse_any(name, faulty, f"expected a number, found {{}}. {way_out}.")


def _likely_mark(table: RawTable, name: str, column: pa.Array) -> str:
    """The decimal mark of a column that does not prove its own."""
    marks = table.notation.proven_marks
    if len(marks) == 1:
        return next(iter(marks))
    doubtful = "[.,]" if marks or table.notation.separator == ";" else ","
    pattern = rf"^[-+]?[1-9]\d{{0,2}}{doubtful}\d{{3}}$"
    doubt = "{} could have a decimal mark or a thousands mark."
    doubt += " Pass --decimal point or --decimal comma."
    table.refuse_any(name, matches(_respelled(column), pattern), doubt)
    return "."


def _fractions(table: RawTable, name: str, written: pa.Array, values: np.ndarray) -> np.ndarray:
    signed = matches(written, "%$")
    # A workbook stores 45 % as 0.45. Elsewhere a bare number could be either.
    if not table.notation.workbook:
        faulty = ~signed & (np.abs(values) > 0)
        table.refuse_any(name, faulty, "expected a percentage, found {}. Add the % sign.")
    return np.where(signed, values / 100, values)


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells' values if all are written as a program would write them, else None."""
    try:
        if len(cells) > 1000:  # Arrow goes on past a failure, and each one is slow.
            pc.cast(cells[:200], pa.float64())
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def is_number(cells: pa.Array) -> np.ndarray:
    """Which cells are numbers under either decimal mark."""
    cells = _respelled(cells)
    return matches(cells, f"{_number_pattern('.')}|{_number_pattern(',')}|(?i)^[-+]?inf(inity)?$")


def decimal_mark(cells: pa.Array) -> str | None:
    """The decimal mark that these numbers prove, if any: "1,5" proves one, "1,500" does not."""
    for sample in (cells[:500], cells[500:]):
        if contains(sample, ".") or contains(sample, ","):
            sample = _respelled(sample)
            point, comma = (matches(sample, _number_pattern(mark)).sum() for mark in ".,")
            if point != comma:
                return "." if point > comma else ","
    return None


def parse_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """The values of cells that have this decimal mark; NaN where a cell is no such number."""
    if not contains(cells, "," if decimal == "." else "."):
        values = plain_numbers(pc.replace_substring(cells, ",", "."))
        if values is not None:
            return values
    cells = _respelled(cells)
    cells = pc.if_else(matches(cells, _number_pattern(decimal)), cells, None)
    cells = pc.replace_substring_regex(cells, "[, ']" if decimal == "." else "[. ']", "")
    return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()).to_numpy(False)


def without_percent(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, r"[ \x{a0}\x{202f}]?%$", "")


def _respelled(cells: pa.Array) -> pa.Array:
    """Numbers with a leading ASCII minus and no currency sign: "(12 €)" becomes "-12"."""
    if not matches(cells, r"[^-+\d.,eE]|-$").any():
        return cells
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = each_distinct(cells, lambda text: text.translate(_PLAIN_CHARACTERS))
    for pattern, replacement in (
        (rf"^([-+(]?){_CURRENCY} ?| ?{_CURRENCY}(\)?)$", r"\1\2"),
        (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _number_pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def _holds_numbers(kind: pa.DataType) -> bool:
    types = pa.types
    return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_boolean))
