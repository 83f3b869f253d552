"""Quick fits that tell a timestamp, which misleads on later rows, from a useful date."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from allsvm.data.feature_encoding import FeatureEncoding, FeatureMatrix
from allsvm.data.raw_table import CellRules, table_of
from allsvm.errors import InputError
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import make_kernel
from allsvm.solvers.settings import Settings
from allsvm.training.request import Request
from allsvm.training.targets import checked_targets
from allsvm.training.train import train
from allsvm.tuning.copies import find_copies, row_hashes
from allsvm.tuning.folds import Split, splits_apart

_LATEST_SHARE, _N_FOLDS = 0.2, 3
# Moving dates by this much hardly changes an age, but leaves a short recording far behind.
_A_MONTH = pd.Timedelta(days=30)
_LONGEST_RECORDING = pd.Timedelta(days=3650)
# Only which rows come out right matters, so a rough fit will do.
_ROUGH = Settings(tol=0.05, max_rounds=50, returns_model=True)


def hurts(frame: pd.DataFrame, kinds: dict[str, str], y: np.ndarray) -> bool:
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
