"""The machines that judge each score on its own, among scores that sum to zero.

Doğan, Glasmachers and Igel (2016) name them: A is that absolute margin. D charges the rivals, and
T the row's own class too. S sums those losses, and M takes the worst.
"""

from dataclasses import dataclass

import numpy as np

from allsvm.machines.base import Classes, Machine
from allsvm.machines.decoders import Argmax, Decoder
from allsvm.machines.table import Codes, Table, rivals, rivals_among_all


def _scores(outputs: np.ndarray, signs: np.ndarray | float) -> Codes:
    """The codes ±(e_m − 1/K). `outputs` has each one's m, in shape (classes, constraints)."""
    values = np.broadcast_to(signs, outputs.shape)
    return Codes(outputs[:, :, None], values[:, :, None], len(outputs), centred=True)


def _rivals_down(n_classes: int) -> Codes:
    return _scores(rivals(n_classes), -1.0)


def _own_up_and_rivals_down(n_classes: int) -> Codes:
    return _scores(np.tile(np.arange(n_classes), (n_classes, 1)), 2 * np.eye(n_classes) - 1)


@dataclass(frozen=True)
class _SumToZero(Machine):
    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(float(len(classes)))  # With every rival at −1, the own score is K − 1.


@dataclass(frozen=True)
class LeeLinWahba(Machine):
    """Bounds each rival's score on its own, which makes it consistent with the Bayes rule.

    min ½ Σ‖w_m‖² + C Σ_i Σ_{m≠y_i} max(0, 1/(K − 1) + f_m(x_i)),  with Σ f_m = 0
    """

    def table(self, classes: Classes) -> Table:
        K = len(classes)
        return Table(_rivals_down(K), margin=1 / (K - 1), rivals=rivals(K))

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(len(classes) / (len(classes) - 1))


@dataclass(frozen=True)
class ADM(_SumToZero):
    """min ½ Σ‖w_m‖² + C Σ_i max_{m≠y_i} max(0, 1 + f_m(x_i)),  with Σ f_m = 0"""

    def table(self, classes: Classes) -> Table:
        K = len(classes)
        return Table(_rivals_down(K), loss="max", rivals=rivals(K))


@dataclass(frozen=True)
class ATS(_SumToZero):
    """One-vs-rest with Σ f_m = 0.

    min ½ Σ‖w_m‖² + C Σ_i [max(0, 1 − f_{y_i}(x_i)) + Σ_{m≠y_i} max(0, 1 + f_m(x_i))]
    """

    def table(self, classes: Classes) -> Table:
        K = len(classes)
        return Table(_own_up_and_rivals_down(K), rivals=rivals_among_all(K))


@dataclass(frozen=True)
class ATM(_SumToZero):
    """min ½ Σ‖w_m‖² + C Σ_i max(0, 1 − f_{y_i}(x_i), max_{m≠y_i} 1 + f_m(x_i)),  with Σ f_m = 0"""

    def table(self, classes: Classes) -> Table:
        K = len(classes)
        return Table(_own_up_and_rivals_down(K), loss="max", rivals=rivals_among_all(K))


@dataclass(frozen=True)
class MMR(Machine):
    """Maximum-margin regression. It has one multiplier for each row, however many the classes.

    min ½ Σ‖w_m‖² + C Σ_i max(0, 1 − f_{y_i}(x_i)),  with Σ f_m = 0
    """

    def table(self, classes: Classes) -> Table:
        return Table(_scores(np.arange(len(classes))[:, None], 1.0))

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(len(classes) / (len(classes) - 1))


@dataclass(frozen=True)
class Reinforced(_SumToZero):
    """Liu and Yuan's blend of Lee–Lin–Wahba, at γ = 0, and MMR, at γ = 1. Σ f_m = 0.

    min ½ Σ‖w_m‖² + C Σ_i [γ max(0, K − 1 − f_{y_i}(x_i)) + (1 − γ) Σ_{m≠y_i} max(0, 1 + f_m(x_i))]
    """

    gamma: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.gamma <= 1:
            raise ValueError(f"Reinforced needs 0 ≤ gamma ≤ 1; found {self.gamma}.")

    def table(self, classes: Classes) -> Table:
        K, is_own = len(classes), np.eye(len(classes), dtype=bool)
        margin, cost = np.where(is_own, K - 1, 1), np.where(is_own, self.gamma, 1 - self.gamma)
        return Table(_own_up_and_rivals_down(K), margin, cost, rivals=rivals_among_all(K))
