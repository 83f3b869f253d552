"""How a fit begins and ends."""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import row_norms

from allsvm.backends.rows import TrainingRows
from allsvm.model.certificate import Certificate
from allsvm.problem.program import Problem
from allsvm.problem.state import State
from allsvm.runtime.threads import Workers
from allsvm.solvers.audit import Reading
from allsvm.solvers.certificate import bounds_on_optimum, gradients
from allsvm.solvers.intercept import move_to_centre, open_directions
from allsvm.solvers.solution import Solution


def feasible_start(problem: Problem, start: State) -> State:
    """A copy of `start`, lowered until it meets this problem's bounds."""
    program, labels = problem.program, problem.labels
    alpha = np.minimum(start.alpha, problem.bounds[:, None] * program.constraints.costs[labels])
    if program.constraints.is_max:
        totals = alpha.sum(axis=1)
        over = totals > problem.bounds
        alpha[over] *= (problem.bounds[over] / totals[over])[:, None]
    return State(alpha, start.intercept * problem.fit_intercept)


def unchecked(problem: Problem, data: TrainingRows, start: State) -> Solution:
    """The model of a warm start that there was no time to score. It proves nothing."""
    program, state, n_outputs = (
        problem.program,
        feasible_start(problem, start),
        problem.program.n_outputs,
    )
    coefficients = program.outputs_of(state.weights(problem))
    is_linear = data.kernel.is_linear
    return Solution(
        state,
        coefficients,
        program.outputs_of(state.intercept),
        products=np.full((n_outputs, n_outputs), np.nan),
        scores=np.empty((0, n_outputs)),
        certificate=Certificate.of(np.inf, 0.0, np.inf, False),
        rounds=0,
        precision="float64",
        stopped_by="max_time",
        weights=data.linear_weights(coefficients, Workers()) if is_linear else None,
    )


def centre_intercept(problem: Problem, state: State, scores: np.ndarray, spare: float) -> None:
    """Move it amid those that are equally good. No violation grows by more than `spare`."""
    program, directions = problem.program, open_directions(problem, state.alpha)
    if directions.size:
        gradient = gradients(program, problem.labels, scores, state.intercept)
        move = move_to_centre(problem, state.alpha, gradient, directions, spare)
        state.intercept += program.working_of(move)


class Ending(NamedTuple):
    """`state` is the solver's last, which need not be that of the model returned."""

    state: State
    rounds: int
    precision: str
    stopped_by: str | None
    negative_curvature: bool


def conclude(
    problem: Problem, reading: Reading, ending: Ending, largest_kernel: float, tol: float
) -> Solution:
    """Certify the model of a settled reading."""
    program, state, weights = problem.program, reading.state, reading.weights
    scores, errors = program.working_scores(reading.outputs), program.sensitivity * reading.errors
    gradient = gradients(program, problem.labels, scores, state.intercept)
    intercept = program.outputs_of(state.intercept)
    products = reading.coefficients.T @ reading.outputs
    norm = of_model = float(products.trace())
    if weights is not None:
        # ‖w + δ‖² = 2⟨w + δ, w⟩ − ‖w‖², but for the square of the rounding δ.
        of_model = float(row_norms(weights, squared=True).sum())
        norm = 2 * norm - of_model
    primal, dual = bounds_on_optimum(
        problem, state.alpha, gradient, errors, intercept, (of_model, norm), largest_kernel
    )
    negative_curvature = ending.negative_curvature or (
        norm < 0 and norm < -(1e-6 + errors) @ state.alpha.sum(axis=1)
    )
    dual = np.nan if negative_curvature else dual
    converged = reading.violation <= tol and not ending.stopped_by
    return Solution(
        ending.state,
        reading.coefficients,
        intercept,
        products,
        reading.outputs + intercept,
        Certificate.of(primal, dual, reading.violation, converged),
        ending.rounds,
        ending.precision,
        ending.stopped_by,
        bool(negative_curvature),
        weights,
        reading.precision,
        reading.vectors,
    )
