"""Which columns tell the time, and which of those are better left out.

A birth date says something of its row. A timestamp only says which rows were recorded together, and
every later row lies beyond all that the model has seen. Quick fits on a sample tell them apart.
"""

import re
import shlex
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from allsvm.data.kinds import as_numbers, first_numbers, read_values
from allsvm.data.raw_table import RawTable
from allsvm.runtime.messages import note, shown
from allsvm.training.user_arrays import on_host

_LEAST_ROWS, _SAMPLE_ROWS = 20, 1500
_FIRST_UNIX_TIME, _LAST_UNIX_TIME = 1e9, 2.5e9  # 2001 and 2049, in seconds
# Dates written as bare digits, each with the place value of its year.
_DIGIT_LAYOUTS = {"%Y%m%d": 1e4, "%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}
_CLOCK_NAME = re.compile(
    r"(?i:(?<![a-z])((up|run)?time|date|clock|elapsed))|[a-z]Time|^ts?(\W|_|$)"
)
# The fits are classifiers, to which a target of more numbers is a few bands of equal size.
_MOST_NUMBERED_CLASSES, _BANDS = 20, 4


def without_timestamps(
    table: RawTable, kinds: dict[str, str], y: ArrayLike, keep: Collection[str]
) -> dict[str, str]:
    """`kinds` without the dates that make later rows harder to predict, each named in a note."""
    dates = [name for name in kinds if name not in keep and _may_be_time(table, name, kinds[name])]
    if not dates or (labels := _class_codes(y, len(table))) is None:
        return kinds
    from allsvm.data.date_trials import hurts  # The solvers are slow to import.

    values = read_values(table, kinds, training=True)
    for name in [name for name in dates if kinds[name] == "number"]:
        times = _as_times(values[name])
        if times is None and _CLOCK_NAME.search(name):
            times = _ticks_as_times(values[name])
        if times is None:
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


def _may_be_time(table: RawTable, name: str, kind: str) -> bool:
    if kind != "number" or _CLOCK_NAME.search(name):
        return kind in ("date", "number")
    head = first_numbers(table, name)
    return head is not None and len(head) > 0 and _as_times(head) is not None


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


def _ticks_as_times(numbers: np.ndarray) -> np.ndarray | None:
    """Numbers of any unit as a day's recording, if they rise down the rows in mostly even steps."""
    steps = np.diff(numbers[~np.isnan(numbers)])
    if len(steps) < _LEAST_ROWS or steps.min() <= 0:
        return None
    if np.mean(np.abs(steps / np.median(steps) - 1) < 0.5) < 0.8:  # As of a sorted measurement.
        return None
    return ((numbers - np.nanmin(numbers)) / steps.sum() * 86_400e6).astype("datetime64[us]")


def _class_codes(y: ArrayLike, n_rows: int) -> np.ndarray | None:
    """Those of y's classes, or of its bands. None if y is neither a label nor a number a row."""
    y = np.ravel(on_host(y))
    if len(y) != n_rows:
        return None
    if y.dtype.kind in "iuf" and len(np.unique(y)) > min(_MOST_NUMBERED_CLASSES, n_rows / 4):
        y = np.ceil(_BANDS * pd.Series(y).rank(pct=True).to_numpy())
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
