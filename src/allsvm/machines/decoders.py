"""How outputs become a class. A decoder is plain data, so a model needs no machine to predict.

Each takes `outputs` of shape (rows, outputs). `scores` gives (rows, classes), whose argmax is the
prediction. `lead` gives how clearly that class wins, where 1 meets the machine's margin. `fits`
says whether the decoder can read so many outputs as so many classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Argmax:
    """The largest output wins. A single output stands for f₁ − f₀."""

    margin: float = 1.0

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        return n_outputs == n_classes or (n_outputs, n_classes) == (1, 2)

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * [-0.5, 0.5] if outputs.shape[1] == 1 else outputs

    def lead(self, outputs: np.ndarray) -> np.ndarray:
        best = np.partition(self.scores(outputs), -2, axis=1)
        return (best[:, -1] - best[:, -2]) / self.margin


@dataclass(frozen=True, eq=False)
class CodeLoss:
    """The class whose row of `code` (classes × outputs; −1, 0, +1) fits the outputs best wins."""

    code: np.ndarray
    decoding: Literal["loss", "hamming"] = "loss"

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        return self.code.shape == (n_classes, n_outputs)

    @cached_property
    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """What each output counts for the classes that want it positive, and negative.

        A class with zeros in its row is judged by its mean over the other outputs. Charging for the
        zeros could make a row lose although it meets all its own class's constraints.
        """
        share = self.code.shape[1] / np.maximum(1, np.count_nonzero(self.code, axis=1))
        return (self.code > 0).T * share, (self.code < 0).T * share

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        plus, minus = self.sides
        hinge = np.maximum(0, 1 - outputs) @ plus + np.maximum(0, 1 + outputs) @ minus
        if self.decoding == "loss":
            return -hinge
        wrong = (outputs <= 0) @ plus + (outputs > 0) @ minus
        # Two counts that differ do so by 1 / outputs at least.
        return -wrong + _tie_break(-hinge) / len(plus)

    def lead(self, outputs: np.ndarray) -> np.ndarray:
        wanted = self.code[self.scores(outputs).argmax(axis=1)]
        return np.where(wanted != 0, wanted * outputs, np.inf).min(axis=1)


@dataclass(frozen=True, eq=False)
class Votes:
    """Output p is positive for class `pairs[p, 0]` and negative for `pairs[p, 1]`.

    Within ±`delta` of zero, if that is given, it votes against both. Summed outputs break ties.
    """

    pairs: np.ndarray
    delta: float | None = None

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        return self.pairs.shape == (n_outputs, 2) and self.pairs.max() == n_classes - 1

    @cached_property
    def sides(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        classes = sparse.eye_array(int(self.pairs.max()) + 1, format="csr")
        return classes[self.pairs[:, 0]], classes[self.pairs[:, 1]]

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        first, second = self.sides
        if self.delta is None:
            votes = (outputs >= 0) @ first + (outputs < 0) @ second
        else:
            votes = (outputs > self.delta) @ first + (outputs < -self.delta) @ second
            votes -= (np.abs(outputs) <= self.delta) @ (first + second)
        return votes + _tie_break(outputs @ (first - second))

    def lead(self, outputs: np.ndarray) -> np.ndarray:
        winner = self.scores(outputs).argmax(axis=1)[:, None]
        side = (self.pairs[:, 0] == winner).astype(np.int8) - (self.pairs[:, 1] == winner)
        return np.where(side != 0, side * outputs, np.inf).min(axis=1)


def _tie_break(sums: np.ndarray) -> np.ndarray:
    """Keeps the order of `sums`, within ±⅓ so that it never outweighs a vote."""
    return sums / (3 * (np.abs(sums) + 1))


Decoder = Argmax | CodeLoss | Votes
