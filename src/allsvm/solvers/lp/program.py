"""A table with the penalty Σ‖w_t‖₁, as a linear program for HiGHS.

    primal   min Σ_t ‖w_t‖₁ + Σ_i bounds_i AGG_j u_j · max(0, r_j − c_j · (W x_i + b))
    dual     max Σ α_ij r_j,  with |Σ_i β_it x_ik| ≤ 1 for every weight w_tk

α is bounded, and β defined, as in the quadratic dual. Under a nonlinear kernel x_i is row i of the
Gram matrix.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from allsvm.backends.rows import TrainingRows
from allsvm.machines import Table
from allsvm.model.certificate import Certificate
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.runtime.threads import Workers
from allsvm.solvers.lp.rounds import EXACT, LinearProgram
from allsvm.solvers.lp.rows import MergedRows
from allsvm.solvers.settings import Round, Settings
from allsvm.solvers.solution import Solution

MAX_CONSTRAINTS = 200_000
MAX_COEFFICIENTS = 20_000_000


def solve_lp(
    table: Table,
    data: TrainingRows,
    labels: np.ndarray,
    bounds: np.ndarray,
    fit_intercept: bool,
    settings: Settings,
    penalised: bool = True,
) -> Solution:
    """`bounds` are C × the rows' weights. For C=inf, pass the weights and `penalised=False`."""
    if not np.isfinite(bounds).all():
        raise ValueError("A linear program needs a finite cost for every row.")
    _check_size(table, data, labels, bounds)
    with abandoned_once(settings.is_overdue):
        rows = MergedRows(data, labels, bounds, fit_intercept)
    codes, J = _code_matrix(table), len(table.cost[0])
    row_of, place_of = np.nonzero(table.cost[rows.labels] > 0)
    kinds = rows.labels[row_of] * J + place_of
    groups = _independent_groups(table, codes, kinds)
    programs = [
        LinearProgram(table, codes, kinds[group], row_of[group], rows, fit_intercept, penalised)
        for group in groups
    ]

    def state() -> State:
        alpha, intercept = np.zeros(table.cost[rows.labels].shape), np.zeros(table.n_outputs)
        for group, program in zip(groups, programs, strict=True):
            alpha[row_of[group], place_of[group]] = program.alpha
            intercept[program.outputs] = program.intercept
        return State(rows.shared_out(alpha), intercept)

    rounds, stopped_by = 0, None
    while not all(program.finished for program in programs):
        if stopped_by := settings.limit_reached(rounds):
            break
        for program in programs:
            if not (program.finished or settings.limit_reached(rounds)):
                with suppress(OutOfTime), abandoned_once(settings.is_late):
                    program.improve(settings.is_late)
        rounds += 1
        if settings.on_round is not None:
            proof, seconds = _certificate(programs, settings), time.monotonic() - settings.began
            settings.on_round(Round(rounds, seconds, proof.violation, proof.gap, state()))

    certificate, final = _certificate(programs, settings), state()
    weights = np.zeros((table.n_outputs, rows.features.shape[1]))
    for program in programs:
        weights[program.outputs] = program.weights
    intercept = final.intercept
    if np.allclose(codes.sum(axis=1), 0, rtol=0, atol=1e-12):
        intercept = intercept - (intercept - weights @ rows.centre).mean()
    planned, linear = rows.scores(weights) + intercept, data.kernel.is_linear
    if linear:
        row, place = np.nonzero(final.alpha)
        entries = (final.alpha[row, place], (row, labels[row] * J + place))
        coefficients = (sparse.csr_array(entries, (len(labels), codes.shape[0])) @ codes).toarray()
        origin = 0.0 if data.origin is None else data.origin
        intercept = intercept + weights @ (origin - rows.centre)
        model = data.linear_model(weights, intercept)
    else:
        coefficients = np.zeros((len(labels), table.n_outputs))
        coefficients[rows.firsts] = weights.T
        model = replace(data.kernel_model(coefficients, "float64", Workers()), intercept=intercept)
    scores = data.outputs_of(model, np.arange(len(labels)), Workers())
    # The certificate so far is about the program's scores, and must be about the model's.
    live = bounds > 0
    violation = certificate.violation
    violation += abs(codes).sum(axis=1).max() * np.abs(scores[live] - planned).max()
    losses = [_loss(table, codes, labels[live], bounds[live], f) for f in (planned, scores[live])]
    certificate = Certificate.of(
        certificate.primal + max(losses[1] - losses[0], 0.0),
        certificate.dual,
        violation,
        certificate.converged and violation <= max(settings.tol, 2 * EXACT),
    )
    return Solution(
        final,
        coefficients,
        intercept,
        weights @ weights.T if linear else coefficients.T @ (scores - intercept),
        scores,
        certificate,
        rounds,
        "float64",
        None if certificate.converged else stopped_by or "stall",
        weights=weights if linear else None,
    )


