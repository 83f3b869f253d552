"""What kind of values a column holds, and its cells read as values of that kind."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data import cell_values, cells, read_as
from allsvm.data.cell_values import DATE, DURATION, is_number, plain_numbers, without_percent
from allsvm.data.cells import each_distinct, matches, tidy, without_missing
from allsvm.data.raw_table import RawTable
from allsvm.runtime.messages import counted, note

NUMERIC_KINDS = ("number", "percent", "date", "duration")
KINDS = (*NUMERIC_KINDS, "category", "text")
# By column: NumPy's floats or times, with NaN or NaT where missing, or Arrow's strings, with "".
ColumnValues = dict[str, np.ndarray | pa.Array]
BY_MEDIAN = "with the training median"

_SAMPLE_ROWS = 2_000
# A measurement with something attached that we cannot read: "12 kg", "<0.5", "1:30".
_QUANTITY = r"^[<>~≤≥]? ?[-+]?\d[\d.,:]* ?([^\d\s]{1,8}[23]?)?$"
# Letters and a whole number, as in "B/7 1194", "c536" and "2208-AAHSF" but not "about 7".
_CODE = r"^([A-Z][A-Z\d./ -]*\d|[A-Za-z]+[-_/#]?\d|\d+([-_/]\d+)*(-[a-z]|[-_/ ]?[A-Z]))[\w/-]*$"
# Feature columns that have been read from a file, and are not yet encoded.
TypedRows: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_matrix


def read_values(table: RawTable, kinds: Mapping[str, str], training: bool = False) -> ColumnValues:
    """Raises InputError for a cell of another kind. In `training`, that can advise another kind."""
    numeric = {name: kind for name, kind in kinds.items() if kind in ("number", "percent")}
    numbers = cell_values.read_numbers(table, numeric, training)
    read = {"date": cell_values.read_dates, "duration": cell_values.read_durations}
    read |= {"category": _categories, "text": _texts}
    return {
        name: numbers[name] if name in numbers else read[kind](table, name)
        for name, kind in kinds.items()
    }


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, durations as seconds, and numbers as they are."""
    if values.dtype.kind == "M":
        return (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values


def _texts(table: RawTable, name: str) -> pa.Array:
    return each_distinct(table.text(name), tidy)


def _categories(table: RawTable, name: str) -> pa.Array:
    marks = cells.MISSING if table.rules.version == 1 else cells.SHEET_ERRORS

    def category(text: str) -> str:
        text = tidy(text)
        if text in cells.BLANK or text.lower() in marks:
            return ""
        return text.lower() if text.lower() in ("true", "false") else text

    return each_distinct(table.text(name), category)


def kind_of(table: RawTable, name: str) -> str:
    """By what most cells hold, so that a stray word among numbers is an error and no category."""
    column = table.columns[name]
    if cell_values.holds_dates(column):
        return "date" if column.null_count < len(column) else "empty"
    if pa.types.is_duration(column.type):
        return "duration" if column.null_count < len(column) else "empty"
    if pa.types.is_dictionary(column.type) or pa.types.is_boolean(column.type):
        return "category"
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return "empty" if pc.all(column.is_null(nan_is_null=True)).as_py() else "number"
    column = table.text(name)
    head = plain_numbers(column[:_SAMPLE_ROWS])
    if head is not None and not np.isnan(head).all():
        return "number"
    if table.rules.read_as:
        bare = read_as.rewritten(column, name, table.rules.read_as)[0]
        # Bands such as "<30" beside "30-40" stay categories: the other cells tell the kind.
        others = column.filter(pc.equal(bare, column))
        column = others if len(without_missing(others).drop_null()) else bare
    present = without_missing(column).drop_null()
    if len(present) == 0:
        values = _categories(table, name)
        return "category" if pc.count_distinct(values).as_py() > 1 else "empty"
    sample = present[:: max(1, len(present) // _SAMPLE_ROWS)]
    distinct = sample.unique()
    if _are_codes(distinct):
        return "category"
    are_numbers = is_number(distinct)
    is_measured = are_numbers | (matches(distinct, "^[<>≤≥]") & (are_numbers.sum() > 1))
    # The second test is for measurements among which a word, such as "ND", or a bound is common.
    if is_number(sample).mean() >= 0.5 or (len(distinct) > 3 and is_measured.mean() > 0.5):
        return "number"
    if is_number(without_percent(sample)).mean() >= 0.5:
        return "percent"
    if matches(sample, DATE).mean() >= 0.5:
        return "date"
    # A bare 9:30:00 may be the clock of a recording, which is the user's to keep or leave out.
    if (matches(sample, DURATION) & matches(sample, "day")).mean() >= 0.5:
        return "duration"
    # A few values such as "36 months" are categories; many are a measurement, to be refused.
    quantities = matches(distinct, _QUANTITY).sum()
    return "number" if quantities > max(12, 0.9 * len(distinct)) else "category"


def numeric_kind_of(table: RawTable, name: str) -> str:
    """For a column that the user says is numeric."""
    kind = kind_of(table, name)
    if not pa.types.is_floating(table.columns[name].type):
        head = without_missing(table.text(name)).drop_null()[:1]
        kind = "duration" if matches(head, DURATION).any() else kind
    return kind if kind in NUMERIC_KINDS else "number"


def first_numbers(table: RawTable, name: str) -> np.ndarray | None:
    """For a cheap first test, which spares a wide table a pass over each column."""
    head = table.columns[name][:20].cast(pa.large_string())
    numbers = plain_numbers(head[:3])
    if numbers is None or np.isnan(numbers).all():
        return plain_numbers(without_missing(head).drop_null()[:3])
    return numbers


def _are_codes(distinct: pa.Array) -> bool:
    """Whether these are tickets or ids, some of which may happen to have no letters."""
    is_code = matches(distinct, _CODE) & ~matches(distinct, DATE)
    if not is_code.any():
        return False
    are_numbers = is_number(distinct)
    if matches(distinct.filter(are_numbers), "[.,]").any():
        return False
    codes = distinct.filter(is_code & ~are_numbers)
    # One stray is a slip, and a few endings after a number are units, as in 10K and 5M.
    n_lettered = matches(codes, r"^\D").sum()
    n_endings = len(pc.replace_substring_regex(codes, r"^\d+ ?", "").unique())
    return bool(n_lettered > 1 or n_endings > 3) and len(codes) >= 0.01 * len(distinct)


def typed_frame(table: RawTable, kinds: dict[str, str], *, training: bool = False) -> pd.DataFrame:
    values = read_values(table, kinds, training)
    for name, column in values.items():
        if isinstance(column, pa.Array):
            values[name] = pd.arrays.ArrowExtensionArray(column)
    return pd.DataFrame(values)


def count_missing(X: TypedRows, kinds: dict[str, str]) -> int:
    if isinstance(X, np.ndarray):
        return int(np.count_nonzero(np.isnan(X)))
    numeric = [name for name, kind in kinds.items() if kind in NUMERIC_KINDS]
    return int(np.count_nonzero(pd.isna(X[numeric]))) if numeric else 0


def note_missing(count: int, filling: str | None = BY_MEDIAN) -> None:
    if count:
        note(f"{counted(count, 'missing number')} filled in {filling}.")


def rows_of(X: TypedRows, chosen: np.ndarray | slice) -> TypedRows:
    return X.iloc[chosen] if isinstance(X, pd.DataFrame) else X[chosen]
