"""Solves a machine's parts."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.spaces import centre_of
from allsvm.machines import Part, Table
from allsvm.model.certificate import Certificate
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime, abandoned_once, check_time
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Round, Settings
from allsvm.solvers.solution import Solution
from allsvm.training.dispatch import Resources, solve_part
from allsvm.training.inputs import Targets
from allsvm.training.landmarks import with_chosen_landmarks
from allsvm.training.nystroem import Approximation, MappedRows, NystroemFeatures

# A part that is begun gets this long: a thousand shorter turns would solve nothing.
_LEAST_SECONDS = 0.02
# What putting one more part into the model takes, even one that is not solved.
_SECONDS_A_PART = 2e-6

Result = TypeVar("Result")


class Start(NamedTuple):
    """A part's state, without its zeros, for a later fit to begin from.

    `growth` is the multiple of it that would be best if multipliers had no upper bounds.
    """

    shape: tuple[int, ...]
    places: np.ndarray
    amounts: np.ndarray
    intercept: np.ndarray
    C: float
    growth: float = 1.0

    @classmethod
    def of(cls, state: State, C: float, growth: float = 1.0) -> "Start":
        alpha = state.alpha
        used = np.flatnonzero(alpha.ravel() != 0)
        return cls(alpha.shape, used, alpha.ravel()[used], state.intercept.copy(), C, growth)

    def state(self, C: float) -> State:
        # Scaled, not clipped, which keeps Σβ = 0. Where the bounds held many multipliers back, all
        # grow with C, so that those stay at their bounds.
        ratio = C / self.C if max(C, self.C) < np.inf else 1.0
        factor = ratio if ratio < 1 or self.growth > ratio**0.25 else 1.0
        alpha = np.zeros(self.shape)
        alpha.flat[self.places] = self.amounts * factor
        return State(alpha, self.intercept * max(factor, 1.0))


class Piece(NamedTuple):
    """What is kept of a part's solution, in the user's units. `support` indexes `Targets.rows`."""

    support: np.ndarray
    coefficients: np.ndarray  # (outputs, support)
    weights: Any  # (outputs, features) for the linear kernel, else None
    intercept: np.ndarray
    products: np.ndarray
    certificate: Certificate
    rounds: int
    precision: str
    stopped_by: str | None
    negative_curvature: bool
    start: Start | None
    vectors: Any = None  # The support's rows, if they have been fetched.


@dataclass(frozen=True, eq=False)
class Job:
    """One fit's data and program."""

    X: Any
    targets: Targets
    kernel: Kernel
    C: float
    fit_intercept: bool
    approximation: Approximation | None = None

    @cached_property
    def data(self) -> TrainingRows:
        return TrainingRows(self.kernel, self.X, self.targets.rows)

    @cached_property
    def nystroem(self) -> NystroemFeatures | None:
        if self.approximation is None:
            return None
        try:
            return NystroemFeatures(self.data, self.approximation, centred=self.fit_intercept)
        except OverflowError:
            raise self.kernel.overflow() from None

    def with_chosen_landmarks(self, limits: Settings) -> "Job":
        if self.approximation is None:
            return self
        try:
            chosen = with_chosen_landmarks(
                self.approximation, self.data, self.targets, self.C, self.fit_intercept, limits
            )
        except OverflowError:
            raise self.kernel.overflow() from None
        return replace(self, approximation=chosen)

    def rows_of(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The places in `targets.rows` that a part sees, and their classes in its table."""
        labels = self.targets.labels
        if part.classes is None:
            return np.arange(len(labels)), labels
        starts = np.searchsorted(labels, part.classes)
        stops = np.searchsorted(labels, part.classes, side="right")
        places = np.concatenate([np.arange(*run) for run in zip(starts, stops, strict=True)])
        return places, np.repeat(np.arange(len(starts)), stops - starts)

    def data_at(self, places: np.ndarray) -> TrainingRows:
        if self.nystroem is not None:
            features = self.nystroem.features
            apart = self.fit_intercept and len(places) < len(features)
            origin = centre_of(features, places) if apart else None
            return MappedRows(Kernel("linear"), features, places, origin, source=self.nystroem)
        rows = self.targets.rows[places]
        # A free intercept absorbs a shift of linear features, and centred ones round far less.
        centred = self.kernel.is_linear and self.fit_intercept
        origin = centre_of(self.X, rows) if centred else None
        return TrainingRows(self.kernel, self.X, rows, origin, self.data.shift)


def solve_parts(
    job: Job,
    parts: Sequence[Part],
    settings: Settings,
    resources: Resources,
    starts: Sequence[Start | None] = (),
) -> list[Piece]:
    """One part gets all the threads. Many parts get one each, and run side by side."""
    workers, lock, failed = resources.workers, threading.Lock(), threading.Event()
    starts = starts if len(starts) == len(parts) else [None] * len(parts)
    settings = replace(settings, deadline=settings.deadline - _SECONDS_A_PART * len(parts))
    try:
        with abandoned_once(settings.is_overdue):
            job = job.with_chosen_landmarks(settings)
            if job.nystroem is not None:  # The audit maps every row once more.
                left = max(0.0, settings.deadline - time.monotonic())
                reserved = min(job.nystroem.seconds / 3, left / 3)
                settings = replace(settings, deadline=settings.deadline - reserved)
    except OutOfTime:
        return with_zero_models(job, parts, (), starts)
    if len(parts) > 1:
        resources = replace(
            resources, workers=Workers(1), cache_bytes=resources.cache_bytes // workers.count
        )

    def run(number: int) -> Piece | None:
        def report(now: Round) -> None:
            if settings.on_round is not None:
                with lock:
                    settings.on_round(now._replace(part=number, n_parts=len(parts)))

        # A few times its fair share of the time, so that the last parts still get some.
        now, share = time.monotonic(), min(1.0, 3 * workers.count / (len(parts) - number))
        seconds = max((settings.deadline - now) * share, _LEAST_SECONDS)
        own = replace(
            settings,
            deadline=min(now + seconds, settings.deadline),
            on_round=settings.on_round and report,
            cancelled=lambda: failed.is_set() or settings.cancelled(),
        )
        try:
            return _solve_piece(job, parts[number], own, resources, starts[number])
        except OutOfTime:
            return None
        except BaseException:
            failed.set()
            raise

    pieces = in_time(run, len(parts), settings, workers)
    for number, start in enumerate(starts):
        if start is not None and pieces[number] is None:  # A warm start's model is not to be lost.
            pieces[number] = run(number)
    return with_zero_models(job, parts, pieces, starts)


def in_time(
    run: Callable[[int], Result], n_parts: int, settings: Settings, workers: Workers
) -> list[Result | None]:
    """`run` of each part's number, or None for those that are not begun by the deadline."""
    results: list[Result | None] = [None] * n_parts
    waiting = iter(range(n_parts))

    def take_turns(_: int) -> None:
        for number in waiting:
            if number and settings.is_late():
                return
            check_time()
            results[number] = run(number)

    workers.map(take_turns, range(min(workers.count, n_parts)))
    return results


def with_zero_models(
    job: Job, parts: Sequence[Part], pieces: Sequence[Piece | None], starts: Sequence[Start | None]
) -> list[Piece]:
    """In place of the parts that the time did not reach, of which there may be half a million."""
    pieces = pieces or [None] * len(parts)
    late = [number for number, piece in enumerate(pieces) if piece is None]
    if not late:
        return [piece for piece in pieces if piece]
    weights, zeros, primal = np.bincount(job.targets.labels, job.targets.weights).tolist(), {}, 0.0
    filled: list[Any] = list(pieces)
    for number in late:
        part = parts[number]
        if part.table not in zeros:
            zeros[part.table] = _zero_model(job, part.table)
        losses, filled[number] = zeros[part.table]
        seen = weights if part.classes is None else map(weights.__getitem__, part.classes)
        C = job.C if part.penalty == "l2" or math.inf > job.C else 1.0
        primal += part.objective_scale * part.c_scale * C * sum(map(mul, seen, losses))
        if starts and starts[number] is not None:
            filled[number] = filled[number]._replace(start=starts[number])
    # They share one piece, so the first stands for the objective of all.
    first = filled[late[0]]
    filled[late[0]] = first._replace(certificate=replace(first.certificate, primal=primal))
    return filled


def _zero_model(job: Job, table: Table) -> tuple[list[float], Piece]:
    """The loss of a row of each class, and a piece with no objective."""
    losses, T, weights = table.cost * table.margin.clip(0), table.n_outputs, None
    by_class = losses.max(axis=1) if table.loss == "max" else losses.sum(axis=1)
    if job.kernel.is_linear:
        weights = (sparse.csr_array if sparse.issparse(job.X) else np.zeros)((T, job.X.shape[1]))
    arrays = np.empty(0, np.int64), np.empty((T, 0)), weights, np.zeros(T), np.zeros((T, T))
    proof = Certificate(0.0, 0.0, 1.0, float(table.margin.max()), False)
    return by_class.tolist(), Piece(
        *arrays,
        proof,
        rounds=0,
        precision="float32",
        stopped_by="max_time",
        negative_curvature=False,
        start=None,
    )


def _solve_piece(
    job: Job, part: Part, settings: Settings, resources: Resources, start: Start | None
) -> Piece:
    places, labels = job.rows_of(part)
    n_classes = np.count_nonzero(job.targets.present) if part.classes is None else len(part.classes)
    if part.table.n_classes != n_classes:
        raise ValueError(f"The machine's table has {part.table.n_classes} of {n_classes} classes.")
    penalised = part.penalty == "l2" or np.inf > job.C
    data, costs = job.data_at(places), (job.C if penalised else 1.0) * job.targets.weights[places]
    fits = start is not None and start.shape == (len(places), len(part.table.margin[0]))
    state = start.state(job.C) if start is not None and fits else None
    solution = solve_part(
        part, data, labels, costs, job.fit_intercept, settings, resources, state, penalised
    )
    return piece_of(job, part, places, data, solution)


def piece_of(
    job: Job, part: Part, places: np.ndarray, data: TrainingRows, solution: Solution
) -> Piece:
    scale, proof = part.score_scale, solution.certificate
    support = np.flatnonzero(solution.coefficients.any(axis=1))
    coefficients = scale * solution.coefficients[support].T
    support, weights, intercept = places[support], None, scale * solution.intercept
    if solution.weights is not None:
        model = data.linear_model(scale * solution.weights, intercept)
        weights, intercept = model.vectors, model.intercept
        if job.nystroem is not None:
            support, coefficients, weights = job.nystroem.landmarks, model.coefficients, None
    dual = np.nan if job.kernel.is_indefinite and part.penalty == "l2" else proof.dual
    return Piece(
        support,
        coefficients,
        weights,
        intercept,
        scale**2 * solution.products,
        Certificate.of(
            part.objective_scale * proof.primal,
            part.objective_scale * dual,
            proof.violation,
            proof.converged,
        ),
        solution.rounds,
        solution.model_precision,
        solution.stopped_by,
        solution.negative_curvature,
        Start.of(solution.state, job.C, _growth(solution)),
        solution.vectors if part.classes is None else None,
    )


def _growth(solution: Solution) -> float:
    """The t at which t·Σα·margin − ½t²‖w‖², the dual objective of t·α, is largest."""
    proof, norm = solution.certificate, float(solution.products.trace())
    return 0.5 + proof.dual / norm if proof.converged and norm > 0 and proof.dual > 0 else 1.0
