"""Shares the threads and the time among a machine's parts. One left over gets the zero model."""

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import mul

import numpy as np
from scipy import sparse

from allsvm.machines import Table
from allsvm.model.model import Certificate
from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.solvers.settings import Round, Settings
from allsvm.training.nystroem.landmarks import features_for
from allsvm.training.one_part import SolvedPart, WarmStart, WarmStarts, solve_part
from allsvm.training.pairs.attempt import Attempt
from allsvm.training.pairs.form import pair_form
from allsvm.training.pairs.programs import PairPrograms
from allsvm.training.pairs.result import solved_pairs
from allsvm.training.plan import Plan
from allsvm.training.solved import Solved, joined

# A part that is begun gets this long: a thousand shorter turns would solve nothing.
_LEAST_SECONDS = 0.02
# What putting one more part into the model takes, even one that is not solved.
_SECONDS_A_PART = 2e-6
# A quick part is mostly Python, for which threads only queue. So parts of few rows run on one
# thread until one of them takes this long.
_FEW_ROWS, _SECONDS_WORTH_A_THREAD = 1000, 2.5e-3


def solve_parts(plan: Plan, settings: Settings, starts: WarmStarts) -> Solved:
    """Each part has a result, even one that the time does not reach."""
    n_parts = len(plan.parts)
    starts = starts if len(starts) == n_parts else ()
    if (form := pair_form(plan, settings)) is not None:
        attempt = Attempt(programs := PairPrograms(plan, form, starts), settings)
        later = _solve_in_time(plan, settings, left) if (left := attempt.run()) else {}
        return solved_pairs(programs, attempt.precision, later)
    starts = list(starts) or [None] * n_parts
    settings = replace(settings, deadline=settings.deadline - _SECONDS_A_PART * n_parts)
    if plan.draw is not None:
        try:
            with abandoned_once(settings.is_overdue):
                features = features_for(
                    plan.request, plan.data, plan.draw, settings, plan.may_shift_features
                )
        except OutOfTime:
            return joined(_with_zero_models(plan, {}, starts))
        # The audit maps every row once more, so some time is kept for it.
        reserved = min(features.seconds, max(0.0, settings.deadline - time.monotonic())) / 3
        settings = replace(settings, deadline=settings.deadline - reserved)
        plan = replace(plan, features=features)
    solved = _solve_in_time(plan, settings, dict(enumerate(starts)))
    return joined(_with_zero_models(plan, solved, starts))


def _solve_in_time(
    plan: Plan, settings: Settings, starts: Mapping[int, WarmStart | None]
) -> dict[int, SolvedPart]:
    """The parts that `starts` numbers, side by side, a thread each, as far as the time reaches."""
    n_parts, workers, solved = len(plan.parts), plan.pool.workers, dict[int, SolvedPart]()
    waiting, lock, failed = enumerate(list(starts)), threading.Lock(), threading.Event()

    def solve(number: int, n_left: int) -> None:
        def report(now: Round) -> None:
            if settings.on_round is not None:
                with lock:
                    settings.on_round(now._replace(part=number, n_parts=n_parts))

        # A part gets a few times its fair share of the time, so that the last ones still get some.
        began, share = time.monotonic(), min(1.0, 3 * workers.count / n_left)
        seconds = max((settings.deadline - began) * share, _LEAST_SECONDS)
        own_settings = replace(
            settings,
            deadline=min(settings.deadline, began + seconds),
            on_round=settings.on_round and report,
            cancelled=lambda: failed.is_set() or settings.cancelled(),
        )
        try:
            solved[number] = solve_part(plan, number, own_settings, starts[number])
        except OutOfTime:
            pass
        except BaseException:
            failed.set()
            raise

    def take_turns(until_one_takes: float) -> None:
        for turn, number in waiting:
            if turn and settings.is_late():
                return
            check_time()
            began = time.monotonic()
            solve(number, len(starts) - turn)
            if time.monotonic() - began > until_one_takes:
                return

    if len(starts) > 1 and len(plan.rows_of(plan.parts[min(starts)])[0]) <= _FEW_ROWS:
        take_turns(_SECONDS_WORTH_A_THREAD)
    workers.map(take_turns, [np.inf] * min(workers.count, len(starts)))
    if settings.returns_model:  # A warm start's model is better than none, even when it is late.
        for number, start in starts.items():
            if start is not None and number not in solved:
                solve(number, 1)
    return dict(sorted(solved.items()))


def _with_zero_models(
    plan: Plan, solved: Mapping[int, SolvedPart], starts: WarmStarts
) -> list[SolvedPart]:
    """`solved`, with the other parts filled in. A part's start is passed on to the next fit."""
    late = [number for number in range(len(plan.parts)) if number not in solved]
    if not late:
        return list(solved.values())
    # There may be half a million, so those of one table share an object, which has no objective.
    zero_model = cache(lambda table: _zero_model(plan, table))
    filled = [solved.get(number) or zero_model(p.table) for number, p in enumerate(plan.parts)]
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
