"""How a fit begins and ends."""

from typing import NamedTuple

import numpy as np

from allsvm.backends.program import Problem
from allsvm.solvers.certificate import bounds_on_optimum, gradients
from allsvm.solvers.intercept import move_to_centre, open_directions
from allsvm.solvers.state import Certificate, Solution, State


def feasible_start(problem: Problem, start: State) -> State:
    """A copy of `start`, lowered until it meets this problem's bounds."""
    program, labels = problem.program, problem.labels
    alpha = np.minimum(start.alpha, problem.bounds[:, None] * program.constraints.costs[labels])
    if program.constraints.is_max:
        totals = alpha.sum(axis=1)
        over = totals > problem.bounds
        alpha[over] *= (problem.bounds[over] / totals[over])[:, None]
    return State(alpha, start.intercept * problem.fit_intercept)


class Ending(NamedTuple):
    """`violation` is by the backend's scores, and `error` bounds that of any gradient."""

    violation: float
    error: float
    rounds: int
    stopped_by: str | None
    negative_curvature: bool


def conclude(
    problem: Problem,
    state: State,
    scores: np.ndarray,
    ending: Ending,
    largest_kernel: float,
    tol: float,
    hard_margin: bool,
) -> Solution:
    """Centre the intercept and certify, from every row's working scores."""
    program, violation = problem.program, ending.violation + ending.error
    converged = violation <= tol and not ending.stopped_by
    gradient = gradients(program, problem.labels, scores, state.intercept)
    if problem.fit_intercept and converged:
        directions = open_directions(problem, state.alpha)
        if directions.size:
            spare = 1e-3 * (tol - violation) + 1e-15
            move = move_to_centre(problem, state.alpha, gradient, directions, spare)
            state.intercept += program.working_of(move)
            gradient = gradients(program, problem.labels, scores, state.intercept)
            violation += spare
    coefficients = program.outputs_of(state.weights(problem))
    outputs = program.outputs_of(scores.T.astype(np.float64))
    products = coefficients.T @ outputs
    intercept = program.code_span @ (program.outputs_of(state.intercept) @ program.code_span)
    norm = float(products.trace())
    primal, dual = bounds_on_optimum(
        problem, state.alpha, gradient, intercept, norm, largest_kernel, ending.error, hard_margin
    )
    negative_curvature = ending.negative_curvature or (
        norm < 0 and norm < -(1e-6 + ending.error) * state.alpha.sum()
    )
    return Solution(
        state,
        coefficients,
        intercept,
        products,
        outputs + intercept,
        Certificate.of(primal, np.nan if negative_curvature else dual, violation, converged),
        ending.rounds,
        scores.dtype.name,
        ending.stopped_by,
        bool(negative_curvature),
    )
