"""One program from start to certificate: ascend, audit, and go on until the audit passes."""

import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy import sparse

from allsvm.backends.linear import AnyBackend, LinearBackend
from allsvm.model.model import Certificate
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime
from allsvm.solvers.ascent import Ascent
from allsvm.solvers.certificate.bounds import bounds_on_optimum
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.early_stop import SECONDS_A_NUMBER, seconds_to_certify
from allsvm.solvers.intercept.centre import with_centred_intercept
from allsvm.solvers.loop import DualAscent
from allsvm.solvers.primal.ascent import PrimalAscent
from allsvm.solvers.settings import GRACE, Settings
from allsvm.solvers.solution import Solution

# After so many failed audits in one precision, its rounding is what keeps them failing.
_MOST_AUDITS = 4


def solve(
    problem: Problem, backend: AnyBackend, settings: Settings, start: State | None = None
) -> Solution:
    """Solve the dual of `problem`. `start` may be any state of the right shape.

    Raises OverflowError if kernel values leave the range of float64, and OutOfTime if there is no
    time to begin. A backend must not be used again after the deadline.
    """
    in_time = _leaving_time_to_certify(problem, backend, settings)
    ascent: Ascent
    if isinstance(backend, LinearBackend):
        ascent = PrimalAscent(problem, backend, in_time, start)
    else:
        ascent = DualAscent(problem, backend, in_time, start)
    solution = _until_audited(problem, ascent, settings.tol)
    proof = solution.certificate
    if proof.converged and proof.gap > settings.widest_gap * settings.tol:
        return _with_narrower_gap(problem, ascent, solution)
    return solution


def _until_audited(problem: Problem, ascent: Ascent, aim: float) -> Solution:
    """Converge to a violation of `aim`, and further if the audit finds one over `tol`.

    `problem` is the user's. `ascent.problem` may have a cap on C, or wider margins.
    """
    settings, audit, n_audits = ascent.settings, ascent.audit, 0
    try:
        while not (stopped_by := ascent.converge(aim)):
            scores, n_audits = ascent.all_scores(), n_audits + 1
            # Centring the intercept may use up a little of the room under `tol`.
            slack = 1e-3 * max(settings.tol - ascent.violation, 0.0) + 1e-15
            state = with_centred_intercept(ascent.problem, ascent.state, scores, slack)
            evidence = audit.evidence_from(state, scores)
            audit.verify(evidence, settings.tol, settings)
            # More rounds cannot help where rounding alone takes up most of `tol`.
            is_too_coarse = evidence.allowance > 0.85 * settings.tol or n_audits % _MOST_AUDITS == 0
            is_hopeless = is_too_coarse and not ascent.may_use_float64
            if evidence.violation <= settings.tol or is_hopeless:
                return _certified(problem, ascent, evidence, None)
            if is_too_coarse:
                ascent.switch_to_float64()
            else:
                ascent.correct_scores(scores - problem.program.working_scores(evidence.outputs))
                aim = min(0.8 * aim, settings.tol - evidence.allowance)
        last = audit.evidence_from(ascent.state, ascent.all_scores())
        return _best_so_far(problem, ascent, stopped_by, last)
    except OutOfTime:
        return _best_so_far(problem, ascent, "max_time", None)


def _certified(
    problem: Problem, ascent: Ascent, evidence: Evidence, stopped_by: str | None
) -> Solution:
    """The model of verified evidence, with its bounds."""
    primal, dual = bounds_on_optimum(problem, evidence, ascent.audit.scale.largest)
    negative_curvature = ascent.negative_curvature or bool(np.isnan(dual))
    converged = evidence.violation <= ascent.settings.tol and not stopped_by
    of_tol = ascent.settings.tol * problem.row_costs.sum() * problem.constraints.costs[0].size
    if converged and not primal - dual <= max(abs(primal) / 2, of_tol):
        converged = _is_balanced(problem, evidence.state, ascent.settings.tol)
    intercept = problem.program.outputs_of(evidence.state.intercept)
    return Solution(
        # A later fit goes on from the last multipliers, which need not be the best model's.
        state=ascent.state if stopped_by else evidence.state,
        coefficients=evidence.coefficients,
        intercept=intercept,
        products=evidence.products,
        scores=evidence.outputs + intercept,
        certificate=Certificate.of(
            primal, np.nan if negative_curvature else dual, evidence.violation, converged
        ),
        rounds=ascent.rounds,
        precision=ascent.audit.dtype.name,
        stopped_by=stopped_by,
        negative_curvature=negative_curvature,
        weights=evidence.weights,
        model_precision=evidence.precision,
        vectors=evidence.vectors,
    )


def _is_balanced(problem: Problem, state: State, tol: float) -> bool:
    """Σβ = d is the one condition that no row's violation shows. A wide gap puts it in doubt."""
    imbalance = np.abs(problem.program.outputs_of(problem.imbalance(state.alpha))).max()
    most = max(tol, 0.01) * problem.program.sensitivity * state.alpha.sum()
    return not problem.fit_intercept or bool(imbalance <= most)


def _with_narrower_gap(problem: Problem, ascent: Ascent, solution: Solution) -> Solution:
    """Where C is far above the multipliers, rows a hair short of their margins are all of the gap.

    Margins that are a hair wider put them on the free side, and still within `tol`.
    """
    solution, tol = replace(solution, state=deepcopy(solution.state)), ascent.settings.tol
    extra = min(tol / 2, 4 * max(solution.certificate.violation, 1e-9 * tol))
    with suppress(OutOfTime):
        ascent.widen_margins(extra)
        closer = _until_audited(problem, ascent, 0.7 * extra)
        if closer.certificate.converged and closer.certificate.gap < solution.certificate.gap:
            return closer
    return solution


def _best_so_far(
    problem: Problem, ascent: Ascent, stopped_by: str, last: Evidence | None
) -> Solution:
    """The best model that a stopped fit has met, with the lower bound of its `last` multipliers."""
    best, settings = ascent.best, ascent.settings
    if last is None:
        candidates = [best.evidence]
    else:
        is_best = best.offer(last)
        candidates = [last] if is_best else [best.evidence, last]
    limit, solutions = max(settings.tol, 1.1 * ascent.violation), list[Solution]()
    for evidence in candidates:
        if not (solutions and settings.is_overdue()):
            ascent.audit.verify(evidence, limit, settings)
            solutions.append(_certified(problem, ascent, evidence, stopped_by))
    chosen = min(solutions, key=lambda solution: solution.certificate.primal)
    proof, dual = chosen.certificate, np.max([each.certificate.dual for each in solutions])
    return replace(chosen, certificate=Certificate.of(proof.primal, dual, proof.violation, False))


def _leaving_time_to_certify(problem: Problem, backend: AnyBackend, settings: Settings) -> Settings:
    """With an earlier deadline, where certifying would take longer than the grace after it."""
    seconds, X = seconds_to_certify(problem) - 0.75 * GRACE, backend.data.X
    if sparse.issparse(X) and backend.data.kernel.is_linear:  # The audit's product of X and w.
        seconds += SECONDS_A_NUMBER / 12 * X.nnz * problem.program.n_outputs
    if seconds <= 0:
        return settings
    if time.monotonic() + 1.5 * seconds > settings.deadline:
        raise OutOfTime
    return replace(settings, deadline=settings.deadline - seconds)
