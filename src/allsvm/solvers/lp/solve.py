"""A table with the penalty Σ‖w_t‖₁, which makes it a linear program.

    primal   min Σ_t ‖w_t‖₁ + Σ_i bounds_i AGG_j u_j · max(0, r_j − c_j · (W x_i + b))
    dual     max Σ α_ij r_j,  with |Σ_i β_it x_ik| ≤ 1 for every weight w_tk

α is bounded, and β defined, as in the quadratic dual. Under a nonlinear kernel x_i is row i of the
Gram matrix.
"""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.machines import Table
from allsvm.model.model import Certificate
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.runtime.threads import Workers
from allsvm.solvers.lp.generation import Generation
from allsvm.solvers.lp.highs import TOLERANCE
from allsvm.solvers.lp.terms import HingeTerms, MergedRows
from allsvm.solvers.settings import Round, Settings
from allsvm.solvers.solution import Solution

MAX_CONSTRAINTS, MAX_COEFFICIENTS = 200_000, 20_000_000
# That of a score, as a share of the sizes of its terms. It counts where large ones nearly cancel.
_ROUNDING = 2e-15


def solve_lp(
    table: Table,
    data: TrainingRows,
    labels: np.ndarray,
    bounds: np.ndarray,
    fit_intercept: bool,
    settings: Settings,
    penalised: bool,
) -> Solution:
    """`bounds` are C × the rows' weights. For C=inf, pass the weights and `penalised=False`."""
    _check_size(table, data, labels, bounds)
    with abandoned_once(settings.is_overdue):
        rows = MergedRows(data, labels, bounds, fit_intercept)
    groups = HingeTerms.of(table, rows.labels, rows.bounds).independent_groups()
    programs = [Generation(terms, rows, fit_intercept, penalised) for terms in groups]

    rounds, stopped_by = 0, None
    while unfinished := [program for program in programs if not program.finished]:
        if stopped_by := settings.limit_reached(rounds):
            break
        with suppress(OutOfTime), abandoned_once(settings.is_late):
            for program in unfinished:
                program.improve(settings.is_late)
        rounds += 1
        if settings.on_round is not None:
            proof, state = _certificate(programs, settings.tol), _joined(programs, table, rows)[0]
            seconds = time.monotonic() - settings.began
            settings.on_round(Round(rounds, seconds, proof.violation, proof.gap, state))

    terms, (state, weights) = HingeTerms.of(table, labels, bounds), _joined(programs, table, rows)
    intercept = state.intercept
    if np.allclose(terms.codes.sum(axis=1), 0, rtol=0, atol=1e-12):  # Any shift of all is optimal.
        intercept = intercept - (intercept - weights @ rows.centre).mean()
    solved_scores = (rows.features @ weights.T + intercept)[rows.merged_into]
    if data.kernel.is_linear:
        coefficients = terms.beta(state.alpha[terms.rows, terms.slots])
        origin = 0.0 if data.origin is None else data.origin
        intercept = intercept + weights @ (origin - rows.centre)
        model = data.linear_model(weights, intercept)
    else:
        coefficients = np.zeros((len(labels), table.n_outputs))
        coefficients[rows.firsts] = weights.T
        model = replace(data.kernel_model(coefficients, "float64", Workers()), intercept=intercept)
    scores = data.outputs_of(model, np.arange(len(labels)), Workers())

    # The model's scores round differently from those that were solved for, which widens the proof.
    proof = _certificate(programs, settings.tol)
    before, after = terms.shortfalls(solved_scores), terms.shortfalls(scores)
    sizes = (abs(rows.features) @ abs(weights.T))[rows.merged_into[terms.rows]]
    at_worst = after + abs(terms.codes).multiply(_ROUNDING * sizes * (sizes > 1e3)).sum(axis=1)
    primal = proof.primal + max(terms.loss(at_worst) - terms.loss(before), 0.0)
    violation = proof.violation + np.abs(after - before).max(initial=0.0)
    converged = proof.converged and violation <= max(settings.tol, 2 * TOLERANCE)
    return Solution(
        state,
        coefficients,
        intercept,
        weights @ weights.T if data.kernel.is_linear else coefficients.T @ (scores - intercept),
        scores,
        Certificate.of(primal, proof.dual, violation, converged),
        rounds,
        "float64",
        stopped_by=None if converged else stopped_by or "stall",
        weights=weights if data.kernel.is_linear else None,
    )


def _check_size(table: Table, data: TrainingRows, labels: np.ndarray, bounds: np.ndarray) -> None:
    if not np.isfinite(bounds).all():
        raise ValueError("A linear program needs a finite cost for every row.")
    constraints = int(np.count_nonzero(table.cost, axis=1)[labels[bounds > 0]].sum())
    width = np.count_nonzero(bounds)
    if data.kernel.is_linear:
        width = -(-data.X.size // data.X.shape[0])  # A sparse matrix's size is its non-zeros.
    if constraints > MAX_CONSTRAINTS or constraints * width > MAX_COEFFICIENTS:
        raise ValueError(
            f"This linear program is too large: {constraints:,} constraints (about rows × classes) "
            f"on {width:,} columns (features, or rows with a nonlinear kernel). The limits are "
            f"{MAX_CONSTRAINTS:,} constraints and {MAX_COEFFICIENTS:,} constraints × columns. "
            "Use fewer rows, or a quadratic machine such as the default."
        )


def _joined(programs: list[Generation], table: Table, rows: MergedRows) -> tuple[State, np.ndarray]:
    """The programs' best iterates as one state of the given rows, and W (outputs, columns)."""
    alpha, intercept = np.zeros((len(rows.labels), len(table.cost[0]))), np.zeros(table.n_outputs)
    weights = np.zeros((table.n_outputs, len(rows.scales)))
    for program in programs:
        alpha[program.terms.rows, program.terms.slots] = program.best.alpha
        weights[program.outputs] = program.best.weights
        intercept[program.outputs] = program.best.intercept
    return State(alpha[rows.merged_into] * rows.shares[:, None], intercept), weights


def _certificate(programs: list[Generation], tol: float) -> Certificate:
    # A gap that the bounds leave open counts too, in margins for each unit of cost.
    gaps = [p.penalty * (p.primal - p.dual) / p.terms.costs.sum() for p in programs]
    violation = max([0.0, *gaps, *(program.violation for program in programs)])
    return Certificate.of(
        sum(program.primal for program in programs),
        sum(program.dual for program in programs),
        violation,
        all(program.finished for program in programs) and violation <= max(tol, TOLERANCE),
    )
