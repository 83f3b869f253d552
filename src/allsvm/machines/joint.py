"""The machines that take all the data at once, with one output for each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from allsvm.machines.base import Classes, Machine, Part
from allsvm.machines.binary import one_vs_rest_signs, one_vs_rest_table
from allsvm.machines.decoders import Argmax, Decoder
from allsvm.machines.table import Table, own_minus_rival, rivals


@dataclass(frozen=True)
class Unified(Machine):
    """The unified program of Angulo, Parra and Català.

    min A Σ‖w_m‖² + B Σ_{m<n} ‖w_m − w_n‖² + C Σ_i Σ_{m≠y_i} max(0, D − f_{y_i}(x_i) + f_m(x_i))

    `D=None` stands for K/(K − 1), the margin of the paper's "Bayes" program.
    """

    A: float = 1.0
    B: float = 0.0
    D: float | None = 1.0

    def __post_init__(self) -> None:
        if not (self.A >= 0 and self.B >= 0 and 0 < self.A + self.B < math.inf):
            raise ValueError(f"A and B must be finite, ≥ 0 and not both 0; found {self}.")
        if self.D is not None and not 0 < self.D < math.inf:
            raise ValueError(f"D must be finite and above 0; found {self.D}.")

    def margin(self, n_classes: int) -> float:
        return n_classes / (n_classes - 1) if self.D is None else self.D

    def c_scale(self, n_classes: int) -> float:
        """C′/C. An optimum has Σw_m = 0, so the whole penalty is (A + KB) Σ‖w_m‖²."""
        return 1 / (2 * (self.A + n_classes * self.B) * self.margin(n_classes))

    def table(self, classes: Classes) -> Table:
        return _each_rival(len(classes))

    def parts(self, classes: Classes) -> Sequence[Part]:
        c_scale, D = self.c_scale(len(classes)), self.margin(len(classes))
        table = self.table(classes)
        return [Part(table, c_scale=c_scale, score_scale=D, objective_scale=D / c_scale)]

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(self.margin(len(classes)))


@lru_cache(maxsize=2)  # Building and compiling the table is a fifth of a tiny fit.
def _each_rival(n_classes: int) -> Table:
    return Table(codes=own_minus_rival(n_classes), margin=1.0, loss="sum", rivals=rivals(n_classes))


@dataclass(frozen=True)
class CrammerSinger(Machine):
    """Pays only for each row's worst rival.

    min ½ Σ‖w_m‖² + C Σ_i max_{m≠y_i} max(0, 1 − f_{y_i}(x_i) + f_m(x_i))
    """

    def table(self, classes: Classes) -> Table:
        K = len(classes)
        return Table(codes=own_minus_rival(K), margin=1.0, loss="max", rivals=rivals(K))


@dataclass(frozen=True)
class RobustLP(Machine):
    """Σ‖w_m‖₁ in place of ½ Σ‖w_m‖², which leaves few features or support vectors in use.

    Not `joint`, the loss is one-vs-rest's, and in each output the class and the rest weigh half
    each. With `joint` it is Vapnik's, and each class weighs the same. The total weight is kept.
    """

    joint: bool = False

    def table(self, classes: Classes) -> Table:
        K, shares = len(classes), classes.weights / classes.weights.sum()
        if self.joint:
            return _each_rival(K).replaced(cost=1 / (K * shares[:, None]))
        signs = one_vs_rest_signs(K)
        share_of_side = np.where(signs > 0, shares @ (signs > 0), shares @ (signs < 0))
        return one_vs_rest_table(K).replaced(cost=1 / (2 * share_of_side))

    def parts(self, classes: Classes) -> Sequence[Part]:
        return [Part(self.table(classes), penalty="l1")]

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(1.0 if self.joint or len(classes) == 2 else 2.0)