def _loss(
    table: Table, codes: sparse.csr_array, labels: np.ndarray, bounds: np.ndarray, f: np.ndarray
) -> float:
    total, J = 0.0, len(table.cost[0])
    for y in np.unique(labels):
        short = table.margin[y] - f[labels == y] @ codes[y * J : (y + 1) * J].T
        losses = table.cost[y] * short.clip(0)
        total += bounds[labels == y] @ (losses.max(1) if table.loss == "max" else losses.sum(1))
    return total


def _check_size(table: Table, data: TrainingRows, labels: np.ndarray, bounds: np.ndarray) -> None:
    live = bounds > 0
    constraints = int(np.count_nonzero(table.cost, axis=1)[labels[live]].sum())
    width = np.count_nonzero(live)
    if data.kernel.is_linear:
        width = -(-data.X.size // data.X.shape[0])  # A sparse matrix's size is its non-zeros.
    if constraints > MAX_CONSTRAINTS or constraints * width > MAX_COEFFICIENTS:
        raise ValueError(
            f"This linear program is too large: {constraints:,} constraints (about rows × classes) "
            f"on {width:,} columns (features, or rows with a nonlinear kernel). The limits are "
            f"{MAX_CONSTRAINTS:,} constraints and {MAX_COEFFICIENTS:,} constraints × columns. "
            "Use fewer rows, or a quadratic machine such as the default."
        )


def _code_matrix(table: Table) -> sparse.csr_array:
    """Row y·J + j is the code of constraint j of class y."""
    codes = table.codes
    if codes.constant:
        return sparse.csr_array(codes.dense().reshape(-1, table.n_outputs))
    places = (np.repeat(np.arange(table.cost.size), codes.outputs.shape[2]), codes.outputs.ravel())
    matrix = sparse.csr_array((codes.values.ravel(), places), (table.cost.size, table.n_outputs))
    matrix.eliminate_zeros()
    return matrix


def _independent_groups(
    table: Table, codes: sparse.csr_array, kinds: np.ndarray
) -> list[np.ndarray]:
    """Constraints that share no output, such as one-vs-rest's, are separate programs."""
    if table.loss == "max":
        return [np.arange(len(kinds))] if len(kinds) else []
    links = sparse.block_array([[None, codes], [codes.T, None]])
    component = connected_components(links, directed=False)[1][kinds]
    return [np.flatnonzero(component == number) for number in np.unique(component)]


def _certificate(programs: Sequence[LinearProgram], settings: Settings) -> Certificate:
    # A gap that the bounds leave open counts too, in margins for each unit of cost.
    violation = max(
        (max(p.violation, (p.primal - p.dual) / p.costs.sum() * p.penalty) for p in programs),
        default=0.0,
    )
    return Certificate.of(
        sum(program.primal for program in programs),
        sum(program.dual for program in programs),
        violation,
        all(program.finished for program in programs) and violation <= max(settings.tol, EXACT),
    )
