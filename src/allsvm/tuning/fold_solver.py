"""Fits folds one after another, reusing kernel values and multipliers, and scores their rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.base import Backend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.spaces import as_floats
from allsvm.machines import LeeLinWahba, resolve
from allsvm.model.model import Model
from allsvm.problem.program import Problem, program_of
from allsvm.runtime.deadline import OutOfTime
from allsvm.runtime.threads import Workers, spans
from allsvm.solvers.fit import solve
from allsvm.solvers.settings import Settings
from allsvm.solvers.solution import Solution
from allsvm.training import placement
from allsvm.training.assembly import assemble
from allsvm.training.dispatch import Resources, cpu_backend
from allsvm.training.inputs import Targets
from allsvm.training.train import (
    Job,
    Piece,
    Start,
    in_time,
    piece_of,
    solve_parts,
    with_zero_models,
)
from allsvm.tuning.folds import Fold

# Above this `tol`, a fit would keep too much of a start that has seen its held-out rows.
_TOL_THAT_FORGETS = 1e-3
_ROWS_A_BATCH = 2**16
# Many fits share the cost of a whole Gram matrix, so it pays on more rows than for one.
_WHOLE_GRAM_UP_TO_ROWS, _WHOLE_GRAM_UP_TO_FEATURES = 6_000, 1024
# Shrinking empties the cache. It pays only where rows are many and their kernel values cheap.
_SHRINK_FROM_ROWS, _SHRINK_UP_TO_FEATURES = 8_000, 100


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One fold's fit. `evaluate(finish)` is `finish` of its outputs at the held-out rows."""

    model: Model
    evaluate: Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray]
    converged: bool
    starts: list[Any]  # A `Start` for each part, or None where the time did not reach it.
    # No multiplier is at its upper bound, so a larger C has the same optimum.
    is_hard: bool = False


