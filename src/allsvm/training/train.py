"""The one function behind every estimator, every fold of a search, and calibration.

`train` turns a `Request` into a `Plan`, has parts.py run one_part.py's `solve_part` on each of the
machine's programs, and puts their solutions together as one `Model`.
"""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from allsvm.kernels.matrices import as_floats
from allsvm.model.model import Certificate, Finish, Model
from allsvm.runtime.threads import tasks
from allsvm.solvers.settings import Round, Settings
from allsvm.training.checkpoint import Checkpoint
from allsvm.training.one_part import WarmStarts
from allsvm.training.parts import solve_parts
from allsvm.training.plan import Plan, plan_for
from allsvm.training.pool import BackendPool
from allsvm.training.progress import long_fit_notice, progress_bar
from allsvm.training.request import Request
from allsvm.training.second_pass import second_pass
from allsvm.training.solved import Solved
from allsvm.training.user_arrays import row_width

RoundListener = Callable[[Round], None]

# The duality gap that a fit takes more rounds to get under, in multiples of `tol`. That costs up to
# half as long again, which only a small fit does not feel.
_WIDEST_GAP, _WIDEST_GAP_OF_A_SMALL_FIT, _SMALL_ROWS = 30, 8, 2500
# Beyond this unit either way, a model's coefficients could leave the range of float32.
_FLOAT32_UNITS = 1e12
# In that unit. Beside a tiny target, a `tol` in the target's own units would pass w = 0.
_LOOSEST_TOL = 0.01


@dataclass(frozen=True, eq=False)
class Trained:
    """What `train` returns: a model, and all that prediction does not need."""

    request: Request
    model: Model
    certificate: Certificate
    solved: Solved
    support: np.ndarray  # (support vectors,), their numbers among the rows of X, grouped by class
    support_vectors: Any  # (support vectors, features)
    dual_coef: Any  # (outputs, support vectors), sparse where there are several parts
    outputs: np.ndarray | None  # (rows of X, outputs), if the solver had them for a pool's rows

    @property
    def starts(self) -> WarmStarts:
        return self.solved.starts

    @property
    def is_optimal(self) -> bool:
        """Whether this is the one optimum, which no start could have changed."""
        return self.certificate.converged and not self.solved.negative_curvature

    def evaluate(self, rows: np.ndarray, finish: Finish) -> np.ndarray:
        """`finish` of the outputs at these rows of X. With a pool, they must be among its rows."""
        if self.outputs is not None:
            return finish(self.outputs[rows])
        X, threads = self.request.X, self.request.placement.threads
        batches = (as_floats(X[rows[at]]) for at in tasks(len(rows), row_width(X) / threads))
        return np.concatenate([self.model.evaluate(batch, finish, threads) for batch in batches])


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
    with plan.pool.workers, ExitStack() as stack:
        saver = None
        if checkpoint is not None:
            saver = stack.enter_context(closing(Checkpoint(checkpoint, plan)))
            starts = list(saver.starts) if any(saver.starts) else starts
        bar = stack.enter_context(progress_bar(request.settings.tol)) if verbose else None
        listeners = [each for each in (saver, long_fit_notice(plan), bar, callback) if each]
        settings = _settings_for(request, listeners)
        try:
            trained = _assemble(plan, solve_parts(plan, settings, starts))
            if second := second_pass(plan, settings, trained.solved, trained.model):
                trained = _assemble(plan, second)
        except OverflowError:
            raise plan.data.kernel.overflow() from None
        if saver is not None:
            saver.finish(trained.starts)
        if settings.is_late() or trained.solved.stopped_by == "max_time":
            plan.pool.kept.clear()  # A backend that was cut short may be half written.
        return trained


def _settings_for(request: Request, listeners: Sequence[RoundListener]) -> Settings:
    unit = request.formulation().unit

    def tell_all(now: Round) -> None:
        for listener in listeners:
            listener(now._replace(violation=now.violation * unit))

    settings, on_round = request.settings, tell_all if listeners else None
    if unit != 1:
        precision = settings.precision if 1 / _FLOAT32_UNITS < unit < _FLOAT32_UNITS else "float64"
        tol = min(settings.tol / unit, max(settings.tol, _LOOSEST_TOL))
        settings = replace(settings, tol=tol, precision=precision)
    gap = _WIDEST_GAP_OF_A_SMALL_FIT if request.X.shape[0] <= _SMALL_ROWS else _WIDEST_GAP
    widest_gap = gap if settings.returns_model else math.inf
    return replace(settings, began=time.monotonic(), on_round=on_round, widest_gap=widest_gap)


def _assemble(plan: Plan, solved: Solved) -> Trained:
    X, kernel, decoder = plan.data.X, plan.data.kernel, plan.request.formulation().decoder
    dual_coef, weights, intercept = solved.coefficients, solved.weights, solved.intercept
    outputs = None
    if solved.outputs is not None:
        outputs = np.full((X.shape[0], len(intercept)), np.nan)
        outputs[plan.targets.rows] = solved.outputs
    if decoder.has_class_outputs and len(intercept) == 2:
        # Only the difference decides between two classes, and it takes half the work to predict.
        dual_coef, intercept = dual_coef[1:] - dual_coef[:1], np.diff(intercept)
        weights = None if weights is None else weights[1:] - weights[:1]
        outputs = None if outputs is None else np.diff(outputs)

    support, support_vectors = plan.targets.rows[solved.support], solved.vectors
    if kernel.is_precomputed:
        support_vectors = np.empty((0, 0))
    elif support_vectors is None:
        support_vectors = as_floats(X[support])
    if weights is not None:
        model = Model.of_weights(kernel, weights, intercept)
    else:
        vectors = support if kernel.is_precomputed else support_vectors
        model = Model(kernel, vectors, dual_coef, intercept, solved.precision, plan.data.shift)
    model = replace(model, decoder=decoder, present=plan.targets.present)

    proof, unit = solved.certificate, plan.request.formulation().unit
    if unit != 1 or plan.draw is not None:
        proof = replace(proof, violation=proof.violation * unit, approximate=plan.draw is not None)
    return Trained(plan.request, model, proof, solved, support, support_vectors, dual_coef, outputs)
