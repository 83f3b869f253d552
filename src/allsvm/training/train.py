"""The one function behind every estimator, every fold of a search, and calibration."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from allsvm.solvers.settings import Round, Settings
from allsvm.training.assembly import Trained, assemble
from allsvm.training.checkpoint import Checkpoint
from allsvm.training.long_fit import long_fit_notice
from allsvm.training.parts import solve_parts
from allsvm.training.plan import plan_for
from allsvm.training.pool import BackendPool
from allsvm.training.progress import progress_bar
from allsvm.training.refusals import check_plan
from allsvm.training.request import Request
from allsvm.training.warm_start import WarmStarts

RoundListener = Callable[[Round], None]

# The duality gap that a fit takes more rounds to get under, in multiples of `tol`. That costs up to
# half as long again, which only a small fit does not feel.
_WIDEST_GAP, _WIDEST_GAP_OF_A_SMALL_FIT, _SMALL_ROWS = 30, 8, 2500


def train(
    request: Request,
    starts: WarmStarts = (),
    *,
    pool: BackendPool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    callback: RoundListener | None = None,
    verbose: bool = False,
) -> Trained:
    """Solve each part of the machine, and put them together as a model.

    starts : an earlier fit's `Trained.starts`, at any C. Those of another shape are ignored.
    pool : one that keeps its backends between fits of these rows, used if it can serve this one
    checkpoint : a file that is kept up to date. What it holds takes the place of `starts`.
    callback, verbose : hear of each round of the solver; show a progress bar
    """
    plan = plan_for(request, pool)
    check_plan(plan)
    with ExitStack() as stack:
        stack.enter_context(plan.pool.workers)
        saver = None if checkpoint is None else stack.enter_context(Checkpoint(checkpoint, plan))
        if saver is not None and any(saver.starts):
            starts = list(saver.starts)
        bar = stack.enter_context(progress_bar(request.limits.tol)) if verbose else None
        listeners = [each for each in (saver, long_fit_notice(plan), bar, callback) if each]

        solved = solve_parts(plan, _settings_for(request, listeners), starts)

        if saver is not None:
            saver.finish([part.start for part in solved])
        if any(part.stopped_by == "max_time" for part in solved):
            plan.pool.kept.clear()  # A backend that was cut short may be half written.
        return assemble(plan, solved)


def _settings_for(request: Request, listeners: Sequence[RoundListener]) -> Settings:
    def tell_all(now: Round) -> None:
        for listener in listeners:
            listener(now)

    limits, is_small = request.limits, request.X.shape[0] <= _SMALL_ROWS
    widest_gap = _WIDEST_GAP_OF_A_SMALL_FIT if is_small else _WIDEST_GAP
    return Settings(
        tol=limits.tol,
        max_rounds=limits.max_iter,
        deadline=limits.deadline,
        cancelled=limits.cancelled,
        precision=request.precision,
        on_round=tell_all if listeners else None,
        widest_gap=widest_gap if request.returns_model else math.inf,
        returns_model=request.returns_model,
    )
