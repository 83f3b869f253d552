"""Any classifier, bare or wrapped: its name, and how clearly it classes some rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from allsvm.estimators.fitted import evaluate
from allsvm.estimators.svc import SVC
from allsvm.machines import Machine
from allsvm.model.probabilities import deciding_scores, lead_of


class Readings(NamedTuple):
    """For each row: the winner's place in `classes_`, and its score less the runner-up's.

    `lead` is in margins, so that `is_decided` asks for 1. Only an `allsvm.SVC` has it.
    """

    winner: np.ndarray
    advantage: np.ndarray
    lead: np.ndarray | None

    @property
    def clarity(self) -> np.ndarray:
        return self.advantage if self.lead is None else self.lead


def by_name(machines: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """Machines and classifiers under distinct names."""
    if isinstance(machines, Mapping):
        named = {str(name): machine for name, machine in machines.items()}
    else:
        named = {}
        for machine in [machines] if isinstance(machines, str | Machine) else machines:
            last = machine[-1] if isinstance(machine, Pipeline) else machine
            name = stem = str(last) if isinstance(last, str | Machine) else type(last).__name__
            copies = 1
            while name in named:
                copies += 1
                name = f"{stem} ({copies})"
            named[name] = machine
    if not named:
        raise ValueError("Name at least one machine.")
    return named


def innermost(model: BaseEstimator, X: Any = None) -> tuple[Any, Any]:
    """The classifier within any pipelines and searches, and X as it reaches that classifier."""
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if not isinstance(model, Pipeline):
            model = model.best_estimator_
        else:
            X = model[:-1].transform(X) if X is not None and len(model) > 1 else X
            model = model[-1]
    return model, X


def readings_of(model: BaseEstimator, X: Any) -> Readings:
    model, X = innermost(model, X)
    if isinstance(model, SVC):
        fitted = model.model_, model.calibration_

        def read(outputs: np.ndarray) -> np.ndarray:
            scores, lead = deciding_scores(*fitted, outputs), lead_of(*fitted, outputs)
            return np.column_stack([scores.argmax(1), _advantage(scores), lead])

        winner, advantage, lead = evaluate(model, X, read).T
        return Readings(winner.astype(int), advantage, lead)
    winner = pd.Index(model.classes_).get_indexer(model.predict(X))
    for method in ("decision_function", "predict_proba"):
        if hasattr(model, method):
            scores = getattr(model, method)(X)
            return Readings(winner, _advantage(scores), None)
    return Readings(winner, np.ones(len(winner)), None)


def _advantage(scores: np.ndarray) -> np.ndarray:
    return np.abs(scores) if scores.ndim == 1 else np.ptp(np.sort(scores, axis=1)[:, -2:], axis=1)
