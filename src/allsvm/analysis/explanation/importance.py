"""How much a score falls when one column's values are shuffled among the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.inspection import permutation_importance
from sklearn.metrics import get_scorer

from allsvm.analysis.explanation.subject import Subject, strongest
from allsvm.estimators.scoring import NEG_MEAN_COST, NEG_MEAN_MISS, needs_probabilities, scorer_for
from allsvm.training.targets import checked_targets

# Multiply-adds, of which two cores do this many in about three seconds. More would score more rows.
WORK = 3e11
# However slow the model, fewer rows or shuffles would say too little.
_FEWEST_ROWS, _FEWEST_SHUFFLES = 200, 3
# Of too many columns or words, so many are measured, and so many rows serve to find them.
_MOST_MEASURED, _ROWS_TO_SEARCH = 32, 100
_BANDS, _MOST_SPARSE_CANDIDATES = 32, 512
# Accuracy would hardly notice the other classes beside one with a larger share of the rows.
_MOST_OF_ONE_CLASS = 0.8


@dataclass(frozen=True, eq=False)
class Falls:
    """In the score. Each table has a row for each thing that was shuffled, and a column a shuffle.

    columns : all, or of too many those that move the model's outputs the most
    bands : of many columns, runs of neighbours that were shuffled together
    words : those in columns of text that move the outputs the most
    """

    score: float
    n_rows: int
    n_columns: int
    columns: pd.DataFrame
    bands: pd.DataFrame
    words: pd.DataFrame


def usual_scoring(svm: Any, y: ndarray) -> str:
    if is_regressor(svm):
        return "r2"
    is_lopsided = pd.Series(y).value_counts(normalize=True).iloc[0] > _MOST_OF_ONE_CLASS
    return "balanced_accuracy" if is_lopsided else "accuracy"


def falls_of(
    subject: Subject, y: ndarray, scoring: Any, n_repeats: int, seed: int, work: float = WORK
) -> Falls:
    """On the first of the subject's rows, as many as `work` allows. They must be in no order."""
    n_rows, n_columns = len(y), len(subject.names)
    users = np.full(subject.data.shape[1], n_rows)
    if sparse.issparse(subject.data):
        users = np.bincount(subject.data[:n_rows].indices, minlength=len(users))
    sums = np.append(0, users.cumsum())
    columns = np.flatnonzero(uses := sums[subject.stops] - sums[subject.starts])
    least = subject.cost_a_call + min(n_rows, _FEWEST_ROWS) * subject.cost_a_row
    are_too_many = len(columns) > max(4 * _MOST_MEASURED, work / (_FEWEST_SHUFFLES * least))
    # Among many columns, one alone seldom matters. A sparse column's neighbours are by chance.
    has_bands = n_columns >= 4 * _BANDS and not sparse.issparse(subject.data)
    bands = np.array_split(np.arange(n_columns), _BANDS) if has_bands else []
    if are_too_many:
        columns = _most_moving(subject, n_rows, columns, uses[columns], subject.places_of)
    words = _words(subject, n_rows, users)

    spans = [subject.places_of(own) for own in (*columns[:, None], *bands)]
    spans += [np.array([place]) for place in words]
    per_call = work / (1 + len(spans))
    n_repeats = min(n_repeats, max(_FEWEST_SHUFFLES, int(per_call / least)))
    affordable = (per_call / n_repeats - subject.cost_a_call) / subject.cost_a_row
    y = y[: max(_FEWEST_ROWS, int(affordable))]
    score, falls = _permuted(subject, y, spans, scoring, n_repeats, seed)

    names = pd.Index(subject.names, tupleize_cols=False)
    of_columns, of_bands, of_words = np.split(falls, np.cumsum([len(columns), len(bands)]))
    if not are_too_many:  # A column that no row uses changes nothing.
        of_columns, known = np.zeros((n_columns, n_repeats)), of_columns
        of_columns[columns], columns = known, np.arange(n_columns)
    return Falls(
        score,
        len(y),
        n_columns,
        pd.DataFrame(of_columns, names[columns]),
        pd.DataFrame(of_bands, [f"{names[band[0]]} to {names[band[-1]]}" for band in bands]),
        pd.DataFrame(of_words, list(words.values())),
    )


