"""The zero model, for the parts of a machine that the time did not reach."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from allsvm.machines import Part, Table
from allsvm.machines.base import EveryPair
from allsvm.model.model import Certificate
from allsvm.training.one_part import SolvedPart, WarmStarts
from allsvm.training.plan import Plan


def with_zero_models(
    plan: Plan, solved: Mapping[int, SolvedPart], starts: WarmStarts
) -> list[SolvedPart]:
    """`solved`, with the other parts filled in. A part's start is passed on to the next fit."""
    parts, late = plan.parts, [n for n in range(len(plan.parts)) if n not in solved]
    if not late:
        return [solved[number] for number in range(len(parts))]
    # There may be half a million, so those of one table share an object, which has no objective.
    zero_model = cache(lambda table: _zero_model(plan, table))
    if isinstance(parts, EveryPair):
        filled = [zero_model(parts.part.table)] * len(parts)
    else:
        filled = [zero_model(part.table) for part in parts]
    for number, part in solved.items():
        filled[number] = part
    for number in late:
        if starts[number] is not None:
            filled[number] = filled[number]._replace(start=starts[number])
    first = filled[late[0]]
    primal = first.certificate.primal + _objective_at_zero(plan, late)
    filled[late[0]] = first._replace(certificate=replace(first.certificate, primal=primal))
    return filled


def _zero_model(plan: Plan, table: Table) -> SolvedPart:
    n_outputs, X, weights = table.n_weighted, plan.data.X, None
    if plan.data.kernel.is_linear:
        weights = (sparse.csr_array if sparse.issparse(X) else np.zeros)((n_outputs, X.shape[1]))
    proof = Certificate(0.0, 0.0, 1.0, float(table.margin.max()), converged=False)
    if not table.is_plain:
        proof = Certificate.of(np.inf, -np.inf, np.inf, False)
    return SolvedPart(
        support=np.empty(0, np.int64),
        coefficients=np.empty((n_outputs, 0)),
        weights=weights,
        intercept=np.zeros(n_outputs),
        products=np.zeros((n_outputs, n_outputs)),
        certificate=proof,
        stopped_by="max_time",
    )


def _objective_at_zero(plan: Plan, numbers: list[int]) -> float:
    """The sum of these parts' objectives where every output is zero."""
    parts, totals = plan.parts, np.bincount(plan.targets.labels, plan.targets.weights)

    def objective(part: Part, weights: np.ndarray) -> float:
        """`weights` has the total of each class in the part's table."""
        losses = part.table.cost * part.table.margin.clip(0)
        by_class = losses.max(axis=1) if part.table.loss == "max" else losses.sum(axis=1)
        return part.objective_scale * plan.C_of(part) * float(weights @ by_class)

    if not isinstance(parts, EveryPair):
        chosen = map(parts.__getitem__, numbers)
        return sum(objective(p, totals[list(p.classes or range(len(totals)))]) for p in chosen)
    pairs = parts.classes[numbers]
    prices = 1.0 if parts.costs is None else parts.costs[pairs, pairs[:, ::-1]]
    return objective(parts.part, (totals[pairs] * prices).sum(axis=0))
