"""`allsvm.explain`, and the object that it returns."""

import operator
import textwrap
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import column_or_1d

from allsvm.analysis.explanation import picture, wording
from allsvm.analysis.explanation.findings import Findings
from allsvm.analysis.explanation.importance import WORK, Falls, falls_of, usual_scoring
from allsvm.analysis.explanation.reasons import Reasons, reasons_for, usual_rows
from allsvm.analysis.explanation.subject import subject_of
from allsvm.errors import DataNote
from allsvm.plots import style
from allsvm.runtime.messages import listed, note
from allsvm.training.user_arrays import in_one_order, on_host

# More rows to score, or to lend one row their values, would make the figures surer and slower.
_MOST_ROWS, _DONORS = 5_000, 64
_FEW_DONORS = 10


class Explanation(Findings):
    """Print it, or call `plot`.

    Attributes
    ----------
    importance : Series by column, the largest first
        How far the score falls, on average, when that column's values are shuffled among the rows.
        Of very many columns, only those that move the model's outputs the most are measured.
    spread : Series by column, the standard deviation of that fall over the shuffles
    bands, words : DataFrames of `importance` and `spread`, often empty
        For runs of neighbours among many columns, and for words in columns of text.
    rows : a list with the `Reasons` of each row that was asked for
    scoring, score, n_rows : the score's name, its value with nothing shuffled, and the rows scored
    notes : what a reader should know
    """

    @property
    def notes(self) -> list[str]:
        return wording.notes(self)

    def plot(self) -> Figure:
        """The importances, and the reasons of the first six rows, on a new figure."""
        return picture.draw(self, style.new_figure)

    def __repr__(self) -> str:
        lines = []
        for section in wording.sections(self):
            lines += [*textwrap.wrap(section.text, 100), *section.table(), ""]
        return "\n".join([*lines, *(textwrap.fill(note, 100) for note in self.notes)]).rstrip()


def explain(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    rows: int | Iterable[int] = (),
    scoring: Any = None,
    n_repeats: int = 5,
    random_state: Any = 0,
) -> Explanation:
    """Say which columns a fitted model relies on, and what decided some rows.

    Parameters
    ----------
    model : one of allsvm's estimators, alone or at the end of a pipeline or search
    X, y : rows as the model takes them, best ones that it was not trained on
        Without y, the model's own predictions stand for it. Of many rows, a sample is scored.
    rows : positions in X of the rows whose reasons are wanted
    scoring : a scikit-learn scorer or its name
        None is R² or accuracy, but balanced accuracy where one class has over 80 % of the rows.
    n_repeats : how many times each column is shuffled. A slow model may get only three.
    random_state : seeds the sample and the shuffles
    """
    X, y = in_one_order(X, y)
    X = X.to_pandas() if hasattr(X, "to_pandas") else on_host(X)
    X = X.tocsr() if sparse.issparse(X) else X
    seed = check_random_state(random_state).randint(2**30)
    reasons = reasons_of(model, X, rows, seed)
    return Explanation(*importances(model, X, y, scoring, n_repeats, seed), y is not None, reasons)


def importances(
    model: Any,
    X: Any,
    y: Any,
    scoring: Any,
    n_repeats: int,
    seed: int,
    work: float = WORK,
    first_column: int = 0,
) -> tuple[Falls, str]:
    """In about so many multiply-adds, and the name of their score."""
    sample = _shuffled_rows(X, seed)
    if y is not None and len(y := column_or_1d(np.asarray(y))) != len(sample):
        raise ValueError(f"X has {len(sample):,} rows and y {len(y):,}.")
    if operator.index(n_repeats) < 1:
        raise ValueError(f"n_repeats must be 1 or more; found {n_repeats}.")
    sample = sample[:_MOST_ROWS]
    subject = subject_of(model, _safe_indexing(X, sample), first_column)
    with warnings.catch_warnings(action="ignore", category=DataNote):  # of shuffled rows
        if y is None:
            y = subject.svm.predict(subject.features(subject.data))
        else:
            y = _checked_labels(subject.svm, y[sample])
        scoring = scoring or usual_scoring(subject.svm, y)
        falls = falls_of(subject, y, scoring, n_repeats, seed, work)
    return falls, scoring if isinstance(scoring, str) else "score"


def reasons_of(
    model: Any, X: Any, rows: int | Iterable[int], seed: int, first_column: int = 0
) -> list[Reasons]:
    donors = _shuffled_rows(X, seed)
    if not len(chosen := _checked_rows(rows, len(donors))):
        return []
    if len(donors := donors[:_DONORS]) < _FEW_DONORS:
        note(f"Values are judged against only {len(donors)} rows. More would show what is usual.")
    X = _safe_indexing(X, np.concatenate([donors, chosen]))
    subject = subject_of(model, X, first_column)
    with warnings.catch_warnings(action="ignore", category=DataNote):
        usual = usual_rows(subject, len(donors))
        return [
            reasons_for(subject, at, row, _cells(X, at, subject.names), usual)
            for at, row in enumerate(chosen.tolist(), len(donors))
        ]


def _shuffled_rows(X: Any, seed: int) -> np.ndarray:
    if (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) < 2:
        raise ValueError(
            "An explanation needs two rows or more, as it swaps values between rows. Put the row "
            "among some ordinary ones, and choose it by its number."
        )
    return np.random.default_rng(seed).permutation(n_rows)


def _checked_rows(rows: Any, n_rows: int) -> np.ndarray:
    rows = np.array(rows if np.isscalar(rows) else list(rows), ndmin=1)
    if rows.size and (
        rows.dtype.kind not in "iu" or not -n_rows <= rows.min() <= rows.max() < n_rows
    ):
        raise ValueError(
            f"rows takes positions in X, from 0 to {n_rows - 1:,}; found {listed(rows)}."
        )
    return rows.astype(np.int64) % max(1, n_rows)


def _checked_labels(svm: Any, y: np.ndarray) -> np.ndarray:
    if is_classifier(svm) and not set(y.tolist()) & set(svm.classes_.tolist()):
        raise ValueError(
            f"No label in y is one of the model's classes: y has {y[:1].tolist()[0]!r}, and the "
            f"model {svm.classes_.tolist()[0]!r}. Give the labels as they were in training."
        )
    return y


def _cells(X: Any, at: int, names: Any) -> dict[Any, Any]:
    """A row's values as they were given, by the model's names for the columns."""
    if sparse.issparse(X):
        return {}
    if isinstance(X, pd.DataFrame):
        cells = X.iloc[[at]].astype(object).iloc[0]
        by_name = {str(name): cell for name, cell in cells.items()}
        if all(str(name) in by_name for name in names) or len(names) != len(cells):
            return {name: by_name.get(str(name)) for name in names}
    else:
        cells = np.array(_safe_indexing(X, [at]), object).ravel()
    return dict(zip(names, cells, strict=False))
