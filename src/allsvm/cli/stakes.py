"""How much each mistake matters: its cost, or how many grades it misses by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from allsvm.cli.options import StakeOptions
from allsvm.data.readers.cost_table import Costs, read_costs
from allsvm.data.readers.formats import Dialect
from allsvm.data.readers.grades import typed_order
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note


@dataclass(frozen=True)
class Stakes:
    """Labels are text, spelled as the classes are. There may be more of them than of classes."""

    costs: Costs | None = None
    grades: list[str] | None = None  # lowest first

    @classmethod
    def of(cls, fitted: Mapping[str, Any]) -> Self:
        """Those that a classifier was trained with, from its fitted attributes by name."""
        costs, grades = fitted.get("costs_"), fitted.get("grades_")
        if costs is not None:
            labels = [str(label) for label in fitted["classes_"].tolist()]
            costs = pd.DataFrame(costs, labels, labels).to_dict("index")
        return cls(costs, None if grades is None else [str(grade) for grade in grades.tolist()])

    def with_options(self, options: StakeOptions, classes: Sequence[str], dialect: Dialect) -> Self:
        """What the options give takes the place of these."""
        stakes = self
        if options.costs is not None:
            own_dialect = replace(dialect, sheet=options.costs_sheet, separator=None)
            stakes = replace(stakes, costs=read_costs(options.costs, own_dialect, classes))
        elif options.costs_sheet is not None:
            raise InputError("--costs-sheet needs --costs.")
        if options.order is not None:
            stakes = replace(stakes, grades=typed_order(options.order, classes))
        return stakes

    @property
    def scoring(self) -> str:
        """What a search is to judge by, unless it is told."""
        return "neg_mean_cost" if self.costs else "neg_mean_miss" if self.grades else "accuracy"

    def graded(self, y: np.ndarray) -> Any:
        """The labels as `SVC` learns their order."""
        return y if self.grades is None else pd.Categorical(y, self.grades, ordered=True)

    def cost_matrix(self, classes: Sequence[str] | np.ndarray) -> np.ndarray | None:
        if self.costs is None:
            return None
        return np.array(
            [[self.costs[true][predicted] for predicted in classes] for true in classes]
        )

    def scores(self, report: dict[str, Any]) -> dict[str, Any]:
        """From the confusion matrix of a report, under the names that --json gives them."""
        found: dict[str, Any] = {}
        if self.costs is not None:
            found |= _mean("mean_cost", pd.DataFrame(self.costs).T, **report["confusion_matrix"])
        if self.grades is not None:
            ranks = np.arange(len(self.grades))
            misses = pd.DataFrame(np.abs(ranks[:, None] - ranks), self.grades, self.grades)
            found |= _mean("mean_miss", misses, **report["confusion_matrix"])
        return found


def _mean(name: str, prices: pd.DataFrame, labels: list[str], counts: np.ndarray) -> dict[str, Any]:
    """The mean price of the predictions, and of the best answer that ignores the features."""
    if unknown := [label for label in labels if label not in prices.index]:
        note(f"In the {name.replace('_', ' ')}, a row of {listed(unknown)} is the worst mistake.")
    prices = prices.reindex(labels).fillna(prices.to_numpy().max())
    paid = prices.reindex(columns=labels, fill_value=0).to_numpy() * counts
    guesses = counts.sum(axis=1) @ prices / counts.sum()
    return {name: paid.sum() / counts.sum(), f"{name}_of_guessing": guesses.min()}
