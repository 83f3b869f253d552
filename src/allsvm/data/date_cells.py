"""Cells as dates and durations. The order of day and month is never guessed, nor a century."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data.cells import each_distinct, matches, without_missing
from allsvm.data.raw_table import RawTable
from allsvm.data.spelling import tidy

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
