"""Shares the threads and the time among a machine's parts."""

import threading
import time
from dataclasses import replace

from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.solvers.settings import Round, Settings
from allsvm.training.one_part import SolvedPart, solve_part
from allsvm.training.plan import Plan
from allsvm.training.warm_start import WarmStarts
from allsvm.training.zero_models import with_zero_models

# A part that is begun gets this long: a thousand shorter turns would solve nothing.
_LEAST_SECONDS = 0.02
# What putting one more part into the model takes, even one that is not solved.
_SECONDS_A_PART = 2e-6


def solve_parts(plan: Plan, settings: Settings, starts: WarmStarts = ()) -> list[SolvedPart]:
    """One result for each part, even for those that the time does not reach."""
    n_parts = len(plan.parts)
    starts = starts if len(starts) == n_parts else [None] * n_parts
    settings = replace(settings, deadline=settings.deadline - _SECONDS_A_PART * n_parts)
    try:
        plan, settings = _with_features(plan, settings)
    except OutOfTime:
        return with_zero_models(plan, [None] * n_parts, starts)
    solved = _solve_in_time(plan, settings, starts)
    return with_zero_models(plan, solved, starts)


def _with_features(plan: Plan, settings: Settings) -> tuple[Plan, Settings]:
    """The Nyström features, if any, which all parts share."""
    if plan.approximation is None:
        return plan, settings
    request, labels, weights = plan.request, plan.targets.labels, plan.targets.weights
    with abandoned_once(settings.is_overdue):
        features = plan.approximation.features(
            plan.data, labels, weights, request.C, request.fit_intercept, settings
        )
    # The audit maps every row once more, so some time is kept for it.
    reserved = min(features.seconds, max(0.0, settings.deadline - time.monotonic())) / 3
    settings = replace(settings, deadline=settings.deadline - reserved)
    return replace(plan, features=features), settings


def _solve_in_time(plan: Plan, settings: Settings, starts: WarmStarts) -> list[SolvedPart | None]:
    """Parts run side by side, a thread each. None stands for one that the time did not reach."""
    n_parts, workers = len(plan.parts), plan.pool.workers
    solved: list[SolvedPart | None] = [None] * n_parts
    waiting, lock, failed = iter(range(n_parts)), threading.Lock(), threading.Event()

    def solve(number: int) -> None:
        def report(now: Round) -> None:
            if settings.on_round is not None:
                with lock:
                    settings.on_round(now._replace(part=number, n_parts=n_parts))

        own_settings = replace(
            settings,
            deadline=_turn_ends(settings.deadline, n_parts - number, workers.count),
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

    def take_turns(_: int) -> None:
        for number in waiting:
            if number and settings.is_late():
                return
            check_time()
            solve(number)

    workers.map(take_turns, range(min(workers.count, n_parts)))
    if settings.returns_model:  # A warm start's model is better than none, even when it is late.
        for number, start in enumerate(starts):
            if start is not None and solved[number] is None:
                solve(number)
    return solved


def _turn_ends(deadline: float, parts_left: int, threads: int) -> float:
    """A part gets a few times its fair share of the time, so that the last ones still get some."""
    now, share = time.monotonic(), min(1.0, 3 * threads / parts_left)
    return min(deadline, now + max((deadline - now) * share, _LEAST_SECONDS))
