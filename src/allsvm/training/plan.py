"""A request, worked out: its kernel, its parts, and the rows that each part sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.utils import check_random_state

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.matrices import centre_of
from allsvm.machines import Part
from allsvm.runtime.resources import thread_count
from allsvm.training.nystroem.approximation import Approximation
from allsvm.training.nystroem.features import NystroemFeatures
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.scale_gamma import kernel_with_gamma
from allsvm.training.targets import Targets


@dataclass(frozen=True, eq=False)
class Plan:
    """What the steps of `train` read. A *place* is an index into the rows of the fit.

    targets : the request's. If the pool keeps its backends, they are padded to all its rows.
    data : X[targets.rows], under the kernel with its gamma
    approximation, features : with `n_components`, the landmarks as drawn, and once there has been
        time to compute them, the features that the parts are solved on
    """

    request: Request
    targets: Targets
    data: TrainingRows
    parts: Sequence[Part]
    pool: BackendPool
    approximation: Approximation | None = None
    features: NystroemFeatures | None = None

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
        # A free intercept absorbs a shift of linear features, and centred ones round far less.
        origin = centre_of(X, rows) if kernel.is_linear and self.request.fit_intercept else None
        return TrainingRows(kernel, X, rows, origin, self.data.shift)

    def is_penalised(self, part: Part) -> bool:
        """False for a linear program with C=inf, which minimises its errors alone."""
        return part.penalty == "l2" or math.isfinite(self.request.C)

    def C_of(self, part: Part) -> float:
        """The price, in the part's own table, of an error on a row of weight 1."""
        return part.c_scale * (self.request.C if self.is_penalised(part) else 1.0)


def plan_for(request: Request, pool: BackendPool | None = None) -> Plan:
    if pool is None or not pool.can_keep_for(request):
        pool = BackendPool(request.placement)
    targets = request.targets if pool.whole is None else request.targets.padded_to(pool.whole)
    data = pool.rows_under(kernel_with_gamma(request), request)
    return Plan(request, targets, data, request.parts, pool, _approximation_for(request))


def _approximation_for(request: Request) -> Approximation | None:
    if request.n_components is None or not request.is_approximate:
        return None
    return Approximation.draw(
        request.n_components,
        request.parts,
        request.targets.weights,
        check_random_state(request.random_state or 0),
        in_float64=request.precision == "float64" or request.limits.tol < 1e-4,
        threads=thread_count(request.placement.n_jobs),
    )
