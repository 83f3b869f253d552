"""The columns, words and support vectors that decided one row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from allsvm.analysis.explanation.subject import Subject, strongest
from allsvm.estimators.input_checks import checked_features
from allsvm.model.model import Model

# From outputs of shape (rows, outputs) to one number a row.
Lead = Callable[[ndarray], ndarray]

# Of more columns than the first number, only the second are measured.
_MOST_COLUMNS, _MOST_FOUND = 256, 32
_VECTORS_A_SIDE = 3
# A step in the outputs, short enough for a decoder to be linear along it.
_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Reasons:
    """Why one row got its prediction. Each table has the largest `effect` in size first.

    row : its position in X
    prediction, rival : its class, and that which came next. A regression has no rival.
    lead : the prediction's score less the rival's. For a regression, the prediction.
    is_familiar : None if the model cannot tell
    columns : by column, its `value`, and the `effect`: how much more `lead` is with that value
        than with other rows' values. It is below 0 for a column that spoke for the rival.
    words : by word, its `effect` against leaving it out
    support_vectors : by training row, its `label`, and its term in `lead` as the `effect`
        The three strongest for the prediction, and the three strongest against it.
    """

    row: int
    prediction: Any
    rival: Any
    lead: float
    is_familiar: bool | None
    columns: pd.DataFrame
    words: pd.DataFrame
    support_vectors: pd.DataFrame


def usual_rows(subject: Subject, n_rows: int) -> ndarray:
    """The familiar ones of so many first rows, if half are: one wild value would sway all means."""
    rows = np.arange(n_rows)
    if subject.svm.familiar_region_ is None:
        return rows
    are_familiar = subject.svm.is_familiar(subject.features(subject.rows(rows)))
    return rows[are_familiar] if are_familiar.mean() >= 0.5 else rows


def reasons_for(
    subject: Subject, at: int, row: int, cells: dict[Any, Any], usual: ndarray
) -> Reasons:
    """For the subject's row `at`. Its rows `usual` lend their values."""
    svm, own = subject.svm, subject.rows(np.array([at]))
    features, outputs = subject.features(own), subject.outputs(own)
    prediction = svm.predict(features).tolist()[0]
    rival, lead_of = _contest(svm, prediction, outputs)
    lead = float(lead_of(outputs)[0])

    def effect(places: ndarray, donors: ndarray | None) -> float:
        rows = np.full(1 if donors is None else len(donors), at)
        return lead - float(lead_of(subject.outputs(subject.mixed(rows, places, donors))).mean())

    # What is zero in most rows, as a word is, acts by being there.
    is_matrix = sparse.issparse(own) and len(subject.names) == own.shape[1] and not subject.words
    donors = None if is_matrix else usual
    columns = own.indices if is_matrix else np.flatnonzero(subject.stops > subject.starts)
    effects = _effects(columns, lambda run: effect(subject.places_of(run), donors))
    names = [subject.names[column] for column in effects]
    values = own[:, list(effects)].toarray()[0] if is_matrix else [cells.get(n) for n in names]

    words: dict[str, float] = {}
    for column, terms in subject.words.items():
        start, stop = subject.starts[column], subject.stops[column]
        places = own.indices[(own.indices >= start) & (own.indices < stop)]
        where = f" ({subject.names[column]})" * (len(subject.words) > 1)
        found = _effects(places, lambda run: effect(run, None))
        words |= {terms[place - start] + where: amount for place, amount in found.items()}

    return Reasons(
        row,
        prediction,
        rival,
        lead,
        None if svm.familiar_region_ is None else bool(svm.is_familiar(features)[0]),
        _ranked(names, effects.values(), value=pd.array(list(values), object)),
        _ranked(list(words), words.values()),
        _support_vectors(svm, features, outputs, lead_of),
    )


def _contest(svm: Any, prediction: Any, outputs: ndarray) -> tuple[Any, Lead]:
    """The rival, and the prediction's lead over it."""
    if not is_classifier(svm):  # An outlier's score is below 0.
        sign, rival = (1, None) if is_regressor(svm) else (prediction, -prediction)
        return rival, lambda outputs: sign * outputs[:, 0]
    decoder, classes = svm.model_.decoder, svm.classes_[svm.model_.present].tolist()
    winner = classes.index(prediction)
    if (pairs := decoder.pairs) is not None:  # Votes are coarse, so the closest pair stands in.
        own = np.flatnonzero((pairs == winner).any(axis=1))
        signs = np.where(pairs[own, 0] == winner, 1, -1)
        at = (signs * outputs[0, own]).argmin()
        return classes[
            pairs[own[at]].sum() - winner
        ], lambda outputs: signs[at] * outputs[:, own[at]]
    second = next(c for c in np.argsort(-decoder.evidence(outputs, None)[0]) if c != winner)

    def lead_of(outputs: ndarray) -> ndarray:
        scores = decoder.evidence(outputs, None)
        return scores[:, winner] - scores[:, second]

    return classes[second], lead_of


def _effects(candidates: ndarray, effect: Callable[[ndarray], float]) -> dict[int, float]:
    if len(candidates) > _MOST_COLUMNS:
        candidates = strongest(candidates, lambda run: abs(effect(run)), _MOST_FOUND)
    return {int(one[0]): effect(one) for one in candidates[:, None]}


def _support_vectors(svm: Any, features: Any, outputs: ndarray, lead_of: Lead) -> pd.DataFrame:
    """A linear model has none to show, and a callable kernel may not take the row as one."""
    model = svm.model_
    if model.kernel.is_linear or model.kernel.is_given or not len(svm.support_):
        return _ranked([], [], label=[])
    nudged = outputs + _NUDGE * np.eye(outputs.shape[1])
    weights = (lead_of(nudged) - lead_of(outputs)) / _NUDGE @ model.coefficients
    # A kernel is symmetric, so a model whose one vector is the row gives all its values.
    row = checked_features(svm, features, reset=False)
    alone = Model(model.kernel, row, np.ones((1, 1)), np.zeros(1))
    effects = weights * alone.evaluate(model.vectors, np.ravel)
    labels = np.full(len(effects), None)
    if is_classifier(svm):
        counts = svm.n_support_
        known = svm.classes_ if len(counts) == len(svm.classes_) else svm.classes_[model.present]
        labels = np.repeat(known, counts)
    ranked = _ranked(svm.support_, effects, label=labels)
    return ranked.groupby(ranked.effect > 0).head(_VECTORS_A_SIDE)


def _ranked(names: Any, effects: Any, **more: Any) -> pd.DataFrame:
    columns = more | {"effect": np.fromiter(effects, float)}
    table = pd.DataFrame(columns, pd.Index(names, tupleize_cols=False))
    return table.sort_values("effect", key=abs, ascending=False, kind="stable")
