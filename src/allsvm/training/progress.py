"""What a user hears during a fit: a progress bar, and a warning that it is going to be long."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.matrices import sample_of
from allsvm.solvers.settings import Round, Settings
from allsvm.training.one_part import solve_part
from allsvm.training.plan import Plan
from allsvm.training.pool import BackendPool
from allsvm.training.request import Placement
from allsvm.training.user_arrays import row_width

# Seconds: of a fit that is worth a warning, and of rounds by which its pace is judged.
_VERY_LONG, _WATCH_FOR = 600.0, 5.0
# Below this many multiply-adds in the whole Gram matrix, a fit is not watched, which has a cost.
_LEAST_WORK = 1e12
# How often a fit too large for its cache applies each support vector's column, roughly.
_PASSES = 4
# The sizes of the two samples from which the number of support vectors is foretold.
_SAMPLE_ROWS = (1000, 4000)


@contextmanager
def progress_bar(tol: float) -> Iterator[Callable[[Round], None]]:
    """Yields the callback that moves a bar on standard error."""
    columns = (TextColumn("Training"), BarColumn(20), TimeElapsedColumn())
    bar = Progress(*columns, TextColumn("{task.description}"), console=Console(stderr=True))
    task = bar.add_task("", total=1.0)
    done = 0.0

    def show(now: Round) -> None:
        nonlocal done
        # The violation falls about geometrically from 1 to `tol`.
        share = math.log(max(now.violation, tol)) / math.log(min(tol, 0.5))
        done = max(done, (now.part + min(max(share, 0.0), 1.0)) / now.n_parts)
        place = f"part {now.part + 1}/{now.n_parts}" if now.n_parts > 1 else f"round {now.number}"
        text = f"{place}  gap to the best fit {max(now.gap, 0):.2%}"
        bar.update(task, completed=done, description=text)

    with bar:
        yield show
        bar.update(task, completed=1.0)


class LongFitWarning(UserWarning):
    """An exact fit is going to take very long, and there are quicker ones."""


def long_fit_notice(plan: Plan) -> Callable[[Round], None] | None:
    """A listener that warns once, or None where no fit of this size and these limits is long."""
    kernel, n_rows, settings = plan.data.kernel, len(plan.data.rows), plan.request.settings
    if n_rows < 5 * _SAMPLE_ROWS[1] or not settings.returns_model:
        return None
    if plan.draw is not None or kernel.is_linear or kernel.is_precomputed:
        return None
    if settings.max_rounds >= 0 or settings.deadline - time.monotonic() < _VERY_LONG:
        return None
    is_costly = kernel.is_given or n_rows**2 * (row_width(plan.data.X) + 30) >= _LEAST_WORK
    return _PaceWatcher(plan) if is_costly else None


class _PaceWatcher:
    """Times how fast support vectors are found, and sets that against how many there will be."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._has_judged = plan, False
        self._first_seconds: float | None = None
        self._first_support = 0

    def __call__(self, now: Round) -> None:
        if self._first_seconds is None:
            # The pace counts from here, as neither compiling nor a warm start shows it.
            self._first_seconds, self._first_support = now.seconds, _n_support(now)
        elif not self._has_judged and now.seconds >= self._first_seconds + _WATCH_FOR:
            self._has_judged = True
            self._judge(now, now.seconds - self._first_seconds)

    def _judge(self, now: Round, watched: float) -> None:
        n_rows, found = len(self._plan.data.rows), max(1, _n_support(now) - self._first_support)

        def seconds_for(n_support: float) -> float:
            parts_done = now.part + min(1.0, found / (_PASSES * n_support))
            return watched * now.n_parts / parts_done

        if seconds_for(n_rows) <= _VERY_LONG:  # Even if every row is a support vector.
            return
        expected = _expected_support(self._plan, now.part)
        is_nearly_done = now.n_parts == 1 and self._first_support > expected / 2
        if not is_nearly_done and (seconds := seconds_for(expected)) > _VERY_LONG:
            warnings.warn(
                f"This exact fit of {n_rows:,} rows may take {_in_words(seconds)} or more. For a "
                "much quicker one, approximate the kernel with n_components=1000 (--n-components "
                '1000), or use kernel="linear" (--kernel linear). To go on after an interruption, '
                "pass a checkpoint.",
                LongFitWarning,
                stacklevel=1,
            )


def _n_support(now: Round) -> int:
    return int(now.state.alpha.any(axis=1).sum())


def _expected_support(plan: Plan, number: int) -> float:
    """A part's support vectors, by the power law through those of rough fits of two samples."""
    places, counts = plan.rows_of(plan.parts[number])[0], []
    for size in _SAMPLE_ROWS:
        sample = np.sort(sample_of(places, size))
        rough = Settings(tol=0.1, max_rounds=12)
        solved = solve_part(_plan_of_sample(plan, sample), number, rough, None)
        counts.append(max(1, len(solved.support)))
    power = math.log(counts[1] / counts[0]) / math.log(_SAMPLE_ROWS[1] / _SAMPLE_ROWS[0])
    return counts[1] * (len(places) / len(sample)) ** min(max(power, 0.0), 1.0)


def _plan_of_sample(plan: Plan, places: np.ndarray) -> Plan:
    """On a copy of those rows, as X may be on a cluster, and at a C that is quick to solve."""
    whole, rows = plan.targets, np.arange(len(places))
    targets = replace(whole, rows=rows, labels=whole.labels[places], weights=whole.weights[places])
    data = TrainingRows(plan.data.kernel, plan.data.X[whole.rows[places]], rows)
    pool = BackendPool(Placement(n_jobs=1, cache_size=64))
    return Plan(replace(plan.request, C=min(plan.request.C, 1e3)), targets, data, plan.parts, pool)


def _in_words(seconds: float) -> str:
    if seconds < 7200:
        return f"{round(seconds / 600) * 10} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"
