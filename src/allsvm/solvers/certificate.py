"""True bounds on the optimum, from any multipliers and their scores."""

import numpy as np
from numpy import ndarray

from allsvm.problem.program import Problem, Program
from allsvm.runtime.compiled import compiled
from allsvm.solvers.intercept import balancing_factors

_ROWS_A_RUN = 64
# Stands for an infinite cost, which a loss of zero would turn into NaN.
_HARD = 1e200


def gradients(program: Program, labels: ndarray, scores: ndarray, intercept: ndarray) -> ndarray:
    """margin − code · f for every constraint, of shape (rows, constraints), from working scores."""
    result = np.empty((len(labels), program.n_constraints))
    _fill_gradients(program.packed, labels, scores, intercept, result, np.empty(_ROWS_A_RUN))
    return result


@compiled
def _fill_gradients(
    constraints: tuple,
    labels: ndarray,
    scores: ndarray,
    intercept: ndarray,
    out: ndarray,
    common: ndarray,
) -> None:
    """A run of rows of one class at a time, as they read the same outputs."""
    shared_outputs, shared_values, outputs, values, margins = constraints[:5]
    start = 0
    while start < labels.size:
        y, stop = labels[start], start + 1
        while stop < min(labels.size, start + common.size) and labels[stop] == y:
            stop += 1
        run, n = out[start:stop], stop - start
        for i in range(n):
            common[i] = 0.0
        for p in range(shared_outputs.shape[1]):
            t, value = shared_outputs[y, p], shared_values[y, p]
            score, shift = scores[t, start:stop], intercept[t]
            for i in range(n):
                common[i] += value * (score[i] + shift)
        for j in range(out.shape[1]):
            for p in range(outputs.shape[2]):
                t, value, margin = outputs[y, j, p], values[y, j, p], margins[y, j]
                score, shift = scores[t, start:stop], intercept[t]
                for i in range(n):
                    g = run[i, j] if p else margin - common[i]
                    run[i, j] = g - value * (score[i] + shift)
        start = stop


def bounds_on_optimum(
    problem: Problem,
    alpha: ndarray,
    gradient: ndarray,
    errors: ndarray,
    intercept: ndarray,
    squared_norms: tuple[float, float],
    largest_kernel: float,
) -> tuple[float, float]:
    """(primal, dual). `errors` bounds those of each row's gradients.

    The primal is the model's own objective. `squared_norms` is Σ‖w_t‖² of the model's w, and of
    the multipliers'. They differ only where w has been rounded.
    """
    constraints, labels = problem.program.constraints, problem.labels
    totals = np.zeros((2, *constraints.margins.shape))
    _sum_by_constraint(labels, alpha, gradient, totals)
    # Σ‖w‖² = Σ α (margin − gradient) less the intercept's part, so it errs by Σ α × error.
    doubt = float(errors @ alpha.sum(axis=1))
    of_model, of_multipliers = (max(0.0, norm) + doubt for norm in squared_norms)
    primal = of_model / 2 + loss_between(problem, gradient, gradient, 0.0, errors)[0]
    return primal, _dual(problem, totals[0], totals[1], intercept, of_multipliers, largest_kernel)


def loss_between(
    problem: Problem, start: ndarray, end: ndarray, share: float, errors: ndarray
) -> tuple[float, float]:
    """The loss and its slope, a `share` of the way between two models' gradients."""
    constraints = problem.program.constraints
    is_hard = np.isinf(problem.bounds)
    bounds = np.where(is_hard, _HARD, problem.bounds)
    loss, slope = _loss_between(
        constraints.costs, constraints.is_max, problem.labels, bounds, start, end, share, errors
    )
    return np.inf if is_hard.any() and loss > _HARD**0.5 else loss, slope


@compiled
def _loss_between(
    costs: ndarray,
    is_max: bool,
    labels: ndarray,
    bounds: ndarray,
    start: ndarray,
    end: ndarray,
    share: float,
    errors: ndarray,
) -> tuple[float, float]:
    total, total_slope = 0.0, 0.0
    for i in range(labels.size):
        cost, loss, slope = costs[labels[i]], 0.0, 0.0
        for j in range(cost.size):
            rate = end[i, j] - start[i, j]
            part = cost[j] * (start[i, j] + share * rate + errors[i])
            if not is_max:
                loss, slope = loss + max(part, 0.0), slope + cost[j] * rate * (part > 0)
            elif part > loss:
                loss, slope = part, cost[j] * rate
        total, total_slope = total + bounds[i] * loss, total_slope + bounds[i] * slope
    return total, total_slope


@compiled
def _sum_by_constraint(labels: ndarray, alpha: ndarray, gradient: ndarray, totals: ndarray) -> None:
    for i in range(labels.size):
        for j in range(alpha.shape[1]):
            totals[0, labels[i], j] += alpha[i, j]
            totals[1, labels[i], j] += alpha[i, j] * gradient[i, j]


def _dual(
    problem: Problem,
    mass: ndarray,
    mass_gradient: ndarray,
    intercept: ndarray,
    squared_norm: float,
    largest_kernel: float,
) -> float:
    """The dual objective after lowering multipliers until Σβ = 0, without which it is no bound."""
    program = problem.program
    margins = program.constraints.margins
    linear, most = float((mass * margins).sum()), 1.0
    if problem.fit_intercept:
        factors = balancing_factors(program, mass)
        if not factors.any():
            return 0.0
        # With w' = w + Δ: ‖w'‖² = ‖w‖² + 2⟨w, Δ⟩ + ‖Δ‖². The scores give ⟨w, Δ⟩, and the triangle
        # inequality bounds ‖Δ‖.
        of_intercept = (program.code_matrix @ intercept)[:-1].reshape(mass.shape)
        along = ((factors - 1) * (mass * (margins - of_intercept) - mass_gradient)).sum()
        length = (np.abs(factors - 1) * mass * np.sqrt(program.constraints.norms[:, None])).sum()
        squared_norm = max(0.0, squared_norm + 2 * along + largest_kernel * length**2)
        linear, most = float((factors * mass * margins).sum()), 1 / factors.max()
    scale = max(0.0, min(most, linear / squared_norm)) if squared_norm > 0 else most
    return max(0.0, scale * linear - scale**2 * squared_norm / 2)