def pooled(folds: Sequence[Falls]) -> Falls:
    """Of several models, each on its own held-out rows. What one did not measure counts as 0."""
    sizes = [fold.n_rows for fold in folds]
    tables = {
        name: pd.concat([getattr(fold, name) for fold in folds], axis=1).fillna(0.0)
        for name in ("columns", "bands", "words")
    }
    score = float(np.average([fold.score for fold in folds], weights=sizes))
    return replace(folds[0], score=score, n_rows=sum(sizes), **tables)


def _permuted(
    subject: Subject, y: ndarray, spans: list[ndarray], scoring: Any, n_repeats: int, seed: int
) -> tuple[float, ndarray]:
    """scikit-learn shuffles a table of row numbers, with a column for each span of the data.

    So rows are encoded once, and a column's many features move together, dense or sparse.
    """
    rows, scorer = np.arange(len(y)), _scorer(scoring, subject.svm, y)
    score = scorer(subject.svm, subject.features(subject.rows(rows)), y)
    if not spans:
        return score, np.empty((0, n_repeats))

    def score_of(svm: Any, donors: ndarray, y: ndarray) -> float:
        moved = np.flatnonzero((donors != rows[:, None]).any(axis=0))
        if not len(moved):
            return score
        mixed = subject.mixed(rows, spans[moved[0]], donors[:, moved[0]])
        return scorer(svm, subject.features(mixed), y)

    numbers = np.tile(rows.astype(np.int32)[:, None], len(spans))
    found = permutation_importance(
        subject.svm, numbers, y, scoring=score_of, n_repeats=n_repeats, random_state=seed, n_jobs=1
    )
    return score, found.importances


def _scorer(scoring: Any, svm: Any, y: ndarray) -> Callable[..., float]:
    if scoring in (NEG_MEAN_COST, NEG_MEAN_MISS):
        grades, costs = getattr(svm, "grades_", None), getattr(svm, "costs_", None)
        own = svm.classes_ if grades is None else pd.Categorical(svm.classes_, grades, ordered=True)
        targets = checked_targets(own, None, None, len(own), costs, scoring == NEG_MEAN_MISS)
        return scorer_for(scoring, targets)
    if scoring not in ("accuracy", "balanced_accuracy"):
        if needs_probabilities(scorer := get_scorer(scoring)) and not hasattr(svm, "predict_proba"):
            raise ValueError(
                f"The score {scoring} needs a model that was trained with probabilities."
            )
        return scorer
    # scikit-learn's checks of the labels would take longer than most predictions.
    codes = pd.factorize(y)[0]
    weights = None if scoring == "accuracy" else 1 / np.bincount(codes)[codes]
    return lambda svm, X, y: float(np.average(svm.predict(X) == y, weights=weights))


def _words(subject: Subject, n_rows: int, users: ndarray) -> dict[int, str]:
    """Those to measure, by their places in the data. `users` counts the rows that have each."""
    named = {}
    for column, words in subject.words.items():
        start, stop = subject.starts[column], subject.stops[column]
        where = f" ({subject.names[column]})" * (len(subject.words) > 1)
        for at in np.flatnonzero(users[start:stop] > 1).tolist():
            named[start + at] = words[at] + where
    if not named:
        return {}
    places = np.array(list(named))
    return {
        at: named[at] for at in _most_moving(subject, n_rows, places, users[places], np.asarray)
    }


def _most_moving(
    subject: Subject,
    n_rows: int,
    candidates: ndarray,
    uses: ndarray,
    places_of: Callable[[ndarray], ndarray],
) -> ndarray:
    """By the change in the outputs, which shows in far fewer rows than a change of class does."""
    most_rows = _ROWS_TO_SEARCH
    if sparse.issparse(subject.data):  # Only what many rows have can change a score much.
        candidates = candidates[np.argsort(-uses, kind="stable")[:_MOST_SPARSE_CANDIDATES]]
        most_rows = max(most_rows, int(subject.cost_a_call / subject.cost_a_row))
    rows = np.arange(min(n_rows, most_rows))
    before = subject.outputs(subject.rows(rows))

    def change(run: ndarray) -> float:
        after = subject.outputs(subject.mixed(rows, places_of(run), np.roll(rows, 1)))
        return float(((after - before) ** 2).sum())

    return strongest(candidates, change, _MOST_MEASURED)
