"""Solves one part of a machine, and keeps what the model needs of its solution."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.machines import Part
from allsvm.model.model import Certificate
from allsvm.problem.problem import Problem
from allsvm.problem.program import program_of
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime
from allsvm.solvers.fit import solve
from allsvm.solvers.lp.solve import solve_lp
from allsvm.solvers.settings import Settings
from allsvm.solvers.solution import Solution, unchecked
from allsvm.training.found_margin import margin_of, solve_to_its_margin
from allsvm.training.plan import Plan


class WarmStart(NamedTuple):
    """What one part leaves for a later fit: without zeros, as there may be half a million parts."""

    shape: tuple[int, ...]  # That of the multipliers: (rows, constraints).
    places: np.ndarray  # (non-zeros,), their flat indices
    amounts: np.ndarray  # (non-zeros,), their values
    intercept: np.ndarray  # (working outputs,)
    C: float
    growth: float = 1.0  # The multiple of them that would be best if they had no upper bounds.

    @classmethod
    def of(cls, state: State, C: float, growth: float = 1.0) -> Self:
        alpha = state.alpha
        used = np.flatnonzero(alpha.ravel() != 0)
        return cls(alpha.shape, used, alpha.ravel()[used], state.intercept.copy(), C, growth)

    def state_at(self, C: float) -> State:
        factor = float(factor_at(C, self.C, self.growth))
        alpha = np.zeros(self.shape)
        alpha.flat[self.places] = self.amounts * factor
        return State(alpha, self.intercept * max(factor, 1.0))


def factor_at(C: float, earlier: float, growth: Any) -> np.ndarray:
    """What the multipliers of an earlier C are multiplied by, to start from.

    Scaled, not clipped, which keeps Σβ = 0. Where the bounds held many multipliers back, all grow
    with C, so that those stay at their bounds.
    """
    ratio = C / earlier if max(C, earlier) < math.inf else 1.0
    return np.where(growth > ratio**0.25, ratio, min(ratio, 1.0))


# One for each part of the machine, or None for a part that has none.
WarmStarts = Sequence[WarmStart | None]


class SolvedPart(NamedTuple):
    """A part's `Solution` in the machine's units, without the rows that are no support vectors."""

    support: np.ndarray  # (support vectors,), places among the rows of the fit
    coefficients: np.ndarray  # (outputs, support vectors)
    weights: Any  # (outputs, features) for the linear kernel, else None
    intercept: np.ndarray  # (outputs,)
    products: np.ndarray  # (outputs, outputs), ⟨w_r, w_s⟩
    certificate: Certificate
    rounds: int = 0
    precision: str = "float32"  # That in which the model must predict.
    stopped_by: str | None = None
    negative_curvature: bool = False
    start: WarmStart | None = None
    vectors: Any = None  # (support vectors, features), if the solver has fetched them
    outputs: np.ndarray | None = None  # (rows of the fit, outputs), for a kept and only part


def solve_part(plan: Plan, number: int, settings: Settings, start: WarmStart | None) -> SolvedPart:
    """Raises OutOfTime if there is no time to begin, and no `start` to return instead."""
    part, pool, request = plan.parts[number], plan.pool, plan.request
    places, labels = plan.rows_of(part)
    weights = plan.targets.weights[places]
    bounds = np.where(weights > 0, plan.C_of(part), 0.0) * weights  # C may be infinite.
    key, state = (number, part.classes), None
    data = pool.kept[key].data if key in pool.kept else plan.data_at(places)
    try:
        if part.penalty == "l1":
            intercept, penalised = request.fit_intercept, plan.is_penalised(part)
            solution = solve_lp(part.table, data, labels, bounds, intercept, settings, penalised)
        else:
            table, rows = part.table, plan.targets.rows[places]
            offsets = None if table.offsets is None else table.offsets[rows]
            balance = table.balance * bounds.sum() if table.balance.any() else None
            own = labels, bounds, request.fit_intercept, offsets, balance
            problem = Problem(program_of(table), *own)
            if start is not None and start.shape == (len(places), problem.program.n_constraints):
                state = start.state_at(request.C)
            if key in pool.need_float64:
                settings = replace(settings, precision="float64")
            with pool.open(key, part.table, data, len(plan.parts), settings) as backend:
                if part.finds_its_margin:
                    again = partial(solve, problem, backend)
                    solution = solve_to_its_margin(again, data, settings, state)
                else:
                    solution = solve(problem, backend, settings, state)
            if pool.whole is not None and solution.precision == "float64":
                pool.need_float64.add(key)
    except OutOfTime:
        if state is None:
            raise
        solution = unchecked(problem, data, state)
    return _solved_part(plan, part, places, data, solution)


def _solved_part(
    plan: Plan, part: Part, places: np.ndarray, data: TrainingRows, solution: Solution
) -> SolvedPart:
    proof, margin, kept = solution.certificate, 1.0, part.table.n_weighted
    if part.finds_its_margin:
        margin = float(margin_of(solution.intercept[-1], proof.violation))
    scale = part.score_scale / margin
    used = np.flatnonzero(solution.coefficients.any(axis=1))
    support, coefficients = places[used], scale * solution.coefficients[used, :kept].T
    weights, intercept = None, scale * solution.intercept[:kept]
    if solution.weights is not None:
        model = data.linear_model(scale * solution.weights[:kept], intercept)
        weights, intercept = model.vectors, model.intercept
        if plan.features is not None:  # Linear in the features is an expansion on the landmarks.
            support, coefficients, weights = plan.features.landmarks, model.coefficients, None
    dual = np.nan if plan.data.kernel.is_indefinite and part.penalty == "l2" else proof.dual
    objectives = part.objective_scale * proof.primal, part.objective_scale * dual
    is_whole = len(plan.parts) == 1 and part.classes is None
    has_outputs = is_whole and plan.pool.whole is not None and len(solution.scores) > 0
    # The t at which t·Σα·margin − ½t²‖w‖², the dual objective of t·α, is largest.
    norm = float(solution.products.trace())
    growth = 0.5 + proof.dual / norm if proof.converged and norm > 0 and proof.dual > 0 else 1.0
    return SolvedPart(
        support=support,
        coefficients=coefficients,
        weights=weights,
        intercept=intercept,
        products=scale * scale * solution.products[:kept, :kept],
        certificate=Certificate.of(*objectives, proof.violation / margin, proof.converged),
        rounds=solution.rounds,
        precision=solution.model_precision,
        stopped_by=solution.stopped_by,
        negative_curvature=solution.negative_curvature,
        start=WarmStart.of(solution.state, plan.request.C, growth),
        vectors=solution.vectors if is_whole else None,
        outputs=scale * solution.scores[:, :kept] if has_outputs else None,
    )
