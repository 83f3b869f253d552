"""What a solver returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from allsvm.model.certificate import Certificate
from allsvm.problem.state import State


@dataclass(frozen=True, eq=False)
class Solution:
    """f(x) = Σ_i coefficients[i] · k(x_i, x) + intercept, in the table's units.

    products : (outputs, outputs), ⟨w_r, w_s⟩
    scores : (rows, outputs), f at every row of the problem, those of weight zero too
    stopped_by : None, "max_iter", "max_time" or "stall"
    weights : (outputs, features), the w_t of a linear kernel
    precision, model_precision : that in which the solver ended, and that in which f must predict
    vectors : the support vectors, if they have been fetched
    """

    state: State
    coefficients: np.ndarray
    intercept: np.ndarray
    products: np.ndarray
    scores: np.ndarray
    certificate: Certificate
    rounds: int
    precision: str
    stopped_by: str | None = None
    negative_curvature: bool = False
    weights: Any = None
    model_precision: str = "float64"
    vectors: Any = None
