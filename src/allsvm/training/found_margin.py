"""A part that finds its own margin ρ, as ν-classification does. `tol` is a share of that margin."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.matrices import sample_of
from allsvm.problem.state import State
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.solvers.solution import Solution

# As for C=inf, a margin under this share of the data's radius is lost in rounding.
_NARROWEST = 1e-5


def margin_of(found: Any, violation: Any) -> Any:
    """What the outputs are divided by. A fit that was stopped may have found none above zero."""
    margin = np.maximum(found, violation)
    return np.where((margin > 0) & (margin < np.inf), margin, 1.0)


def require_margin(data: TrainingRows, norm: Any, mass: Any) -> None:
    """`norm` is ‖w‖² of any multipliers that sum to `mass`, and so at least the optimum's.

    Both may be arrays, with one for each part.
    """
    space, rows = data.space(np.dtype(np.float64)), sample_of(data.rows, 32)
    gram = gram_matrix(space, space.embed(data.X, rows, Workers()), Workers())
    distances = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    typical = np.median(distances[distances > 0]) if (distances > 0).any() else 0.0
    if np.any(norm <= (_NARROWEST * mass) ** 2 * typical / 2):
        raise ValueError(
            "With this nu the classes have no margin: they overlap more than nu allows for, and "
            "w = 0 is optimal. Raise nu, or use SVC."
        )


def solve_to_its_margin(
    solve: Callable[[Settings, State | None], Solution],
    data: TrainingRows,
    settings: Settings,
    state: State | None,
) -> Solution:
    """Solve again and again, to a share of the last margin. The last output is the margin."""
    rounds, margin = 0, 1.0 if state is None else max(float(state.intercept[-1]), 1e-3)
    while True:
        most = settings.max_rounds if settings.max_rounds < 0 else settings.max_rounds - rounds
        solution = solve(replace(settings, tol=settings.tol * margin, max_rounds=most), state)
        rounds, state, proof = rounds + solution.rounds, solution.state, solution.certificate
        is_met = proof.violation <= settings.tol * solution.intercept[-1]
        if not is_met and solution.stopped_by in (None, "stall"):
            require_margin(data, float(solution.products.trace()), float(state.alpha.sum()))
        if is_met or not proof.converged:
            proof = replace(proof, converged=bool(is_met) and not solution.stopped_by)
            return replace(solution, rounds=rounds, certificate=proof)
        margin = max(0.8 * min(solution.intercept[-1], margin), margin / 100)
