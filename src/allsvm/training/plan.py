"""A request, worked out before any solving: its gamma, its parts, and whether it can be done."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.features import FeatureSpace
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import SAMPLE_ROWS, as_floats, centre_of
from allsvm.kernels.rounding import moments_about
from allsvm.machines import Part
from allsvm.machines.base import distinct
from allsvm.runtime.memory import memory
from allsvm.runtime.threads import VALUES_A_TASK, Workers
from allsvm.training.nystroem.features import NystroemFeatures
from allsvm.training.nystroem.landmarks import Draw, draw_landmarks
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import per_row

MAX_COMPONENTS = 20_000
# Nyström features may take this much of it, which leaves the rest to the solver.
_SHARE_OF_FREE_MEMORY = 0.9


@dataclass(frozen=True, eq=False)
class Plan:
    """What the steps of `train` read. A *place* is an index into the rows of the fit."""

    request: Request
    targets: Targets  # The request's, padded to all rows of a pool that keeps its backends.
    data: TrainingRows  # X[targets.rows], under the kernel with its gamma
    parts: Sequence[Part]  # The machine's separate programs: one, or such as one for each pair.
    pool: BackendPool
    draw: Draw | None = None  # With `n_components`, the landmarks as drawn at random.
    features: NystroemFeatures | None = None  # And once computed, what the parts are solved on.

    def rows_of(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The places that a part sees, and their classes in its table."""
        labels = self.targets.labels
        if part.classes is None:
            return np.arange(len(labels)), labels
        starts = np.searchsorted(labels, part.classes)
        stops = np.searchsorted(labels, part.classes, side="right")
        places = np.concatenate([np.arange(*run) for run in zip(starts, stops, strict=True)])
        return places, np.repeat(np.arange(len(starts)), stops - starts)

    def data_at(self, places: np.ndarray) -> TrainingRows:
        if self.features is not None:
            return self.features.rows_at(places)
        kernel, X, rows = self.data.kernel, self.data.X, self.targets.rows[places]
        if not kernel.is_linear and np.array_equal(rows, self.data.rows):
            return self.data  # What has been measured of them is kept.
        # Centred features round far less.
        origin = centre_of(X, rows) if kernel.is_linear and self.may_shift_features else None
        return TrainingRows(kernel, X, rows, origin, self.data.shift)

    @cached_property
    def may_shift_features(self) -> bool:
        """Whether the intercept absorbs a shift. One that has a price does not."""
        tables = (part.table for part in distinct(self.parts))
        return self.request.fit_intercept and not any(
            t.balance[: t.n_weighted].any() for t in tables
        )

    def is_penalised(self, part: Part) -> bool:
        """False for a linear program with C=inf, which minimises its errors alone."""
        return part.penalty == "l2" or math.isfinite(self.request.C)

    def C_of(self, part: Part) -> float:
        """The price, in the part's own table, of an error on a row of weight 1."""
        return part.c_scale * (self.request.C if self.is_penalised(part) else 1.0)


def plan_for(request: Request, pool: BackendPool | None = None) -> Plan:
    """Raises ValueError, with the way out, for what cannot be trained."""
    if pool is None or not pool.can_keep_for(request):
        pool = BackendPool(request.placement)
    targets = request.targets if pool.whole is None else request.targets.padded_to(pool.whole)
    data = pool.rows_under(kernel_with_gamma(request), request)
    plan = Plan(request, targets, data, request.formulation().parts, pool, draw_landmarks(request))
    _check_machine(plan)
    if request.placement.backend != "cpu":
        _check_backend(plan)
    elif plan.draw is not None:
        _check_approximation(plan, len(plan.draw.landmarks))
    return plan


def kernel_with_gamma(request: Request) -> Kernel:
    """The request's kernel, with its `gamma` as a number."""
    kernel, gamma = request.kernel, request.gamma
    if "gamma" not in kernel.parameters:
        return kernel
    if gamma == "scale" and not kernel.scales_by_variance:
        rows = request.targets.rows
        gamma = typical_gamma(kernel, request.X, rows, request.targets.sample_weight[rows])
    elif gamma == "scale":
        gamma = _scale(request)
    elif gamma == "auto":
        gamma = 1 / request.X.shape[1]
    return replace(kernel, gamma=float(gamma))


def _scale(request: Request) -> float:
    """1 / (features × the variance of all entries), as if each row stood weight times."""
    X, targets = request.X, request.targets
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(X, np.ndarray) and X.dtype in (np.float32, np.float64):
            workers = Workers(request.placement.threads if X.size > VALUES_A_TASK else 1)
            mean, variance = _moments_of_floats(X, targets, workers)
        else:
            mean, variance = _moments_by_chunk(X, targets)
    if not variance < np.inf:
        raise ValueError("The features are too large to square. Scale them first.")
    # Equal entries have a variance of rounding errors alone.
    return 1 / (X.shape[1] * variance) if math.sqrt(max(variance, 0)) > 1e-14 * abs(mean) else 1.0


def _moments_of_floats(X: np.ndarray, targets: Targets, workers: Workers) -> tuple[float, float]:
    """In one pass. They are taken about one row's mean, which leaves little to cancel."""
    weights = targets.sample_weight[targets.rows]
    near = float(X[targets.rows[weights.argmax()]].sum(dtype=np.float64)) / X.shape[1]
    shares = weights / (weights.sum() * X.shape[1])
    square, offset = (shares @ moments_about(near, X, targets.rows, workers)).tolist()
    return near + offset, square - offset * offset


