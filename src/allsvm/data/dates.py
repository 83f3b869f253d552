"""Which date columns to leave out, found by quick fits on a sample of the rows.

A birth date says something of its row. A timestamp only says which rows were recorded together,
and every later row lies beyond all that the model has seen.
"""

import shlex
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from allsvm.data.cells import plain_numbers, shown
from allsvm.data.columns import find_columns, note
from allsvm.data.table import Table
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.training.arrays import on_host
from allsvm.training.targets import checked_targets
from allsvm.tuning.copies import find_copies, row_hashes
from allsvm.tuning.folds import splits_apart

_LEAST_ROWS, _SAMPLE_ROWS = 20, 1500
_LATEST_SHARE, _N_FOLDS = 0.2, 3
# Nothing to a birth date, and far beyond the end of a short recording.
_A_MONTH = pd.Timedelta(days=30)
_LONGEST_RECORDING = pd.Timedelta(days=3650)
_FAR_DEVIATIONS = 4
_FIRST_UNIX_TIME, _LAST_UNIX_TIME = 1e9, 2.5e9  # 2001 and 2049, in seconds
# Each with what one year is worth in it.
_DIGIT_LAYOUTS = {"%Y%m%d": 1e4, "%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}


def without_hurtful_dates(
    table: Table, kinds: dict[str, str], y: Any, wanted: Iterable[str], encoder: Callable[..., Any]
) -> dict[str, str]:
    """`kinds` without the dates that hurt later rows, each named in a note. The `wanted` stay.

    `encoder` is the class `TableEncoder`, which calls this.
    """
    if y is None:
        return kinds
    wanted = find_columns(table, wanted)
    dates = [name for name in kinds if name not in wanted and _is_time(table, name, kinds[name])]
    if not dates or (labels := _class_codes(y, len(table))) is None:
        return kinds
    values = table.values(kinds, training=True)
    for name in [name for name in dates if kinds[name] == "number"]:
        if (times := _as_times(values[name])) is None:
            dates.remove(name)
        else:
            values[name] = times
    days = {name: (values[name] - np.datetime64(0, "D")) / np.timedelta64(1, "D") for name in dates}
    kept = {name: kind for name, kind in kinds.items() if name not in dates}
    # The longest span first, so that a timestamp is judged beside a birth date.
    for name in sorted(dates, key=lambda name: -pd.Series(days[name]).std(ddof=0)):
        rows = _sample(days[name], labels)
        tried = kept | {name: "date"}
        frame = pd.DataFrame({column: values[column].take(rows) for column in tried})
        if kept and len(rows) >= _LEAST_ROWS and _hurts(frame, tried, labels[rows], encoder):
            note(
                f"Left out of the features, {shown(name)}: a date that makes later rows harder to "
                f"predict (pass --numeric {shlex.quote(name)} to keep it)."
            )
        else:
            kept = tried
    return {name: kind for name, kind in kinds.items() if name in kept}


def note_far_dates(encoder: Any, numbers: np.ndarray) -> None:
    """For a date that was kept. `numbers` are a fitted encoder's numeric features, unscaled."""
    for at, name in enumerate(encoder.numeric_columns_):
        if encoder.kinds_[name] == "date" and encoder.scale != "none":
            deviations = np.abs(numbers[:, at] - encoder.offset_[at]) / encoder.scale_[at]
            if np.count_nonzero(deviations > _FAR_DEVIATIONS) > len(numbers) / 2:
                note(
                    f"The dates in column {shown(name)} lie far from those of training, so the "
                    f"predictions may be poor. Train with --ignore {shlex.quote(name)}."
                )


def _is_time(table: Table, name: str, kind: str) -> bool:
    """Of numbers, only the first few are read, which spares a wide table a second pass."""
    if kind != "number":
        return kind == "date"
    head = plain_numbers(table.columns[name][:3].cast(pa.large_string()))
    return head is not None and _as_times(head) is not None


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


def _class_codes(y: Any, n_rows: int) -> np.ndarray | None:
    """None if y is not a class for each row, as before a regressor."""
    y = np.ravel(on_host(y))
    if len(y) != n_rows or (y.dtype.kind == "f" and (y != np.round(y)).any()):
        return None
    codes, classes = pd.factorize(y, sort=True)
    return (
        codes if codes.min() >= 0 and 2 <= len(classes) <= min(n_rows, _SAMPLE_ROWS) / 4 else None
    )


def _sample(days: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Dated rows from first to last, evenly spread over each class. A rare class keeps more."""
    rows = np.lexsort((labels, days))[: np.count_nonzero(~np.isnan(days))]
    classes = pd.Series(labels[rows]).groupby(labels[rows])
    sizes = classes.transform("size").to_numpy()
    quota = _SAMPLE_ROWS / 2 * (sizes / max(len(rows), 1) + 1 / max(classes.ngroups, 1))
    return rows[classes.cumcount().to_numpy() % np.ceil(sizes / quota) == 0]


def _hurts(
    frame: pd.DataFrame, kinds: dict[str, str], y: np.ndarray, encoder: Callable[..., Any]
) -> bool:
    """Whether the last column does. It is a date, by which the rows are sorted."""
    if len(np.unique(y)) < 2:
        return False
    *others, date = kinds
    dates = [name for name in kinds if kinds[name] == "date"]
    n_early = round((1 - _LATEST_SHARE) * len(y))
    span = frame[date].max() - frame[date].min()
    # Latest rows of one class flatter a model that gives that class to all that come after them.
    is_recording = span <= _LONGEST_RECORDING and (frame[date] != frame[date].dt.normalize()).any()
    ends_in_one_class = np.bincount(y[n_early:]).max() > 0.9 * (len(y) - n_early)
    delay = max(span, _A_MONTH) if is_recording and ends_in_one_class else _A_MONTH
    moved = frame.assign(**{name: frame[name] + delay for name in dates})
    with warnings.catch_warnings(action="ignore"):
        try:
            dated = encoder(kinds=kinds).fit(frame)
        except InputError:  # Such as a text column that has no word in these rows.
            return False
        X, X_later = dated.transform(frame), dated.transform(moved)
        X_undated = encoder(kinds={name: kinds[name] for name in others}).fit_transform(frame)
        # Ties are broken by content, so that the order of the rows decides nothing.
        order = np.lexsort((row_hashes(X), y, frame[date]))
        X, X_later, X_undated, y = X[order], X_later[order], X_undated[order], y[order]
        kernel = "linear" if "text" in kinds.values() else "rbf"

        def right(splits: Iterable[Any], fitted: Any, *tested: Any) -> np.ndarray:
            """Shape (tested, held-out rows): whether each is predicted correctly."""
            found = []
            for train, test in splits:
                svc = SVC(kernel=kernel, tol=0.05, max_iter=50)
                model = svc.fit(fitted[train], y[train]) if np.ptp(y[train]) else None
                said = [model.predict(rows[test]) if model else y[train[:1]] for rows in tested]
                found.append([labels == y[test] for labels in said])
            return np.concatenate(found, axis=1)

        targets = checked_targets(y, None, None, len(y))
        shuffled = splits_apart(targets, None, find_copies(X, targets), _N_FOLDS, 0)
        latest = [np.split(np.arange(len(y)), [n_early])]
        now, later = right(shuffled, X, X, X_later)
        (undated,) = right(shuffled, X_undated, X_undated)
        (last,), (last_undated,) = right(latest, X, X), right(latest, X_undated, X_undated)

    # Over decades, the latest fifth is a generation that the others cannot foretell.
    if span > _LONGEST_RECORDING and _beats(later, undated):
        return False
    guessed = np.concatenate([y[test] for _, test in shuffled]) == np.bincount(y).argmax()
    if _beats(undated, guessed):
        return _beats(last_undated, last) or _beats(undated, later)
    # The other columns say nothing, so there is only a false promise to avoid.
    return _beats(now, later) and not _beats(last, last_undated)


def _beats(right: np.ndarray, other: np.ndarray) -> bool:
    """McNemar's test: whether one is right more often than luck explains."""
    wins, losses = np.count_nonzero(right & ~other), np.count_nonzero(other & ~right)
    return bool(wins - losses > 2 * (wins + losses) ** 0.5)
