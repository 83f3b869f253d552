"""The columns that `predict` writes for a batch of rows, as text."""

from dataclasses import dataclass

import numpy as np

from allsvm.cli.predictor import ClassPredictor, ValuePredictor
from allsvm.cli.terminal import FormulaGuard
from allsvm.data.readers.batches import Batch
from allsvm.errors import InputError

Columns = dict[str, list[str]]


@dataclass
class ValueColumns:
    predictor: ValuePredictor

    def of(self, batch: Batch) -> Columns:
        # In full, as a target far from zero may vary only in its later digits.
        return {"prediction": [f"{value:.15g}" for value in self.predictor.values(batch).tolist()]}


@dataclass
class ClassColumns:
    """The fields are `predict`'s options."""

    predictor: ClassPredictor
    guard: FormulaGuard
    proba: bool
    top: int | None
    unknown_label: str
    n_undecided: int = 0  # so far

    def __post_init__(self) -> None:
        if self.proba:
            self.predictor.require_probabilities("--proba")
        if self.predictor.doubt and self.unknown_label in self.predictor.classes:
            raise InputError(f"--unknown-label {self.unknown_label} is one of the model's classes.")

    def of(self, batch: Batch) -> Columns:
        answers, classes, guard = self.predictor.answers(batch), self.predictor.classes, self.guard
        labels = np.array([*classes.tolist(), self.unknown_label], dtype=object)
        self.n_undecided += int((~answers.decided).sum())
        named = labels[np.where(answers.decided, answers.winners, -1)]
        columns = {"prediction": guard(named.tolist())}
        if self.top:
            measure = "probability" if self.predictor.has_probabilities else "score"
            positions, values = answers.ranked(self.top)
            for at in range(positions.shape[1]):
                columns[f"top_{at + 1}"] = guard(labels[positions[:, at]].tolist())
                columns[f"top_{at + 1}_{measure}"] = _figures(values[:, at])
        if self.proba:
            for label, column in zip(classes, answers.probabilities.T, strict=True):
                columns[f"probability_{label}"] = _figures(column)
        return columns


def _figures(values: np.ndarray) -> list[str]:
    return [f"{value:.8g}" for value in values.tolist()]