class FoldSolver:
    """Fits `svc`, but for its C, on folds of X.

    Where it can, it solves every fold on all the rows, with bounds of zero on those held out. One
    backend then serves all folds and values of C, and has the held-out scores when it is done.

    `memory` keeps each part's room for a Gram matrix. A later solver on the same rows may take it
    over, as fresh pages cost as much as the values.
    """

    def __init__(
        self,
        svc: Any,
        X: Any,
        whole: Targets,
        resources: Resources,
        settings: Settings,
        memory: dict[int, np.ndarray] | None = None,
    ) -> None:
        self.svc, self.X, self.whole = svc, X, whole
        self.resources, self.settings = resources, settings
        self._memory = {} if memory is None else memory
        self._job: Job | None = None
        self._backends: dict[int, tuple[TrainingRows, Backend]] = {}
        self._needs_float64: set[int] = set()
        self._hard: dict[Fold, tuple[Kernel, float, HeldOut]] = {}
        self._last: tuple[float, list[Start | None]] = (0.0, [])

    def fit(self, fold: Fold, C: float, own_starts: Sequence[Start | None] = ()) -> HeldOut:
        """`own_starts`, from this same fold at any C, serve better than another fold's."""
        svc, now = self.svc, time.monotonic()
        deadline = min(self.settings.deadline, now + (svc.max_time or np.inf))
        settings = replace(self.settings, deadline=deadline, began=now)
        kernel = svc._kernel_for(self.X, fold.targets)
        approximation = placement.approximation_for(svc, fold.targets)
        job = Job(self.X, fold.targets, kernel, C, svc.fit_intercept, approximation)
        placement.check_supported(svc, job, fold.parts)
        if not self._can_share(job, fold):
            pieces = solve_parts(job, fold.parts, settings, self.resources, own_starts)
            return self._assembled(job, fold, pieces)

        if self._job is None or self._job.kernel != kernel:
            self._backends.clear()
        self._job = job = replace(job, targets=self.whole)
        hard_kernel, hard_from, hard = self._hard.get(fold, (None, np.inf, None))
        if hard is not None and hard_kernel == kernel and hard_from <= C:
            return hard
        last_C, neighbour = self._last
        if not own_starts and last_C == C and self._may_start_from_another_fold(job):
            fitted = self._fit_shared(job, fold, settings, neighbour)
            # Only the optimum is sure to have forgotten the rows that its start had seen.
            if not fitted.converged:
                fitted = self._fit_shared(job, fold, settings, own_starts)
        else:
            fitted = self._fit_shared(job, fold, settings, own_starts)
        self._last = (C, fitted.starts) if fitted.converged else (0.0, [])
        if fitted.converged and fitted.is_hard:
            self._hard[fold] = kernel, C, fitted
        return fitted

    def _can_share(self, job: Job, fold: Fold) -> bool:
        return (
            self.svc.backend == "cpu"
            and job.approximation is None
            and all(part.penalty == "l2" for part in fold.parts)
            and bool((fold.targets.present == self.whole.present).all())
        )

    def _may_start_from_another_fold(self, job: Job) -> bool:
        svc = self.svc
        unlimited = svc.max_iter < 0 and svc.max_time is None
        return unlimited and svc.tol <= _TOL_THAT_FORGETS and not job.kernel.is_indefinite

    def _fit_shared(
        self, job: Job, fold: Fold, settings: Settings, starts: Sequence[Start | None]
    ) -> HeldOut:
        costs = np.zeros(len(self.whole.codes))
        costs[fold.targets.rows] = job.C * fold.targets.weights
        costs, parts = costs[self.whole.rows], fold.parts

        def run(number: int) -> tuple[Piece, Solution | None] | None:
            part, start = parts[number], starts[number] if starts else None
            places, labels = job.rows_of(part)
            data, backend = self._backend(job, places, number, len(parts))
            bounds = part.c_scale * costs[places]
            problem = Problem(program_of(part.table), labels, bounds, job.fit_intercept)
            # Changing the precision back and forth would empty the cache each time.
            precision = "float64" if number in self._needs_float64 else settings.precision
            state = start and start.state(job.C)
            try:
                solution = solve(problem, backend, replace(settings, precision=precision), state)
            except OverflowError:
                raise job.kernel.overflow() from None
            except OutOfTime:
                self._backends.pop(number, None)
                return None
            if solution.stopped_by == "max_time":
                self._backends.pop(number, None)
            if solution.precision == "float64":
                self._needs_float64.add(number)
            sees_all = len(parts) == 1 and part.classes is None
            return piece_of(job, part, places, data, solution), solution if sees_all else None

        solved = in_time(run, len(parts), settings, self.resources.workers)
        pieces = with_zero_models(job, parts, [one and one[0] for one in solved], starts)
        solution = solved[0] and solved[0][1]
        if solution is None:
            return self._assembled(job, fold, pieces)
        place_of = np.empty(len(self.whole.codes), np.int64)
        place_of[self.whole.rows] = np.arange(len(self.whole.rows))
        outputs = parts[0].score_scale * solution.scores[place_of[fold.test]]
        decoding = Model(job.kernel, None, None, np.empty(0), fold.decoder, self.whole.present)
        used = solution.state.alpha.sum(axis=1)
        least = parts[0].c_scale * parts[0].table.cost[parts[0].table.cost > 0].min(initial=1.0)
        is_hard = bool((used <= 0.99 * least * costs).all())
        return HeldOut(decoding, lambda finish: finish(outputs), *_outcome(pieces), is_hard)

    def _backend(
        self, job: Job, places: np.ndarray, number: int, n_parts: int
    ) -> tuple[TrainingRows, Backend]:
        """A part's backend, kept for its next fit unless the parts together would not fit."""
        if number in self._backends:
            return self._backends[number]
        resources, n_rows, X = self.resources, len(places), self.X
        width = X.nnz / X.shape[0] if sparse.issparse(X) else X.size / X.shape[0]
        fits = 8 * n_rows * (n_rows + width) <= resources.cache_bytes // n_parts
        if n_parts > 1:
            share = resources.cache_bytes // (n_parts if fits else resources.workers.count)
            resources = replace(resources, workers=Workers(1), cache_bytes=share)
        if fits and (n_rows < _SHRINK_FROM_ROWS or width > _SHRINK_UP_TO_FEATURES):
            resources = replace(resources, shrinking=False)
        data = job.data_at(places)
        made: tuple[TrainingRows, Backend]
        is_cheap = data.kernel.is_precomputed or width <= _WHOLE_GRAM_UP_TO_FEATURES
        is_cheap &= data.kernel.name not in ("linear", "callable")
        # On one large block, this machine's search takes tens of times as long as on small ones.
        is_cheap &= not isinstance(resolve(self.svc.machine), LeeLinWahba)
        if fits and is_cheap and n_rows <= _WHOLE_GRAM_UP_TO_ROWS:
            if number not in self._memory:
                self._memory[number] = np.empty(n_rows**2)
            made = data, FullGramBackend(data, resources.workers, self._memory[number])
        else:
            made = data, cpu_backend(data, self.settings, resources)
        if fits or n_parts == 1:
            self._backends[number] = made
        return made

    def _assembled(self, job: Job, fold: Fold, pieces: Sequence[Piece]) -> HeldOut:
        model, threads = assemble(job, pieces, fold.decoder).model, self.resources.workers.count

        def evaluate(finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            size = _ROWS_A_BATCH // (64 if job.kernel.is_precomputed else 1)
            batches = (as_floats(self.X[fold.test[at]]) for at in spans(len(fold.test), size))
            return np.concatenate([model.evaluate(rows, finish, threads) for rows in batches])

        return HeldOut(model, evaluate, *_outcome(pieces))


def _outcome(pieces: Sequence[Piece]) -> tuple[bool, list[Start | None]]:
    optimal = all(p.certificate.converged and not p.negative_curvature for p in pieces)
    return optimal, [piece.start for piece in pieces]
