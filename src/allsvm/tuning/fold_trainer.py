"""Trains folds one after another, each from the best start that the earlier fits offer."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from allsvm.training.assembly import Trained
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.train import train
from allsvm.training.warm_start import WarmStarts
from allsvm.tuning.folds import Fold

# Above this `tol`, a fit would keep too much of a start that has seen its held-out rows.
_TOL_THAT_FORGETS = 1e-3


class FoldTrainer:
    """Trains the request `whole` on folds of its rows, at any C.

    `starts` has each fold's last multipliers, which serve it better than another fold's.
    """

    def __init__(
        self, whole: Request, pool: BackendPool, starts: Mapping[Fold, WarmStarts] | None = None
    ) -> None:
        self.whole, self.pool, self.starts = whole, pool, dict(starts or {})
        self._last: Trained | None = None
        self._hard_margins: dict[Fold, Trained] = {}

    def train(self, fold: Fold, C: float) -> Trained:
        limits = self.whole.limits.for_a_fit_from(time.monotonic())
        request = replace(self.whole, targets=fold.targets, C=C, limits=limits, returns_model=False)
        if (hard := self._hard_margins.get(fold)) and hard.request.C <= C:
            return replace(hard, request=request)
        own = self.starts.get(fold, ())
        borrowed = () if own else self._starts_of_another_fold(request)
        trained = train(request, own or borrowed, pool=self.pool)
        if borrowed and not trained.is_optimal:
            trained = train(request, pool=self.pool)
        self.starts[fold], self._last = trained.starts, trained
        if trained.is_optimal and trained.outputs is not None and self._is_hard_margin(trained):
            self._hard_margins[fold] = trained
        return trained

    def _starts_of_another_fold(self, request: Request) -> WarmStarts:
        """They have seen the held-out rows, and only the optimum is sure to forget those."""
        last, limits = self._last, request.limits
        if last is None or not last.is_optimal or last.request.C != request.C:
            return ()
        has_same_rows = self.pool.serves(last.request) and self.pool.serves(request)
        is_unlimited = limits.max_iter < 0 and math.isinf(limits.max_time)
        forgets = limits.tol <= _TOL_THAT_FORGETS and not request.kernel.is_indefinite
        return last.starts if has_same_rows and is_unlimited and forgets else ()

    def _is_hard_margin(self, trained: Trained) -> bool:
        """Whether no multiplier is at its upper bound, so that a larger C has the same optimum."""
        request, [part], [start] = trained.request, trained.request.parts, trained.starts
        assert start is not None
        weights = request.targets.padded_to(self.pool.whole.targets).weights
        least_cost = part.table.cost[part.table.cost > 0].min(initial=1.0)
        used = np.bincount(start.places // start.shape[1], start.amounts, len(weights))
        bounds = request.C * part.c_scale * least_cost * weights[used > 0]
        return bool((used[used > 0] <= 0.99 * bounds).all())