def _moments_by_chunk(X: Any, targets: Targets) -> tuple[float, float]:
    shares = np.zeros(X.shape[0])
    shares[targets.rows] = targets.sample_weight[targets.rows]
    shares /= shares.sum() * X.shape[1]
    mean = float(shares @ per_row(X, lambda rows: rows.sum(axis=1, dtype=np.float64)))

    def squares(rows: Any) -> np.ndarray:
        if sparse.issparse(rows):
            rows = rows.astype(np.float64)
            rows.data = (rows.data - mean) ** 2
            return rows.sum(axis=1) + (rows.shape[1] - np.diff(rows.indptr)) * mean * mean
        centred = np.subtract(rows, mean, dtype=np.float64)
        return np.einsum("ij,ij->i", centred, centred)

    return mean, float(shares @ per_row(X, squares))


def _check_machine(plan: Plan) -> None:
    """A user's own machine may not hold together."""
    n_classes = int(plan.targets.present.sum())
    parts = distinct(plan.parts)
    repeats = len(plan.parts) // len(parts)
    for part in parts:
        if (found := part.table.n_classes) != (seen := len(part.classes or range(n_classes))):
            raise ValueError(f"The machine's table has {found} of {seen} classes.")
        if not part.table.is_plain:
            _check_terms(plan.request, part)
    n_outputs = repeats * sum(part.table.n_weighted for part in parts)
    if not plan.request.formulation().decoder.fits(n_outputs, n_classes):
        raise ValueError(
            f"The machine's {n_outputs} outputs do not fit its decoder for {n_classes} "
            "classes. Argmax needs one for each class; for other tables, define `decoder`."
        )


def _check_terms(request: Request, part: Part) -> None:
    table, n_rows = part.table, request.X.shape[0]
    if table.offsets is not None and len(table.offsets) != n_rows:
        raise ValueError(
            f"The machine's table has offsets for {len(table.offsets)} of {n_rows} rows."
        )
    if part.penalty == "l1":
        raise ValueError(
            "A linear program takes no squared loss, offsets, balance or intercept_only."
        )
    if (table.intercept_only or table.balance.any()) and not request.fit_intercept:
        raise ValueError("A table with a balance or intercept_only needs fit_intercept=True.")
    if math.isinf(request.C):
        raise ValueError(
            f"{'A squared loss' if table.squared else 'This machine'} needs a finite C."
        )


def _check_backend(plan: Plan) -> None:
    backend, kernel, n_parts = plan.request.placement.backend, plan.data.kernel, len(plan.parts)
    machine = f"the machine {plan.request.machine!r}"
    for refused, what in (
        (plan.draw is not None, "n_components"),
        (plan.request.has_linear_program, f"{machine}, a linear program"),
        (n_parts > 1, f"{machine}, which is {n_parts} separate programs"),
        (kernel.is_given, f"a {kernel.name} kernel"),
        (backend != "dask" and sparse.issparse(plan.data.X), "sparse input"),
    ):
        if refused:
            raise ValueError(f'backend="{backend}" cannot run {what}. Use backend="cpu".')


def _check_approximation(plan: Plan, count: int) -> None:
    kernel = plan.data.kernel
    if kernel.is_indefinite and not plan.request.has_linear_program:
        raise ValueError(
            f"n_components cannot approximate this {kernel.name} kernel, which is not positive "
            "semi-definite. Leave it out."
        )
    if count > MAX_COMPONENTS:
        raise ValueError(f"n_components can be {MAX_COMPONENTS:,} at most; found {count:,}.")
    # A part that sees only some classes works on a copy of their rows, one for each thread.
    sizes = np.bincount(plan.targets.labels)
    copied = sorted(sizes[list(part.classes or ())].sum() for part in plan.parts)
    n_rows = int(sizes.sum() + sum(copied[-plan.pool.workers.count :]))
    room = _SHARE_OF_FREE_MEMORY * memory().free
    # The features in float32, and the landmarks' factor and its inverse in float64.
    if (needed := 4 * count * n_rows + 16 * count**2) > room:
        most = int((math.sqrt(n_rows**2 + 4 * room) - n_rows) / 8)
        raise ValueError(
            f"n_components={count} needs {needed / 1e9:,.1f} GB for these rows, and there is "
            f"room for {room / 1e9:,.1f}. Use {most} components at most, or fewer rows."
        )


def typical_gamma(kernel: Kernel, X: Any, rows: np.ndarray, weights: np.ndarray) -> float:
    """2 / the mean distance of two of X[rows], or 1 / their mean ‖x‖², in a weighted sample.

    For RBF on standardised rows, that is scikit-learn's "scale".
    """
    count = min(len(rows), SAMPLE_ROWS)
    places = np.argsort(rows)[np.linspace(0, len(rows) - 1, count, dtype=int)]
    sample, shares = as_floats(X[rows[places]]), weights[places] / weights[places].sum()
    every = np.arange(count)
    space = FeatureSpace(replace(kernel, gamma=1.0), sample, every, np.dtype(np.float64))
    try:
        points = space.embed(sample, every, Workers())
    except OverflowError:  # The fit will say so.
        return 1.0
    typical = norms = 2 * float(shares @ points.norms)
    if kernel.is_distance:
        space.sum_features(points, points, sums := np.empty((count, count)))
        typical = math.log(2) / 2 * (norms - float(shares @ sums @ shares))
    return 1 / typical if 1e-12 * norms < typical < math.inf else 1.0  # Less is only rounding.
