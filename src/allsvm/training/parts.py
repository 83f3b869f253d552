"""Shares the threads and the time among a machine's parts."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.solvers.settings import Round, Settings
from allsvm.training.nystroem.landmarks import features_for
from allsvm.training.one_part import SolvedPart, WarmStart, WarmStarts, solve_part
from allsvm.training.pairs.attempt import Attempt
from allsvm.training.pairs.form import pair_form
from allsvm.training.pairs.programs import PairPrograms
from allsvm.training.pairs.result import solved_pairs
from allsvm.training.plan import Plan
from allsvm.training.solved import Solved, joined
from allsvm.training.zero_models import with_zero_models

# A part that is begun gets this long: a thousand shorter turns would solve nothing.
_LEAST_SECONDS = 0.02
# What putting one more part into the model takes, even one that is not solved, and making a model
# of its warm start.
_SECONDS_A_PART, _SECONDS_A_START = 1e-6, 5e-5
# A quick part is mostly Python, for which threads only queue. So parts of few rows run on one
# thread until one of them takes this long.
_FEW_ROWS, _SECONDS_WORTH_A_THREAD = 1000, 2.5e-3


def solve_parts(plan: Plan, settings: Settings, starts: WarmStarts) -> Solved:
    """Each part has a result, even one that the time does not reach."""
    n_parts = len(plan.parts)
    starts = starts if len(starts) == n_parts else ()
    if (form := pair_form(plan, settings)) is not None:
        attempt = Attempt(programs := PairPrograms(plan, form, starts), settings)
        left = attempt.run()
        later = _solve_in_time(plan, settings, left, attempt.start_of) if left else {}
        return solved_pairs(programs, attempt.precision, later)
    starts = list(starts) or [None] * n_parts
    n_starts = (n_parts - starts.count(None)) * settings.returns_model
    to_assemble = _SECONDS_A_PART * n_parts + _SECONDS_A_START * n_starts
    settings = replace(settings, deadline=settings.deadline - to_assemble)
    if plan.draw is not None:
        try:
            with abandoned_once(settings.is_overdue):
                features = features_for(
                    plan.request, plan.data, plan.draw, settings, plan.may_shift_features
                )
        except OutOfTime:
            return joined(with_zero_models(plan, {}, starts))
        # The audit maps every row once more, so some time is kept for it.
        reserved = min(features.seconds, max(0.0, settings.deadline - time.monotonic())) / 3
        settings = replace(settings, deadline=settings.deadline - reserved)
        plan = replace(plan, features=features)
    solved = _solve_in_time(plan, settings, range(n_parts), starts.__getitem__)
    if n_starts:  # A warm start's model is better than none, even when it is late.
        for number, start in enumerate(starts):
            if start is not None and number not in solved:
                with suppress(OutOfTime):
                    solved[number] = solve_part(plan, number, settings, start)
    return joined(with_zero_models(plan, solved, starts))


def _solve_in_time(
    plan: Plan,
    settings: Settings,
    numbers: Sequence[int],
    start_of: Callable[[int], WarmStart | None],
) -> dict[int, SolvedPart]:
    """These parts, as far as the time reaches. What the others leave goes to the slow ones."""
    turns = _Turns(plan, settings, start_of)
    while (numbers := turns.give_each_one(numbers)) and not settings.is_late():
        plan.pool.kept.clear()  # A backend that was cut short may be half written.
    return dict(sorted(turns.solved.items()))


class _Turns:
    """Parts are solved side by side, a thread each."""

    def __init__(
        self, plan: Plan, settings: Settings, start_of: Callable[[int], WarmStart | None]
    ) -> None:
        self.plan, self.settings, self.solved = plan, settings, dict[int, SolvedPart]()
        self._start_of, self._lock = start_of, threading.Lock()

    def give_each_one(self, numbers: Sequence[int]) -> list[int]:
        """Returns the parts that ran out of their share of the time, and not of all of it."""
        plan, settings, workers = self.plan, self.settings, self.plan.pool.workers
        waiting, cut_short = enumerate(numbers), list[int]()

        def take_turns(until_one_takes: float) -> None:
            for turn, number in waiting:
                if turn and settings.is_late():
                    return
                # A part gets a few times its fair share, so that the last ones still get some time.
                began, share = time.monotonic(), 3 * workers.count / (len(numbers) - turn)
                seconds = max((settings.deadline - began) * share, _LEAST_SECONDS)
                deadline = (
                    min(settings.deadline, began + seconds) if share < 1 else settings.deadline
                )
                if not self._ends_by(deadline, number) and deadline < settings.deadline:
                    cut_short.append(number)
                if time.monotonic() - began > until_one_takes:
                    return

        if len(numbers) > 1 and len(plan.rows_of(plan.parts[numbers[0]])[0]) <= _FEW_ROWS:
            take_turns(_SECONDS_WORTH_A_THREAD)
        workers.map(take_turns, [np.inf] * min(workers.count, len(numbers)))
        return sorted(cut_short)

    def _ends_by(self, deadline: float, number: int) -> bool:
        """Solve a part, or go on with it. Returns False if it needs more time."""
        settings, earlier = self.settings, self.solved.get(number)
        start, most_rounds = self._start_of(number), settings.max_rounds
        if earlier is not None:
            start, most_rounds = earlier.start, most_rounds - earlier.rounds * (most_rounds > 0)

        def report(now: Round) -> None:
            if settings.on_round is not None:
                with self._lock:
                    settings.on_round(now._replace(part=number, n_parts=len(self.plan.parts)))

        on_round = settings.on_round and report
        own = replace(settings, deadline=deadline, max_rounds=most_rounds, on_round=on_round)
        try:
            part = solve_part(self.plan, number, own, start)
        except OutOfTime:
            return False
        self.solved[number] = part if earlier is None else _better_of(earlier, part)
        return part.stopped_by != "max_time"


def _better_of(earlier: SolvedPart, later: SolvedPart) -> SolvedPart:
    """The model of two turns at one part. A further fit goes on from the later."""
    is_better = later.certificate.converged or later.certificate.primal < earlier.certificate.primal
    return (later if is_better else earlier)._replace(
        rounds=earlier.rounds + later.rounds, stopped_by=later.stopped_by, start=later.start
    )
