"""Trains folds one after another, each from the best start that the earlier fits offer."""

import math
from dataclasses import dataclass, field

from allsvm.training.assembly import Trained
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.train import train
from allsvm.training.warm_start import WarmStarts
from allsvm.tuning.folds import Fold

# Above this `tol`, a fit would keep too much of a start that has seen its held-out rows.
_TOL_THAT_FORGETS = 1e-3


@dataclass
class FoldTrainer:
    """A fold begins from its own last fit, in `starts`, or else from the last fold's at this C."""

    pool: BackendPool
    starts: dict[Fold, WarmStarts] = field(default_factory=dict)
    _last: Trained | None = None

    def train(self, whole: Request, fold: Fold) -> Trained:
        request, own = whole.for_fold(fold.targets), self.starts.get(fold, ())
        borrowed = () if own else self._starts_of_last_fold(request)
        trained = train(request, own or borrowed, pool=self.pool)
        if borrowed and not trained.is_optimal:
            trained = train(request, pool=self.pool)
        self.starts[fold], self._last = trained.starts, trained
        return trained

    def _starts_of_last_fold(self, request: Request) -> WarmStarts:
        """They have seen this fold's held-out rows, and only the optimum is sure to forget them."""
        last, limits = self._last, request.limits
        if last is None or not last.is_optimal or last.request.C != request.C:
            return ()
        has_same_rows = self.pool.can_keep_for(last.request) and self.pool.can_keep_for(request)
        is_unlimited = limits.max_iter < 0 and math.isinf(limits.max_time)
        forgets = limits.tol <= _TOL_THAT_FORGETS and not request.kernel.is_indefinite
        return last.starts if has_same_rows and is_unlimited and forgets else ()
