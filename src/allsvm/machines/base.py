"""What a machine is: parts to solve, and a decoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from allsvm.machines.decoders import Argmax, Decoder
from allsvm.machines.table import NO_RIVAL, Table

MAX_CLASSES = 1_000


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of a fit, in sorted order: their labels and their total sample weights.

    A regression has one class, and the `values` to predict, one for each row of X. Grades have
    `ranks`, which rise with their order. That need not be the order of their labels.
    """

    labels: np.ndarray
    weights: np.ndarray
    values: np.ndarray | None = None
    ranks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True, eq=False)
class Part:
    """One program. A model's outputs are those of its parts, in order.

    `classes` are the classes whose rows it sees, in the order of the table's; None is all of them.
    The table is solved at C × `c_scale`; its outputs and objective are then multiplied by
    `score_scale` and `objective_scale`. The penalty "l1" puts Σ‖w_t‖₁ in place of ½Σ‖w_t‖².
    If it `finds_its_margin`, the table's last output is that margin, and divides the others.
    """

    table: Table
    classes: tuple[int, ...] | None = None
    penalty: Literal["l2", "l1"] = "l2"
    c_scale: float = 1.0
    score_scale: float = 1.0
    objective_scale: float = 1.0
    finds_its_margin: bool = False

    def priced(self, costs: np.ndarray) -> "Part":
        """A row of class y pays `costs[y, m]` times as much for its loss against rival m."""
        table, classes = self.table, np.array(self.classes or range(len(costs)))
        prices = costs[classes[:, None], classes[table.rivals]]
        cost = table.cost * np.where(table.rivals == NO_RIVAL, 1.0, prices)
        return replace(self, table=table.replaced(cost=cost))


def pairs_of(n_classes: int) -> np.ndarray:
    """Each r < s, in order: shape (pairs, 2)."""
    labels = np.arange(n_classes)
    return np.column_stack(np.nonzero(labels[:, None] < labels))


@dataclass(frozen=True, eq=False)
class EveryPair(Sequence[Part]):
    """One part of two classes on each pair r < s, in order. There may be half a million.

    `costs` are as in `Part.priced`, and not yet in `part`.
    """

    part: Part
    n_classes: int
    costs: np.ndarray | None = None

    @cached_property
    def classes(self) -> np.ndarray:
        return pairs_of(self.n_classes)

    def __len__(self) -> int:
        return math.comb(self.n_classes, 2)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        part = replace(self.part, classes=tuple(self.classes[number].tolist()))
        return part if self.costs is None else part.priced(self.costs)


def distinct(parts: Sequence[Part]) -> Sequence[Part]:
    """Without those that differ only in their classes and costs, where that is known."""
    return [replace(parts.part, classes=(0, 1))] if isinstance(parts, EveryPair) else parts


class Machine:
    """Subclass this as a frozen dataclass. A joint machine defines only `table`."""

    needs_order: ClassVar = False  # Whether it refuses classes that have no `ranks`.

    def table(self, classes: Classes) -> Table:
        raise NotImplementedError(f"{type(self).__name__} must define `table` or `parts`.")

    def parts(self, classes: Classes) -> Sequence[Part]:
        return [Part(self.table(classes))]

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax()
