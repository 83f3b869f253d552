"""What a solver returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.model.model import Certificate
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.runtime.threads import Workers


@dataclass(frozen=True, eq=False)
class Solution:
    """f(x) = Σ_i coefficients[i] · k(x_i, x) + intercept, in the table's units.

    products : (outputs, outputs), ⟨w_r, w_s⟩
    scores : (rows, outputs), f at every row of the problem, those of weight zero too
    stopped_by : None, "max_iter", "max_time" or "stall". With None, rounding may still miss `tol`.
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


def unchecked(problem: Problem, data: TrainingRows, start: State) -> Solution:
    """The model of a warm start that there was no time to score. It proves nothing."""
    program, state = problem.program, start.feasible_for(problem)
    coefficients = program.outputs_of(problem.beta(state.alpha))
    return Solution(
        state,
        coefficients,
        program.outputs_of(state.intercept),
        products=np.full((program.n_outputs, program.n_outputs), np.nan),
        scores=np.empty((0, program.n_outputs)),
        certificate=Certificate.of(np.inf, 0.0, np.inf, False),
        rounds=0,
        precision="float64",
        stopped_by="max_time",
        weights=data.linear_weights(coefficients, Workers()) if data.kernel.is_linear else None,
    )
