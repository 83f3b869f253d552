"""Solves a machine's parts, and puts their solutions together as one model."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from allsvm.backends.cpu import TrainingRows
from allsvm.backends.linear import combine
from allsvm.backends.nystroem import Approximation, MappedRows, NystroemFeatures
from allsvm.estimators.inputs import Targets
from allsvm.estimators.landmarks import with_chosen_landmarks
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.spaces import as_floats, centre_of
from allsvm.machines import Argmax, Decoder, Part, Votes
from allsvm.model.model import Model
from allsvm.resources import Workers
from allsvm.solvers.dispatch import Resources, solve_part
from allsvm.solvers.state import Certificate, Round, Settings, Solution, State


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


@dataclass(frozen=True, eq=False)
class Piece:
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
    start: Start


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
    def nystroem(self) -> NystroemFeatures | None:
        if self.approximation is None:
            return None
        data = TrainingRows(self.kernel, self.X, self.targets.rows)
        try:
            return NystroemFeatures(data, self.approximation, centred=self.fit_intercept)
        except OverflowError:
            raise self.kernel.overflow() from None

    def with_chosen_landmarks(self, limits: Settings) -> "Job":
        if self.approximation is None:
            return self
        data = TrainingRows(self.kernel, self.X, self.targets.rows)
        try:
            chosen = with_chosen_landmarks(
                self.approximation, data, self.targets, self.C, self.fit_intercept, limits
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
            return MappedRows(Kernel("linear"), features, places, origin)
        rows = self.targets.rows[places]
        # A free intercept absorbs a shift of linear features, and centred ones round far less.
        centred = self.kernel.name == "linear" and self.fit_intercept
        return TrainingRows(self.kernel, self.X, rows, centre_of(self.X, rows) if centred else None)


def solve_parts(
    job: Job,
    parts: Sequence[Part],
    settings: Settings,
    resources: Resources,
    starts: Sequence[Start | None] = (),
) -> list[Piece]:
    """One part gets all the threads. Many parts get one each, and run side by side."""
    workers, lock, failed = resources.workers, threading.Lock(), threading.Event()
    job = job.with_chosen_landmarks(settings)
    _ = job.nystroem  # Once, before the threads begin.
    if len(parts) > 1:
        resources = replace(
            resources, workers=Workers(1), cache_bytes=resources.cache_bytes // workers.count
        )

    def run(number: int) -> Piece:
        def report(now: Round) -> None:
            if settings.on_round is not None:
                with lock:
                    settings.on_round(now._replace(part=number, n_parts=len(parts)))

        # A few times its fair share of the time, so that the last parts still get some.
        now, share = time.monotonic(), min(1.0, 3 * workers.count / (len(parts) - number))
        own = replace(
            settings,
            deadline=now + (settings.deadline - now) * share,
            on_round=settings.on_round and report,
            cancelled=failed.is_set,
        )
        try:
            start = starts[number] if len(starts) == len(parts) else None
            return _solve_piece(job, parts[number], own, resources, start)
        except BaseException:
            failed.set()
            raise

    return workers.map(run, range(len(parts)))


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
    weights, intercept = None, scale * solution.intercept
    if solution.weights is not None:
        weights = scale * solution.weights
    elif data.kernel.name == "linear":
        weights = _linear_weights(data, data.rows[support], coefficients)
    if weights is not None and data.origin is not None:
        intercept = intercept - weights @ data.origin
    support = places[support]
    if job.nystroem is not None:
        assert weights is not None
        coefficients, intercept = job.nystroem.fold(weights, intercept)
        support, weights = job.nystroem.landmarks, None
    if weights is not None and sparse.issparse(job.X):
        weights = sparse.csr_array(sparse.csc_array(weights))  # Sorts faster than a sort does.
        weights = weights if 3 * weights.nnz < math.prod(weights.shape) else weights.toarray()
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
        solution.precision,
        solution.stopped_by,
        solution.negative_curvature,
        Start.of(solution.state, job.C, _growth(solution)),
    )


def _linear_weights(data: TrainingRows, rows: np.ndarray, coefficients: np.ndarray) -> Any:
    """coefficients @ (X[rows] − origin), which is sparse if X is."""
    if sparse.issparse(data.X):
        like_X, weights = sparse.csr_array, sparse.csr_array(coefficients) @ data.X[rows]
    elif isinstance(data.X, np.ndarray):
        like_X, weights = np.asarray, combine(data.X, rows, coefficients.T, Workers()).T
    else:
        like_X, weights = np.asarray, coefficients @ data.X[rows]
    if data.origin is None:
        return weights
    return weights - like_X(coefficients.sum(axis=1, keepdims=True)) @ like_X(data.origin[None])


def _growth(solution: Solution) -> float:
    """The t at which t·Σα·margin − ½t²‖w‖², the dual objective of t·α, is largest."""
    proof, norm = solution.certificate, float(solution.products.trace())
    return 0.5 + proof.dual / norm if proof.converged and norm > 0 and proof.dual > 0 else 1.0


class Assembled(NamedTuple):
    """A model, and the fitted attributes that prediction does not need."""

    model: Model
    support: np.ndarray
    support_vectors: Any
    dual_coef: Any
    margin_widths: np.ndarray
    certificate: Certificate


def assemble(job: Job, pieces: Sequence[Piece], decoder: Decoder) -> Assembled:
    """Outputs follow the parts' order, and each support vector is stored once."""
    present, kernel = job.targets.present, job.kernel
    places, coefficients = _stacked_coefficients(pieces)
    intercept = np.concatenate([piece.intercept for piece in pieces])
    weights = _stacked([piece.weights for piece in pieces]) if kernel.name == "linear" else None
    widths = np.full((len(present), len(present)), np.nan)
    widths[np.ix_(present, present)] = _margin_widths(pieces, decoder, int(present.sum()))
    if isinstance(decoder, Argmax) and len(intercept) == 2:
        coefficients, intercept = coefficients[1:] - coefficients[:1], intercept[1:] - intercept[:1]
        weights = None if weights is None else weights[1:] - weights[:1]

    support = job.targets.rows[places]
    support_vectors = np.empty((0, 0)) if kernel.name == "precomputed" else job.X[support]
    if job.approximation is not None:
        support_vectors = as_floats(support_vectors)
    vectors = support if kernel.name == "precomputed" else support_vectors
    # The coefficients of landmarks can be large, and cancel.
    exact = kernel.name == "linear" or job.approximation is not None
    exact |= any(piece.precision == "float64" for piece in pieces)
    model = Model(
        kernel,
        vectors if weights is None else weights,
        coefficients if weights is None else sparse.eye_array(len(intercept), format="csr"),
        intercept,
        decoder,
        present,
        "float64" if exact else "float32",
    )
    proofs = [piece.certificate for piece in pieces]
    certificate = Certificate.of(
        sum(proof.primal for proof in proofs),
        sum(proof.dual for proof in proofs),
        max(proof.violation for proof in proofs),
        all(proof.converged for proof in proofs),
    )
    if job.approximation is not None:
        certificate = replace(certificate, approximate=True)
    return Assembled(model, support, support_vectors, coefficients, widths, certificate)


