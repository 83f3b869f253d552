"""LIBLINEAR's classifiers. They have no free intercept: a constant feature stands for one."""

from dataclasses import dataclass

import numpy as np

from allsvm.machines.base import Classes
from allsvm.machines.binary import OneVsRest, one_vs_rest_signs, table_of_signs
from allsvm.machines.table import Table


@dataclass(frozen=True)
class WeightedOneVsRest(OneVsRest):
    """A class's weight counts only in its own output, where it is the positive class.

    min ½ Σ‖w_m‖² + C Σ_i [weight_{y_i} L(1 − f_{y_i}(x_i)) + Σ_{m≠y_i} L(1 + f_m(x_i))]

    L is the hinge, or its square. Two classes share one output, in which both weights count.
    """

    squared: bool = False
    weights: tuple[float, ...] | None = None

    def table(self, classes: Classes) -> Table:
        signs = one_vs_rest_signs(len(classes))
        weights = np.array(self.weights or 1.0).reshape(-1, 1)
        cost = np.where((signs > 0) | (len(classes) == 2), weights, 1.0)
        return Table(table_of_signs(signs).codes, cost=cost, squared=self.squared)
