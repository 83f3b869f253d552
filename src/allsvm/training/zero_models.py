"""The zero model, which stands in for a part that the time did not reach."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import mul

import numpy as np
from scipy import sparse

from allsvm.machines import Table
from allsvm.model.certificate import Certificate
from allsvm.training.one_part import SolvedPart
from allsvm.training.plan import Plan
from allsvm.training.warm_start import WarmStarts


def with_zero_models(
    plan: Plan, solved: Sequence[SolvedPart | None], starts: WarmStarts
) -> list[SolvedPart]:
    """`solved`, with each None filled in. A part's start is passed on to the next fit."""
    late = [number for number, found in enumerate(solved) if found is None]
    if not late:
        return [found for found in solved if found]
    # There may be half a million, so those of one table share an object, which has no objective.
    zero_model = cache(lambda table: _zero_model(plan, table))
    filled = [found or zero_model(p.table) for found, p in zip(solved, plan.parts, strict=True)]
    for number in late:
        if starts[number] is not None:
            filled[number] = filled[number]._replace(start=starts[number])
    first, primal = filled[late[0]], _objective_at_zero(plan, late)
    filled[late[0]] = first._replace(certificate=replace(first.certificate, primal=primal))
    return filled


def _zero_model(plan: Plan, table: Table) -> SolvedPart:
    n_outputs, X, weights = table.n_outputs, plan.data.X, None
    if plan.data.kernel.is_linear:
        weights = (sparse.csr_array if sparse.issparse(X) else np.zeros)((n_outputs, X.shape[1]))
    return SolvedPart(
        support=np.empty(0, np.int64),
        coefficients=np.empty((n_outputs, 0)),
        weights=weights,
        intercept=np.zeros(n_outputs),
        products=np.zeros((n_outputs, n_outputs)),
        certificate=Certificate(0.0, 0.0, 1.0, float(table.margin.max()), converged=False),
        rounds=0,
        precision="float32",
        stopped_by="max_time",
    )


def _objective_at_zero(plan: Plan, numbers: Sequence[int]) -> float:
    """The sum of these parts' objectives where every output is zero."""

    @cache
    def loss_by_class(table: Table) -> list[float]:
        losses = table.cost * table.margin.clip(0)
        return (losses.max(axis=1) if table.loss == "max" else losses.sum(axis=1)).tolist()

    totals, objective = np.bincount(plan.targets.labels, plan.targets.weights).tolist(), 0.0
    for part in map(plan.parts.__getitem__, numbers):
        seen = totals if part.classes is None else map(totals.__getitem__, part.classes)
        loss = sum(map(mul, seen, loss_by_class(part.table)))
        objective += part.objective_scale * plan.C_of(part) * loss
    return objective