def _stacked(blocks: list[Any]) -> Any:
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.vstack(blocks)


def _stacked_coefficients(pieces: Sequence[Piece]) -> tuple[np.ndarray, Any]:
    """All parts' support, and their coefficients on it: sparse where there are several parts."""
    if len(pieces) == 1:
        order = np.argsort(pieces[0].support, kind="stable")
        return pieces[0].support[order], pieces[0].coefficients[:, order]
    supports = [piece.support for piece in pieces for _ in piece.intercept]
    places, columns = np.unique(np.concatenate(supports), return_inverse=True)
    values = np.concatenate([piece.coefficients.ravel() for piece in pieces])
    starts = np.cumsum([0, *map(len, supports)])
    stacked = sparse.csr_array((values, columns, starts), shape=(len(supports), len(places)))
    stacked.sort_indices()
    return places, stacked


def _margin_widths(pieces: Sequence[Piece], decoder: Decoder, n_classes: int) -> np.ndarray:
    """2M / ‖w_r − w_s‖, or NaN where no one hyperplane parts two classes."""
    squares = np.full((n_classes, n_classes), np.nan)
    own = np.concatenate([piece.products.diagonal() for piece in pieces])
    if isinstance(decoder, Votes):
        squares[tuple(decoder.pairs.T)] = squares[tuple(decoder.pairs.T[::-1])] = own
    elif isinstance(decoder, Argmax) and len(pieces) == 1:
        products = pieces[0].products
        squares[:] = own if len(own) == 1 else own[:, None] + own - products - products.T
    np.fill_diagonal(squares, np.nan)
    with np.errstate(divide="ignore"):
        return 2 * getattr(decoder, "margin", 1.0) / np.sqrt(np.maximum(squares, 0))
