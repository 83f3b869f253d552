"""One program from start to certificate: descend, audit, and go on until the audit passes."""

import time
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
from scipy import sparse

from allsvm.backends.base import Backend
from allsvm.model.certificate import Certificate
from allsvm.problem.program import Problem
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime
from allsvm.solvers.audit import Reading
from allsvm.solvers.best import seconds_to_certify
from allsvm.solvers.finish import Ending, centre_intercept, conclude
from allsvm.solvers.settings import Settings
from allsvm.solvers.solution import Solution
from allsvm.solvers.working_set import Descent

# After so many failed audits in one precision, its rounding is what keeps them failing.
_MOST_AUDITS = 4
# So much of the time that certifying takes may come after the deadline.
_SECONDS_AFTER_DEADLINE, _SECONDS_A_SPARSE_PRODUCT = 0.3, 8e-9


def solve(
    problem: Problem, backend: Backend, settings: Settings, start: State | None = None
) -> Solution:
    """Solve the dual of `problem`. `start` may be any state of the right shape.

    Raises OverflowError if kernel values leave the range of float64, and OutOfTime if there is no
    time to begin. A backend that a fit has left by "max_time" must not be used again.
    """
    reserved, X = seconds_to_certify(problem) - _SECONDS_AFTER_DEADLINE, backend.data.X
    if sparse.issparse(X) and backend.data.kernel.is_linear:
        reserved += _SECONDS_A_SPARSE_PRODUCT * X.nnz * problem.program.n_outputs
    if reserved > 0:
        settings = replace(settings, deadline=settings.deadline - reserved)
        if time.monotonic() + reserved / 2 > settings.deadline:
            raise OutOfTime
    descent = Descent(problem, backend, settings, start)
    solution = _converge(problem, descent, settings.tol)
    proof = solution.certificate
    if proof.converged and proof.gap > settings.widest_gap * settings.tol:
        return _with_narrower_gap(problem, descent, solution)
    return solution


def _converge(problem: Problem, descent: Descent, enough: float) -> Solution:
    """Descend to a violation of `enough`, and on until the audit passes, or say why not."""
    tol, failed_audits = descent.settings.tol, 0
    try:
        while not (stopped_by := descent.reach(enough)):
            scores = descent.backend.measure()
            reading = _audited(descent, scores)
            failed_audits += 1
            is_too_coarse = reading.allowance > 0.85 * tol or failed_audits % _MOST_AUDITS == 0
            if reading.violation <= tol or (is_too_coarse and not descent.precision.can_double):
                return _certified(problem, descent, reading, None)
            if is_too_coarse:
                descent.double_precision()
            else:
                descent.correct(scores - problem.program.working_scores(reading.outputs))
                enough = min(0.8 * enough, tol - reading.allowance)
        return _best_met(problem, descent, stopped_by, descent.first_reading())
    except OutOfTime:
        return _best_met(problem, descent, "max_time", None)


def _with_narrower_gap(problem: Problem, descent: Descent, solution: Solution) -> Solution:
    """Where C is far above the multipliers, rows a hair short of their margins are all of the gap.

    Margins that are a hair wider put them on the free side, and still within `tol`.
    """
    solution, tol = replace(solution, state=deepcopy(solution.state)), descent.settings.tol
    extra = min(tol / 2, 4 * max(solution.certificate.violation, 1e-9 * tol))
    with suppress(OutOfTime):
        descent.widen_margins(extra)
        closer = _converge(problem, descent, 0.7 * extra)
        if closer.certificate.converged and closer.certificate.gap < solution.certificate.gap:
            return closer
    return solution


def _audited(descent: Descent, scores: np.ndarray) -> Reading:
    settings, state = descent.settings, State(descent.state.alpha, descent.state.intercept.copy())
    if descent.problem.fit_intercept:
        spare = 1e-3 * max(settings.tol - descent.block.violation, 0.0) + 1e-15
        centre_intercept(descent.problem, state, scores, spare)
    reading = descent.audit.first_reading(state, scores)
    descent.audit.settle(reading, settings.tol, settings)
    return reading


def _certified(
    problem: Problem, descent: Descent, reading: Reading, stopped_by: str | None
) -> Solution:
    precision, state = descent.precision, descent.state if stopped_by else reading.state
    is_curved = descent.blocks.negative_curvature
    ending = Ending(state, descent.rounds, precision.dtype.name, stopped_by, is_curved)
    return conclude(problem, reading, ending, precision.scale.largest, descent.settings.tol)


def _best_met(
    problem: Problem, descent: Descent, stopped_by: str, last: Reading | None
) -> Solution:
    """With the best lower bound too, which is that of the `last` multipliers."""
    best, settings = descent.best, descent.settings
    if last is None:
        readings = [best.reading]
    else:
        readings = [last] if best.meet(last) else [best.reading, last]
    limit, solutions = max(settings.tol, 1.1 * descent.block.violation), list[Solution]()
    for reading in readings:
        if not (solutions and settings.is_overdue()):
            descent.audit.settle(reading, limit, settings)
            solutions.append(_certified(problem, descent, reading, stopped_by))
    chosen = min(solutions, key=lambda solution: solution.certificate.primal)
    proof, dual = chosen.certificate, np.max([each.certificate.dual for each in solutions])
    return replace(chosen, certificate=Certificate.of(proof.primal, dual, proof.violation, False))
