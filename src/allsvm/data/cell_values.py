"""Cells as numbers, dates and durations, however written: 1.234,5 or (12 €) or 2-Jan-65.

The order of day and month is never guessed, nor a century.
"""

import shlex
from collections.abc import Mapping
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import read_as
from allsvm.data.cells import USUAL_WIDTH, contains, each_distinct, matches, tidy, without_missing
from allsvm.data.raw_table import RawTable

# Larger values overflow once they are squared and summed.
LARGEST_NUMBER = 1e100
_PLAIN_CHARACTERS = USUAL_WIDTH | str.maketrans(
    "−–\u00a0\u202f\u2009\u3000’", "--    '", "\u200b\ufeff"
)
_CURRENCY = "[$€£¥₹]"
_TIME = r"([ T,]+\d{1,2}:\d\d.*)?$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d\d)\b"
DATE = (
    r"(?i)^([12]\d{3}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.][12]\d{3}"
    r"|\d{1,2}/\d{1,2}/\d\d|[0-3]\d\.[01]\d\.\d\d"
    rf"|\d{{1,2}}\.?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}){_TIME}"
)
# The parts of a date before and after a year of two digits, as in 1/2/65 and 2-Jan-65 10:30.
_SHORT_YEAR = rf"(?i)^(\d\d?(?:[-/.]\d\d?[-/.]|\.?[- ]{_MONTH}[- ,]+))(\d\d)({_TIME[:-1]})$"
DURATION = r"^(?:(?P<days>-?\d{1,6}) days?,? \+?)?(?P<clock>-?\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?)$"


def read_numbers(
    table: RawTable, kinds: Mapping[str, str], training: bool
) -> dict[str, np.ndarray]:
    """Columns of the kinds "number" and "percent" as float64, with NaN where a cell is missing.

    They are read together, as one column can prove the decimal mark of the others.
    """
    values, written, meanings = {}, {}, {}
    for name, kind in kinds.items():
        column, stored = table.columns[name], table.columns[name].type
        if pa.types.is_floating(stored) or pa.types.is_integer(stored) or stored == pa.bool_():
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
    advice = read_as.advice(examples, in_python=not table.form)
    way_out = f"Fix the cell{advice}"
    name, faulty = next(iter(unread.items()))
    numbers = values[name][~np.isnan(values[name])]
    n_levels = len(np.unique(numbers))
    are_whole = (numbers == numbers.round()).all()
    are_levels = are_whole and n_levels <= min(12, len(numbers) / 3)
    are_codes = (are_whole or not advice) and matches(words[0], r"^[\w#].*\d|^\d").all()
    if training and matches(words[0], DURATION).all():
        way_out = f"Pass --numeric {shlex.quote(name)} to read such times as seconds, or --ignore"
    # As categories, a measurement would lose its order.
    elif training and (are_levels or are_codes):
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


def holds_dates(column: pa.Array) -> bool:
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def read_durations(table: RawTable, name: str) -> np.ndarray:
    """Cells such as "1:30:00" and "2 days 01:30:00" as timedelta64, with NaT where missing."""
    column = table.columns[name]
    if pa.types.is_duration(column.type):
        return column.to_numpy(zero_copy_only=False)
    column = without_missing(table.text(name))
    parts = column.to_pandas().astype("string").str.extract(DURATION)
    days = pd.to_timedelta(parts["days"].fillna("0").astype(int), unit="D", errors="coerce")
    values = (days + pd.to_timedelta(parts["clock"], errors="coerce")).to_numpy("timedelta64[us]")
    faulty = np.isnat(values) & column.is_valid().to_numpy(False)
    table.refuse_any(name, faulty, "expected a duration, found {}. Write it like 1:30:00.")
    return values


def read_dates(table: RawTable, name: str) -> np.ndarray:
    """The column as datetime64[us] in UTC, with NaT where a cell is missing."""
    column, notation = table.columns[name], table.notation
    if holds_dates(column):
        return column.to_numpy(zero_copy_only=False).astype("datetime64[us]")
    column = without_missing(each_distinct(table.text(name), tidy))
    # The first two fields of dates such as 31/01/2024, and NaN for other cells.
    fields = column.to_pandas().astype("string").str.extract(_YEAR_LAST)
    first, second = fields.astype(float).to_numpy().T
    proven = notation.proven_day_first
    if (first > 12).any() or matches(column, r"^\d\d?\.").any():
        proven.setdefault(name, True)
    elif (second > 12).any():
        proven.setdefault(name, False)
    day_first = proven.get(name) if notation.day_first is None else notation.day_first
    if day_first is None:
        complaint = "{} could have the day or the month first. Pass --day-first or --month-first."
        table.refuse_any(name, np.abs(first - second) > 0, complaint)
    values = _parse_dates(_with_centuries(table, name, column), bool(day_first))
    is_unread = np.isnat(values) & column.is_valid().to_numpy(False)
    faulty = is_unread | ((second if day_first else first) > 12)
    table.refuse_any(name, faulty, "expected a date, found {}. Write it like 2024-01-31.")
    return values


def _with_centuries(table: RawTable, name: str, cells: pa.Array) -> pa.Array:
    """The dates with each two-digit year as one of the hundred years from `first_year`."""
    short = pc.if_else(matches(cells, _SHORT_YEAR), cells, None)
    digits = pc.replace_substring_regex(short, _SHORT_YEAR, r"\3")
    years, first_year = pc.cast(digits, pa.float64()).to_numpy(False), table.rules.first_year
    if np.isnan(years).all() or (first_year is None and table.rules.version == 1):
        return cells
    # Excel's years start at 1930 and POSIX's at 1969, so they differ on 30 to 68.
    doubtful = (years >= max(30, date.today().year - 1999)) & (years < 69)
    if first_year is None:
        option = "--first-year " if table.form else "first_year="
        table.refuse_any(
            name,
            doubtful,
            "{} could be in either of two centuries. Name the first of the hundred years that "
            f"two digits stand for, as in {option}1930 for 1930 to 2029.",
        )
    first_year = first_year or 1969
    full = pa.array(first_year + (years - first_year) % 100, from_pandas=True).cast(cells.type)
    before, after = (pc.replace_substring_regex(cells, _SHORT_YEAR, at) for at in (r"\1", r"\4"))
    joined = pc.binary_join_element_wise(before, full, after, pa.scalar("", cells.type))
    return pc.coalesce(joined, cells)


def _parse_dates(cells: pa.Array, day_first: bool) -> np.ndarray:
    """The cells as UTC datetime64[us]; NaT where a cell is no date."""
    cells = pc.if_else(matches(cells, DATE), cells, None)
    text = cells.to_pandas()
    year_last = matches(cells, _YEAR_LAST)
    found = np.full(len(cells), "NaT", "datetime64[us]")
    # Apart, because pandas would apply dayfirst to 2024/01/02 as well.
    for rows, swap in ((year_last, day_first), (~year_last, False)):
        parsed = pd.to_datetime(
            text[rows], format="mixed", dayfirst=swap, utc=True, errors="coerce"
        )
        found[rows] = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")
    return found
