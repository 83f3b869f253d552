"""The columns that `predict` writes for a batch of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from allsvm.cli.predictor import Answers, ClassAnswers, ClassPredictor, ValueAnswers
from allsvm.errors import InputError


@dataclass(frozen=True)
class Figures:
    """A column of numbers, with `blank` for NaN. Any other is text, whatever it looks like."""

    values: np.ndarray
    digits: int
    blank: str = ""

    def __len__(self) -> int:
        return len(self.values)

    def cells(self, as_figure: Callable[[str], Any], as_text: Callable[[str], Any]) -> list[Any]:
        cells = [as_figure(f"{value:.{self.digits}g}") for value in self.values.tolist()]
        for at in np.flatnonzero(np.isnan(self.values)):
            cells[at] = as_text(self.blank)
        return cells


Columns = dict[str, list[str] | Figures]
TableWriter = Callable[[Columns], None]


def value_columns(answers: ValueAnswers, unknown_label: str) -> Columns:
    values = np.where(answers.decided, answers.values, np.nan)
    # In full, as a target far from zero may vary only in its later digits.
    return {"prediction": Figures(values, 15, unknown_label)}


def familiarity_columns(answers: Answers) -> Columns:
    if answers.region is None:
        raise InputError("This model has no familiarity to write. Leave out --familiarity.")
    familiarity = answers.region.familiarity(answers.rows.features, answers.predictor.threads)
    familiar = np.where(answers.is_unfamiliar, "no", "yes").tolist()
    return {"familiar": familiar, "familiarity": Figures(familiarity, 8)}


@dataclass
class ClassColumns:
    """The fields are `predict`'s options."""

    predictor: ClassPredictor
    proba: bool
    top: int | None
    unknown_label: str

    def __post_init__(self) -> None:
        if self.proba:
            self.predictor.require_probabilities("--proba")
        if self.predictor.doubt and self.unknown_label in self.predictor.classes:
            raise InputError(f"--unknown-label {self.unknown_label} is one of the model's classes.")

    def __call__(self, answers: ClassAnswers) -> Columns:
        classes = self.predictor.classes
        labels = np.array([*classes.tolist(), self.unknown_label], dtype=object)
        named = labels[np.where(answers.decided, answers.winners, -1)]
        columns = {"prediction": named.tolist()}
        if self.top:
            measure = "probability" if self.predictor.has_probabilities else "score"
            positions, values = answers.ranked(self.top)
            for at in range(positions.shape[1]):
                columns[f"top_{at + 1}"] = labels[positions[:, at]].tolist()
                columns[f"top_{at + 1}_{measure}"] = Figures(values[:, at], 8)
        if self.proba:
            for label, column in zip(classes, answers.probabilities.T, strict=True):
                columns[f"probability_{label}"] = Figures(column, 8)
        return columns
