"""One model of all pairs, whichever solver had each last."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.matrices import as_floats, centred
from allsvm.model.model import Certificate
from allsvm.solvers.smo.pair import SOLVED, WAITING
from allsvm.training.found_margin import margin_of
from allsvm.training.one_part import SolvedPart, WarmStart, WarmStarts
from allsvm.training.pairs.programs import PairPrograms
from allsvm.training.pairs.starts import PairStarts, coefficients_of
from allsvm.training.solved import Solved, first_cause, joined, stacked


def solved_pairs(programs: PairPrograms, precision: str, later: Mapping[int, SolvedPart]) -> Solved:
    """`precision` is SMO's, and `later` what the general solver made of the pairs left."""
    pairs, part, data = programs.pairs, programs.part, programs.data
    is_solved, others = pairs.status == SOLVED, dict[int, WarmStart | None]()
    has_curved, is_converged, cause = bool(np.isnan(pairs.dual.sum())), bool(is_solved.all()), None
    if not is_converged:
        has_all = is_solved.sum() + len(later) == len(is_solved)
        cause = first_cause(list(later.values())) if has_all else "max_time"
        is_converged = bool(has_all) and all(each.certificate.converged for each in later.values())
        others = _give_up_bad_models(programs)
        others.update((number, each.start) for number, each in later.items())
        later = _take_better_models(programs, later)
        if np.isnan(pairs.norm).any():  # No audit has allowed a warm start's model less.
            precision = "float64"
        if later and len(is_solved) == 1:
            return joined([later[0]._replace(rounds=int(pairs.rounds[0]))])

    margins: Any = 1.0
    if pairs.finds_margin:
        margins = margin_of((pairs.levels[:, 1] - pairs.levels[:, 0]) / 2, pairs.violation)
        margins[list(later)] = 1.0
    scales = np.full(len(is_solved), part.score_scale * programs.form.to_output) / margins
    support, coefficients, starts = _coefficients(programs, scales, others)
    levels = (pairs.levels[:, 0] + pairs.levels[:, 1]) / 2
    weights, intercept = None, scales * levels
    if data.kernel.is_linear:
        weights, intercept = _linear_model(data, support, coefficients, intercept, later)
    to_objective = part.objective_scale / programs.form.squared_code
    dual = np.nan if data.kernel.is_indefinite else to_objective * float(pairs.dual.sum())
    violation, has_outputs = (pairs.violation / margins).max(), is_converged and len(pairs.outputs)
    with np.errstate(over="ignore"):
        products = (scales * scales * pairs.norm)[:, None, None]
    return Solved(
        support,
        coefficients,
        weights,
        intercept,
        products,
        certificate=Certificate.of(
            to_objective * float(pairs.primal.sum()), dual, violation, is_converged
        ),
        rounds=pairs.rounds,
        precision=max([precision, *(each.precision for each in later.values())]),
        stopped_by=cause,
        negative_curvature=has_curved or any(each.negative_curvature for each in later.values()),
        starts=starts,
        outputs=(scales * (pairs.outputs + levels))[:, None] if has_outputs else None,
    )


def _coefficients(
    programs: PairPrograms, scales: ndarray, others: Mapping[int, WarmStart | None]
) -> tuple[ndarray, Any, WarmStarts]:
    """The support vectors, the outputs' coefficients on them, and the pairs' warm starts."""
    pairs, starts = programs.pairs, programs.starts
    has_growth = (pairs.status == SOLVED) & (pairs.norm > 0) & (pairs.dual > 0)
    growth = 0.5 + np.where(has_growth, pairs.dual, 0) / np.where(
        has_growth, pairs.norm, 1
    )  # See `WarmStart`.
    if len(scales) == 1:
        beta = pairs.alpha[0] - (pairs.alpha[1] if len(pairs.alpha) > 1 else 0)
        beta[starts[1] :] *= -1
        support, start = beta.nonzero()[0], others[0] if others else programs.start_of(0, growth[0])
        return support, (scales * beta[support])[None], [start]
    support, coefficients = coefficients_of(pairs.alpha, pairs.classes, starts)
    own = support, coefficients, programs.form.intercept_of(pairs.levels), programs.plan.request.C
    warm = PairStarts(pairs.classes, starts, *own, growth, others)
    if (scales != 1).any():
        coefficients = coefficients.copy()
        coefficients.data *= np.repeat(scales, np.diff(coefficients.indptr))
    return support, coefficients, warm


def _linear_model(
    data: TrainingRows,
    support: ndarray,
    coefficients: Any,
    intercept: ndarray,
    later: Mapping[int, SolvedPart],
) -> tuple[Any, ndarray]:
    """A `later` pair keeps its own w, which is what was audited."""
    vectors = centred(as_floats(data.X[data.rows[support]]), data.origin)
    model = data.linear_model(coefficients @ vectors, intercept)
    if not later:
        return model.vectors, model.intercept
    order = np.arange(len(intercept))
    order[list(later)] = len(order) + np.arange(len(later))
    weights = stacked([model.vectors, *(part.weights for part in later.values())])
    intercept = np.concatenate([model.intercept, *(part.intercept for part in later.values())])
    return weights[order], intercept[order]


def _give_up_bad_models(programs: PairPrograms) -> dict[int, WarmStart | None]:
    """The zero model takes the place of those that are worse. Returns their warm starts.

    A pair that was not begun keeps the model of its warm start, of which nothing is proved.
    """
    pairs, is_plain = programs.pairs, programs.part.table.is_plain
    # A model that finds its margin is divided by it, and some multiple of it is no worse than zero.
    at_zero = programs.objectives_at_zero() + (np.inf if pairs.finds_margin else 0.0)
    is_waiting, starts = pairs.status == WAITING, dict[int, WarmStart | None]()
    is_worse = ~is_waiting & (pairs.status != SOLVED) & (pairs.primal > at_zero)
    for number in is_worse.nonzero()[0].tolist():
        starts[number] = programs.start_of(number)
        programs.set_multipliers(number, None)
    is_unscored = is_waiting & programs.has_start
    is_zero = is_worse | (is_waiting & ~is_unscored)
    pairs.levels[is_zero], pairs.norm[is_zero], pairs.primal[is_zero] = 0, 0, at_zero[is_zero]
    pairs.violation[is_zero] = 1.0 if is_plain else np.inf
    pairs.norm[is_unscored] = np.nan
    pairs.primal[is_unscored] = pairs.violation[is_unscored] = np.inf
    pairs.dual[is_waiting] = 0.0 if is_plain else -np.inf
    return starts


def _take_better_models(
    programs: PairPrograms, later: Mapping[int, SolvedPart]
) -> dict[int, SolvedPart]:
    """Returns those that were taken."""
    pairs, taken = programs.pairs, {}
    to_objective = programs.part.objective_scale / programs.form.squared_code
    for number, part in later.items():
        proof, amounts = part.certificate, part.coefficients[0]
        pairs.rounds[number] += part.rounds
        is_better = proof.converged or proof.primal < to_objective * pairs.primal[number]
        if is_better or pairs.status[number] == WAITING:
            taken[number] = part
        if number in taken and len(pairs.status) > 1:  # Each of those is in the model's own units.
            programs.set_multipliers(number, None)
            pairs.alpha[pairs.lines[number, 1 * (amounts < 0)], part.support] = abs(amounts)
            pairs.levels[number], pairs.norm[number] = part.intercept[0], part.products[0, 0]
            pairs.primal[number], pairs.dual[number] = proof.primal, proof.dual
            pairs.violation[number] = proof.violation
    return taken
