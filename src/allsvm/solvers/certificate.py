"""True bounds on the optimum, from any multipliers and their scores."""

import numpy as np
from numpy import ndarray

from allsvm.backends.program import Problem, Program
from allsvm.compiled import compiled
from allsvm.solvers.intercept import balancing_factors

_STEPS_TO_BEST_MULTIPLE, _ROWS_A_RUN = 30, 64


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
    intercept: ndarray,
    squared_norm: float,
    largest_kernel: float,
    error: float,
    hard_margin: bool,
) -> tuple[float, float]:
    """(primal, dual). `squared_norm` is Σ‖w_t‖², and `error` bounds that of any gradient."""
    constraints, labels = problem.program.constraints, problem.labels
    totals = np.zeros((2, *constraints.margins.shape))
    _sum_by_constraint(labels, alpha, gradient, totals)
    # Σ‖w‖² = Σ α (margin − gradient) less the intercept's part, so it errs by Σα × error.
    norm_above = max(0.0, squared_norm) + error * float(totals[0].sum())
    if hard_margin:
        primal = _hard_primal(problem, gradient + error, norm_above)
    else:
        scratch = np.empty(gradient.size, np.uint32), np.empty(labels.size + 1, np.int64)
        primal = _best_multiple(
            problem.program.packed, labels, problem.bounds, gradient, norm_above, error, scratch
        )
    return primal, _dual(problem, totals[0], totals[1], intercept, norm_above, largest_kernel)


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


def _hard_primal(problem: Problem, gradient: ndarray, squared_norm: float) -> float:
    """½‖w‖² for the least multiple of f that meets every constraint, if there is one."""
    constraints = problem.program.constraints
    counted = (constraints.costs[problem.labels] > 0) & (problem.bounds > 0)[:, None]
    wanted = constraints.margins[problem.labels][counted]
    reached = wanted - gradient[counted]
    ahead = reached > 0
    multiple = (wanted[ahead] / reached[ahead]).max(initial=0.0)
    feasible = (multiple * reached[~ahead] >= wanted[~ahead]).all()
    return multiple**2 * squared_norm / 2 if feasible else np.inf


@compiled
def _best_multiple(
    constraints: tuple,
    labels: ndarray,
    bounds: ndarray,
    gradient: ndarray,
    squared_norm: float,
    error: float,
    scratch: tuple,
) -> float:
    """The least primal objective of t·f, for t near 1, or of f = 0. It is convex in t."""
    margins, costs, is_max = constraints[4], constraints[5], constraints[10]
    low, high = 0.9, 1.1
    # Only constraints that cost something at an end of the range can cost anything inside it.
    costly, ends = scratch
    count, at_zero = 0, 0.0
    ends[0] = 0
    for i in range(labels.size):
        y, loss = labels[i], 0.0
        for j in range(gradient.shape[1]):
            reached = margins[y, j] - gradient[i, j] - error
            costly[count] = j
            count += margins[y, j] > min(low * reached, high * reached)
            part = costs[y, j] * max(margins[y, j], 0.0)
            loss = max(loss, part) if is_max else loss + part
        at_zero += bounds[i] * loss
        ends[i + 1] = count
    best, t = at_zero, 1.0
    for _ in range(_STEPS_TO_BEST_MULTIPLE):
        value, slope = t * t * squared_norm / 2, t * squared_norm
        for i in range(labels.size):
            y, loss, loss_slope = labels[i], 0.0, 0.0
            for k in range(ends[i], ends[i + 1]):
                j = costly[k]
                reached = margins[y, j] - gradient[i, j] - error
                part = costs[y, j] * (margins[y, j] - t * reached)
                if not is_max and part > 0:
                    loss, loss_slope = loss + part, loss_slope - costs[y, j] * reached
                elif is_max and part > loss:
                    loss, loss_slope = part, -costs[y, j] * reached
            value += bounds[i] * loss
            slope += bounds[i] * loss_slope
        best = min(best, value)
        if slope > 0:
            high = t
        else:
            low = t
        # Stop when no t in the range can gain a twentieth of the distance from t = 1.
        if high - low < 0.02 * abs(t - 1):
            break
        t = (low + high) / 2
    return best
