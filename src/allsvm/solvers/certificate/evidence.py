"""What is known of one state's model on the training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.problem.problem import ALL_BUT_FULL, Problem
from allsvm.problem.scan import scan
from allsvm.problem.state import State


@dataclass(eq=False)
class Evidence:
    """An audit begins it from the solver's scores, and then verifies it.

    coefficients, outputs : (rows, outputs), β and the model's outputs less their intercept
    errors : (rows,), bounds how far an output is from the exact one, and from any that is predicted
    precision : that in which the model must predict
    weights : the w_t of a linear kernel
    norm_error : bounds how far the model's Σ‖w‖² is from that of `weights`
    vectors : the support vectors, if they have been fetched
    violation : bounds the largest KKT violation, errors included
    allowance : the errors' part of that, which more rounds cannot remove
    """

    state: State
    coefficients: ndarray
    outputs: ndarray
    errors: ndarray
    precision: str
    weights: Any = None
    norm_error: float = 0.0
    vectors: Any = None
    violation: float = np.inf
    allowance: float = 0.0

    @cached_property
    def products(self) -> ndarray:
        """⟨w_r, w_s⟩, of shape (outputs, outputs). It is kept, so ask only once it is verified."""
        return self.coefficients.T @ self.outputs

    def gradients(self, problem: Problem) -> ndarray:
        return problem.gradients(problem.program.working_scores(self.outputs), self.state.intercept)

    def row_violations(self, problem: Problem, rows: ndarray | slice) -> ndarray:
        """By these outputs, without their errors."""
        row_costs = problem.row_costs[rows] * (1 - ALL_BUT_FULL * (not problem.program.is_squared))
        alpha = np.ascontiguousarray(self.state.alpha[rows].T)
        scores = problem.with_offsets(problem.program.working_scores(self.outputs[rows]), rows)
        labels, violations = problem.labels[rows], np.empty(len(row_costs))
        scan(
            problem.constraints, labels, row_costs, alpha, scores, self.state.intercept, violations
        )
        return violations
