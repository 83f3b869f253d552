"""True bounds on the optimum, from any multipliers and their model's outputs."""

import numpy as np
from numpy import ndarray
from sklearn.utils.extmath import row_norms

from allsvm.problem.loss import total_loss
from allsvm.problem.problem import Problem
from allsvm.problem.program import Program
from allsvm.runtime.compiled import compiled
from allsvm.runtime.linalg import solve_semidefinite
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.intercept.masses import evenly_balanced


def bounds_on_optimum(
    problem: Problem, evidence: Evidence, largest_kernel: float
) -> tuple[float, float]:
    """(primal, dual), each widened by what the outputs' errors could hide.

    The primal is the model's own objective. The dual is NaN if ‖w‖² is negative, as only a kernel
    that is not positive semi-definite can make it.
    """
    alpha, gradient = evidence.state.alpha, evidence.gradients(problem)
    # A huge intercept rounds each gradient, and its own price, which cancels much of the loss.
    of_intercept = 4 * np.spacing(np.abs(evidence.state.intercept).max())
    errors = problem.program.sensitivity * (evidence.errors + of_intercept)
    # Σ‖w_t‖², of the multipliers' w and of the model's. They differ where w has been rounded.
    of_multipliers = of_model = float(evidence.products.trace())
    if evidence.weights is not None:
        # ‖w + δ‖² = 2⟨w + δ, w⟩ − ‖w‖², but for the square of the rounding δ.
        of_model = float(row_norms(evidence.weights, squared=True).sum())
        of_multipliers = 2 * of_multipliers - of_model
    # Σ‖w‖² = Σ α (margin − gradient) less the intercept's part, so it errs by Σ α × error.
    amounts = alpha.sum(axis=1)
    doubt = float(errors @ amounts) + evidence.norm_error
    dual_of = _dual if problem.is_plain else _dual_with_terms
    dual = dual_of(problem, evidence, gradient, max(0.0, of_multipliers) + doubt, largest_kernel)
    gradient += errors[:, None]
    loss = total_loss(problem.constraints, problem.labels, problem.row_costs, gradient)
    is_convex = of_multipliers >= -doubt - 1e-6 * amounts.sum()
    primal = (max(0.0, of_model) + doubt) / 2 + loss + problem.price_of(evidence.state.intercept)
    return primal, dual if is_convex else np.nan


def _dual(
    problem: Problem,
    evidence: Evidence,
    gradient: ndarray,
    squared_norm: float,
    largest_kernel: float,
) -> float:
    """The dual objective after rescaling multipliers until Σβ = 0, without which it is no bound."""
    program, margins = problem.program, problem.constraints.margins
    mass, mass_gradient = np.zeros((2, *margins.shape))
    _sum_by_constraint(problem.labels, evidence.state.alpha, gradient, mass, mass_gradient)
    linear, most = float((mass * margins).sum()), 1.0
    if problem.fit_intercept:
        factors = _balancing_factors(program, mass)
        if not factors.any():
            return 0.0
        # With w' = w + Δ: ‖w'‖² = ‖w‖² + 2⟨w, Δ⟩ + ‖Δ‖². The scores give ⟨w, Δ⟩, and the triangle
        # inequality bounds ‖Δ‖.
        intercept = program.outputs_of(evidence.state.intercept)
        of_intercept = (program.code_matrix @ intercept)[:-1].reshape(mass.shape)
        along = ((factors - 1) * (mass * (margins - of_intercept) - mass_gradient)).sum()
        length = (np.abs(factors - 1) * mass * np.sqrt(problem.constraints.norms[:, None])).sum()
        squared_norm = max(0.0, squared_norm + 2 * along + largest_kernel * length**2)
        linear, most = float((factors * mass * margins).sum()), 1 / factors.max()
    return _at_best_multiple(linear, squared_norm, most / _fullness(problem, evidence.state.alpha))


def _fullness(problem: Problem, alpha: ndarray) -> float:
    """At least 1. A row that pays for its worst constraint may have passed its cost by rounding."""
    if not problem.constraints.is_max:
        return 1.0
    is_costed = problem.row_costs > 0
    return float((alpha.sum(axis=1)[is_costed] / problem.row_costs[is_costed]).max(initial=1.0))


def _at_best_multiple(linear: float, quadratic: float, most: float) -> float:
    """The largest of t·linear − ½t²·quadratic, for t up to `most`."""
    scale = max(0.0, min(most, linear / float(quadratic))) if quadratic > 0 else most
    return max(0.0, scale * linear - scale**2 * quadratic / 2)


def _dual_with_terms(
    problem: Problem,
    evidence: Evidence,
    gradient: ndarray,
    squared_norm: float,
    largest_kernel: float,
) -> float:
    """`_dual` where rows of one class differ: in their offsets, or in the room that they have."""
    program, labels, alpha = problem.program, problem.labels, evidence.state.alpha
    new: ndarray | None = alpha
    is_priced = problem.fit_intercept and problem.balance is not None
    most = 1 / _fullness(problem, alpha)
    if is_priced:
        new = evenly_balanced(problem, alpha * most)
    elif problem.fit_intercept:
        mass, unused = np.zeros((2, *problem.constraints.margins.shape))
        _sum_by_constraint(labels, alpha, gradient, mass, unused)
        factors = _balancing_factors(program, mass)
        new, most = alpha * factors[labels], most / (factors.max() or 1.0)
    if new is None:
        return -np.inf
    # The gradients at w = 0. Less the true ones, they are what the codes read from w.
    zeros = np.zeros((program.n_working, len(labels)))
    read = problem.gradients(zeros, evidence.state.intercept) - gradient
    steps, norms = new - alpha, np.sqrt(problem.constraints.norms)[labels]
    sizes = np.abs(steps).sum(axis=1)
    along = np.vdot(steps, read) + program.sensitivity * sizes @ evidence.errors
    quadratic = max(0.0, squared_norm + 2 * along + largest_kernel * (sizes @ norms) ** 2)
    if program.is_squared:
        quadratic += np.vdot(new * new, problem.softness())
    linear = float(np.vdot(new, problem.gradients(zeros, zeros[:, 0].copy())))
    return linear - quadratic / 2 if is_priced else _at_best_multiple(linear, quadratic, most)


@compiled
def _sum_by_constraint(
    labels: ndarray, alpha: ndarray, gradient: ndarray, mass: ndarray, mass_gradient: ndarray
) -> None:
    for i in range(labels.size):
        for j in range(alpha.shape[1]):
            mass[labels[i], j] += alpha[i, j]
            mass_gradient[labels[i], j] += alpha[i, j] * gradient[i, j]


def _balancing_factors(program: Program, mass: ndarray) -> ndarray:
    """Factors ≥ 0, near 1, for each constraint's summed multipliers `mass`, that make Σβ = 0."""
    codes, amounts = program.code_matrix[:-1], mass.ravel()
    factors = np.ones(len(amounts))
    for _ in range(50):
        imbalance = program.outputs_of((amounts * factors) @ codes)
        if np.abs(imbalance).max() <= 1e-13 * amounts.sum():
            return factors.reshape(mass.shape)
        levels = solve_semidefinite(program.code_products(codes, amounts * factors), imbalance)
        factors *= np.where(amounts > 0, np.maximum(0, 1 - codes @ program.outputs_of(levels)), 1)
    return np.zeros_like(mass)
