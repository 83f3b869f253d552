"""Says early that an exact fit is going to be very long."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from allsvm.backends.rows import TrainingRows
from allsvm.machines import Part
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Round, Settings
from allsvm.training.dispatch import Resources, solve_part
from allsvm.training.train import Job

_VERY_LONG = 600.0
_WATCH_FOR = 5.0
# Below this many multiply-adds in the whole Gram matrix, a fit is not watched, which has a cost.
_LEAST_WORK = 1e12
# How often a fit too large for its cache applies each support vector's column, roughly.
_PASSES = 4
_SAMPLE_ROWS = (1000, 4000)


class LongFitWarning(UserWarning):
    """An exact fit is going to take very long, and there are quicker ones."""


def long_fit_notice(
    job: Job, parts: Sequence[Part], settings: Settings
) -> Callable[[Round], None] | None:
    """A listener that warns once, or None where no fit of this size and these limits is long."""
    X, n_rows = job.X, len(job.targets.rows)
    if n_rows < 5 * _SAMPLE_ROWS[1] or job.approximation or job.kernel.is_linear:
        return None
    width = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[-1]
    limited = settings.max_rounds >= 0 or settings.deadline - settings.began < _VERY_LONG
    if limited or job.kernel.is_precomputed or n_rows**2 * (width + 30) < _LEAST_WORK:
        return None
    first: tuple[float, int] | None = None
    judged = False

    def listen(now: Round) -> None:
        nonlocal first, judged
        if judged or (first is not None and now.seconds < first[0] + _WATCH_FOR):
            return
        found = int(now.state.alpha.any(axis=1).sum())
        if first is None:  # From here on: neither compiling nor a warm start shows the pace.
            first = now.seconds, found
            return
        judged = True

        def seconds_for(n_vectors: float, since: float, n_then: int) -> float:
            done = now.part + min(1.0, max(found - n_then, 1) / (_PASSES * n_vectors))
            return (now.seconds - since) * now.n_parts / done

        if seconds_for(n_rows, *first) <= _VERY_LONG:  # Even if every row is a support vector.
            return
        expected = _expected_support(job, parts[now.part])
        if now.n_parts == 1 and first[1] > expected / 2:
            return
        seconds = seconds_for(expected, *first)
        if seconds > _VERY_LONG:
            warnings.warn(
                f"This exact fit of {n_rows:,} rows may take {_in_words(seconds)} or more. For a "
                "much quicker one, approximate the kernel with n_components=1000 (--n-components "
                '1000), or use kernel="linear" (--kernel linear). To go on after an interruption, '
                "pass a checkpoint.",
                LongFitWarning,
                stacklevel=1,
            )

    return listen


def _expected_support(job: Job, part: Part) -> float:
    """The number of support vectors, by the power law through those of two samples."""
    places, labels = job.rows_of(part)
    counts = []
    for size in _SAMPLE_ROWS:
        some = slice(None, None, -(-len(places) // size))
        rows = job.targets.rows[places[some]]
        data = TrainingRows(job.kernel, job.X[rows], np.arange(len(rows)))
        costs = min(job.C, 1e3) * job.targets.weights[places[some]]
        rough = Settings(tol=0.1, max_rounds=12)
        solution = solve_part(
            part, data, labels[some], costs, job.fit_intercept, rough, Resources(Workers(), 2**26)
        )
        counts.append(max(1, int(solution.state.alpha.any(axis=1).sum())))
    power = math.log(counts[1] / counts[0]) / math.log(_SAMPLE_ROWS[1] / _SAMPLE_ROWS[0])
    return counts[1] * (len(places) / len(rows)) ** min(max(power, 0.0), 1.0)


def _in_words(seconds: float) -> str:
    if seconds < 7200:
        return f"{round(seconds / 600) * 10} minutes"
    return f"{seconds / 3600:.0f} hours" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"
