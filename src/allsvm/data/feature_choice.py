"""Which columns are features, and of what kind. Ids, empty columns and timestamps are not.

A birth date says something of its row. A timestamp only says which rows were recorded together, and
every later row lies beyond all that the model has seen. Quick fits on a sample tell them apart.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from allsvm.data.cell_values import plain_numbers
from allsvm.data.cells import matches
from allsvm.data.kinds import as_numbers, kind_of, numeric_kind_of, read_values
from allsvm.data.raw_table import RawTable, find_columns
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown
from allsvm.training.user_arrays import on_host

_UNNAMED = re.compile(r"column1|Unnamed: \d+|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid)|idx|index|key|(row|sample|subject|patient|record|serial|case)"
    r"([\W_]?(id|no|nr|number))?|no\.?|nr\.?|#)|.*[a-z](Id|ID)"
)
_LEAST_ROWS, _SAMPLE_ROWS = 20, 1500
_FIRST_UNIX_TIME, _LAST_UNIX_TIME = 1e9, 2.5e9  # 2001 and 2049, in seconds
# Dates written as bare digits, each with the place value of its year.
_DIGIT_LAYOUTS = {"%Y%m%d": 1e4, "%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}


@dataclass(frozen=True)
class ColumnUses:
    """The columns whose use the user has named, in place of what their cells suggest."""

    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()


def choose_features(
    table: RawTable, uses: ColumnUses, y: ArrayLike | None, reserved: Collection[str] = ()
) -> dict[str, str]:
    """The kind of each feature column. Those left out unasked are named in a DataNote.

    `reserved` columns, such as the label, are no features and may not be asked for as one.
    """
    asked: dict[str, str] = {}
    for kind, names in (
        ("category", uses.categorical),
        ("text", uses.text),
        ("number", uses.numeric),
        ("ignored", uses.ignore),
    ):
        for name in find_columns(table, names):
            if asked.setdefault(name, kind) != kind or (name in reserved and kind != "ignored"):
                raise InputError(f"Column {shown(name)} was given two different uses. Choose one.")

    kinds, left_out = {}, defaultdict(list)
    for name in table.columns:
        if name in reserved or asked.get(name) == "ignored":
            continue
        use = asked.get(name)
        kind = numeric_kind_of(table, name) if use == "number" else use or kind_of(table, name)
        if name not in asked and (reason := _reason_to_leave_out(table, name, kind)):
            left_out[reason].append(name)
        else:
            kinds[name] = kind
    reports = [f"{listed(names)}: {reason}" for reason, names in left_out.items()]
    if not kinds:
        found = f" Left out {'; '.join(reports)}." if reports else ""
        raise InputError(f"{table.source} has no column to learn from.{found}")
    for report in reports:
        note(f"Left out of the features, {report}.")
    return kinds if y is None else _without_timestamps(table, kinds, y, keep=asked)


def _reason_to_leave_out(table: RawTable, name: str, kind: str) -> str | None:
    if kind == "empty":
        return "no values"
    n_rows = len(table)
    if kind == "category":
        values = table.text(name).unique()
        if len(values) <= max(2, 0.9 * n_rows):
            return None
        if matches(values, r"\S \S+ \S").mean() > 0.5:
            return f"free text (pass --text {shlex.quote(name)} to learn from its words)"
        return "a different id in each row"
    if kind != "number":
        return None

    # Measurements can all differ too, so numbers need a second sign: a name, or counting rows.
    named = bool(_ID_NAME.fullmatch(name) or (table.has_header and _UNNAMED.fullmatch(name)))
    if not named and not (n_rows >= 20 and _starts_counting(table, name)):
        return None
    column = table.text(name)
    if pc.count_distinct(column).as_py() <= max(2, 0.9 * n_rows):
        return None
    is_id = named and not matches(column, r"^[-+]?\d*[.,]\d*[1-9]\d*$").any()
    values = plain_numbers(column)
    if is_id or (values is not None and (np.diff(np.sort(values)) == 1).all()):
        return "a row number or id (pass --numeric to keep such a column)"
    return None


def _first_numbers(table: RawTable, name: str) -> np.ndarray | None:
    """For a cheap first test, which spares a wide table a pass over each column."""
    return plain_numbers(table.columns[name][:3].cast(pa.large_string()))


def _starts_counting(table: RawTable, name: str) -> bool:
    if name == next(iter(table.columns)):
        return True
    return (head := _first_numbers(table, name)) is not None and bool((np.diff(head) == 1).all())


def _without_timestamps(
    table: RawTable, kinds: dict[str, str], y: ArrayLike, keep: Collection[str]
) -> dict[str, str]:
    """`kinds` without the dates that make later rows harder to predict, each named in a note."""
    dates = [name for name in kinds if name not in keep and _is_time(table, name, kinds[name])]
    if not dates or (labels := _class_codes(y, len(table))) is None:
        return kinds
    from allsvm.data.date_trials import hurts  # The solvers are slow to import.

    values = read_values(table, kinds, training=True)
    for name in [name for name in dates if kinds[name] == "number"]:
        if (times := _as_times(values[name])) is None:
            dates.remove(name)
        else:
            values[name] = times
    days = {name: as_numbers(values[name]) for name in dates}
    kept = {name: kind for name, kind in kinds.items() if name not in dates}
    # The longest span first, so that a timestamp is judged beside a birth date.
    for name in sorted(dates, key=lambda name: -pd.Series(days[name]).std(ddof=0)):
        rows = _sample(days[name], labels)
        tried = kept | {name: "date"}
        frame = pd.DataFrame({column: values[column].take(rows) for column in tried})
        if kept and len(rows) >= _LEAST_ROWS and hurts(frame, tried, labels[rows]):
            note(
                f"Left out of the features, {shown(name)}: a date that makes later rows harder to "
                f"predict (pass --numeric {shlex.quote(name)} to keep it)."
            )
        else:
            kept = tried
    return {name: kind for name, kind in kinds.items() if name in kept}


def _is_time(table: RawTable, name: str, kind: str) -> bool:
    head = _first_numbers(table, name) if kind == "number" else None
    return kind == "date" or (head is not None and _as_times(head) is not None)


def _as_times(numbers: np.ndarray) -> np.ndarray | None:
    """The numbers as times, if all are like 20240131 or 202401311200, or all are Unix times."""
    least, most = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for layout, year in _DIGIT_LAYOUTS.items():
        if 1900 * year <= least and most < 2100 * year and not (numbers % 1 > 0).any():
            digits = pd.Series(numbers).astype("Int64").astype("string")
            times = pd.to_datetime(digits, format=layout, errors="coerce")
            if times.count() == digits.count():
                return times.to_numpy("datetime64[us]")
    for ticks in (1, 1e3, 1e6, 1e9):
        if _FIRST_UNIX_TIME * ticks <= least and most < _LAST_UNIX_TIME * ticks:
            return (numbers * (1e6 / ticks)).astype("datetime64[us]")
    return None


def _class_codes(y: ArrayLike, n_rows: int) -> np.ndarray | None:
    """None if y is not a class for each row, as before a regressor."""
    y = np.ravel(on_host(y))
    if len(y) != n_rows or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        return None
    codes, classes = pd.factorize(y, sort=True)
    are_classes = codes.min() >= 0 and 2 <= len(classes) <= min(n_rows, _SAMPLE_ROWS) / 4
    return codes if are_classes else None


def _sample(days: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Dated rows from first to last, evenly spread over each class. A rare class keeps more."""
    rows = np.lexsort((labels, days))[: np.count_nonzero(~np.isnan(days))]
    classes = pd.Series(labels[rows]).groupby(labels[rows])
    sizes = classes.transform("size").to_numpy()
    quota = _SAMPLE_ROWS / 2 * (sizes / max(len(rows), 1) + 1 / max(classes.ngroups, 1))
    return rows[classes.cumcount().to_numpy() % np.ceil(sizes / quota) == 0]
