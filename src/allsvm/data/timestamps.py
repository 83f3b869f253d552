"""Which date columns to leave out, found by quick fits on a sample of the rows.

A birth date says something of its row. A timestamp only says which rows were recorded together,
and every later row lies beyond all that the model has seen.
"""

import shlex
import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse

from allsvm.data.feature_encoding import FeatureEncoding, FeatureMatrix
from allsvm.data.frames import table_of
from allsvm.data.kinds import as_numbers, read_values
from allsvm.data.number_cells import plain_numbers
from allsvm.data.raw_table import CellRules, RawTable
from allsvm.errors import InputError
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import make_kernel
from allsvm.runtime.messages import note, shown
from allsvm.solvers.settings import Settings
from allsvm.training.request import Request
from allsvm.training.targets import checked_targets
from allsvm.training.train import train
from allsvm.training.user_arrays import on_host
from allsvm.tuning.copies import find_copies, row_hashes
from allsvm.tuning.folds import Split, splits_apart

_LEAST_ROWS, _SAMPLE_ROWS = 20, 1500
_LATEST_SHARE, _N_FOLDS = 0.2, 3
# Moving dates by this much hardly changes an age, but leaves a short recording far behind.
_A_MONTH = pd.Timedelta(days=30)
_LONGEST_RECORDING = pd.Timedelta(days=3650)
# Only which rows come out right matters, so a rough fit will do.
_ROUGH = Settings(tol=0.05, max_rounds=50, returns_model=True)
_FIRST_UNIX_TIME, _LAST_UNIX_TIME = 1e9, 2.5e9  # 2001 and 2049, in seconds
# Dates written as bare digits, each with the place value of its year.
_DIGIT_LAYOUTS = {"%Y%m%d": 1e4, "%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}


def without_timestamps(
    table: RawTable, kinds: dict[str, str], y: ArrayLike, keep: Collection[str]
) -> dict[str, str]:
    """`kinds` without the dates that make later rows harder to predict, each named in a note."""
    dates = [name for name in kinds if name not in keep and _is_time(table, name, kinds[name])]
    if not dates or (labels := _class_codes(y, len(table))) is None:
        return kinds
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
        if kept and len(rows) >= _LEAST_ROWS and _hurts(frame, tried, labels[rows]):
            note(
                f"Left out of the features, {shown(name)}: a date that makes later rows harder to "
                f"predict (pass --numeric {shlex.quote(name)} to keep it)."
            )
        else:
            kept = tried
    return {name: kind for name, kind in kinds.items() if name in kept}


def _is_time(table: RawTable, name: str, kind: str) -> bool:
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


def _class_codes(y: ArrayLike, n_rows: int) -> np.ndarray | None:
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


def _hurts(frame: pd.DataFrame, kinds: dict[str, str], y: np.ndarray) -> bool:
    """Whether the last column makes later rows harder to predict. The rows are sorted by it.

    Models with and without it are scored on shuffled folds, on the same folds with all dates moved
    later, and on the latest rows.
    """
    if len(np.unique(y)) < 2:
        return False
    *others, date = kinds
    n_early = round((1 - _LATEST_SHARE) * len(y))
    span = frame[date].max() - frame[date].min()
    # Latest rows of one class flatter a model that gives that class to all that come after them.
    is_recording = span <= _LONGEST_RECORDING and (frame[date] != frame[date].dt.normalize()).any()
    ends_in_one_class = np.bincount(y[n_early:]).max() > 0.9 * (len(y) - n_early)
    delay = max(span, _A_MONTH) if is_recording and ends_in_one_class else _A_MONTH
    moved = frame.assign(**{name: frame[name] + delay for name in kinds if kinds[name] == "date"})
    with warnings.catch_warnings(action="ignore"):
        table, dated = table_of(frame), FeatureEncoding("standard", CellRules())
        try:
            X = dated.fit_table(table, kinds)
        except InputError:  # Such as a text column that has no word in these rows.
            return False
        X_later = dated.encode_table(table_of(moved))
        undated_kinds = {name: kinds[name] for name in others}
        X_undated = FeatureEncoding("standard", CellRules()).fit_table(table, undated_kinds)
        # Ties are broken by content, so that the order of the rows decides nothing.
        order = np.lexsort((row_hashes(X), y, frame[date]))
        X, X_later, X_undated, y = X[order], X_later[order], X_undated[order], y[order]

        targets = checked_targets(y, None, None, len(y))
        shuffled = splits_apart(targets, None, find_copies(X, targets), _N_FOLDS, 0)
        latest = [(np.arange(n_early), np.arange(n_early, len(y)))]
        kernel = make_kernel("linear" if "text" in kinds.values() else "rbf")
        now, later = _correct(kernel, y, shuffled, X, X_later)
        (undated,) = _correct(kernel, y, shuffled, X_undated)
        (last,) = _correct(kernel, y, latest, X)
        (last_undated,) = _correct(kernel, y, latest, X_undated)

    # Over decades, the latest fifth is a generation that the others cannot foretell.
    if span > _LONGEST_RECORDING and _beats(later, undated):
        return False
    guessed = np.concatenate([y[test] for _, test in shuffled]) == np.bincount(y).argmax()
    if _beats(undated, guessed):
        return _beats(last_undated, last) or _beats(undated, later)
    # The other columns predict nothing, so the date goes only if what it predicts does not last.
    return _beats(now, later) and not _beats(last, last_undated)


def _correct(
    kernel: Kernel, y: np.ndarray, splits: Sequence[Split], *versions: FeatureMatrix
) -> np.ndarray:
    """Shape (versions, held-out rows): whether a fit to the first version gets each row right."""
    Xs = [sparse.csr_array(X).sorted_indices() if sparse.issparse(X) else X for X in versions]
    found = []
    for fitted, tested in splits:
        said = [y[fitted[:1]]] * len(Xs)
        if np.ptp(y[fitted]):
            targets = checked_targets(y[fitted], None, None, len(fitted))
            model = train(Request(Xs[0][fitted], targets, kernel, settings=_ROUGH)).model
            scores = [model.evaluate(X[tested], model.class_scores) for X in Xs]
            said = [targets.classes[each.argmax(axis=1)] for each in scores]
        found.append([labels == y[tested] for labels in said])
    return np.concatenate(found, axis=1)


def _beats(right: np.ndarray, other: np.ndarray) -> bool:
    """McNemar's test: whether one is right more often than luck explains."""
    wins, losses = np.count_nonzero(right & ~other), np.count_nonzero(other & ~right)
    return bool(wins - losses > 2 * (wins + losses) ** 0.5)
