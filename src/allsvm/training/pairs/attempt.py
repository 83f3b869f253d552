"""SMO has the first attempt at each pair, in float32 and then, if need be, in float64.

A pair that is too large for it, or on which its steps crawl, goes on to the general solver from
where it stands.
"""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.model.model import Certificate
from allsvm.problem.kkt import FAR
from allsvm.runtime.deadline import OutOfTime, abandoned_once
from allsvm.solvers.precision import needs_float64
from allsvm.solvers.settings import Round, Settings
from allsvm.solvers.smo.batch import Batch, most_places
from allsvm.solvers.smo.pair import SOLVED, TOO_COARSE, WAITING
from allsvm.solvers.smo.values import PairValues
from allsvm.training.found_margin import require_margin
from allsvm.training.one_part import WarmStart
from allsvm.training.pairs.programs import PairPrograms
from allsvm.training.user_arrays import row_width


class Attempt:
    """`precision` is the finest that it has needed."""

    def __init__(self, programs: PairPrograms, settings: Settings) -> None:
        self.programs, self.pairs, self.pool = programs, programs.pairs, programs.plan.pool
        is_plain = programs.part.table.is_plain  # The others have no margin to widen.
        self.settings = settings if is_plain else replace(settings, widest_gap=np.inf)
        self.precision = "float32"

    def run(self) -> list[int]:
        """Returns the numbers of the pairs that are left, if there is any time for them."""
        pairs, settings = self.pairs, self.settings
        if self._may_have_room() and not settings.is_overdue():
            with suppress(OutOfTime), abandoned_once(settings.is_overdue):
                self._solve()
        if not len(left := (pairs.status != SOLVED).nonzero()[0]) or settings.is_late():
            return []
        if pairs.finds_margin and len(begun := left[pairs.status[left] != WAITING]):
            require_margin(self.programs.data, pairs.norm[begun], 2 * pairs.masses[begun])
        return left.tolist()

    def start_of(self, number: int) -> WarmStart | None:
        """What the general solver may begin a pair from."""
        if self.pairs.status[number] == WAITING:
            return self.programs.given_start(number)
        return self.programs.start_of(number)

    def _may_have_room(self) -> bool:
        """A guess that spares making the rows ready for nothing."""
        starts, X = self.programs.starts, self.programs.data.X
        smallest = np.sort(starts[1:] - starts[:-1])[:2].sum()
        cost = 0 if sparse.issparse(X) else min(row_width(X), 1024) / 2
        return bool(smallest <= most_places(self.pairs, cost))

    def _solve(self) -> None:
        data, settings = self.programs.data, self.settings
        # A pair in which no mistake costs anything has nothing to hold its intercept.
        numbers = np.flatnonzero(self.pairs.prices.any(axis=1))
        if settings.precision != "auto":
            self._solve_in(settings.precision, numbers)
            return
        # No bound on float32 holds for any matrix that a user may give.
        if not (data.kernel.is_given or needs_float64(data, settings.tol, self.pool.workers)):
            with suppress(OverflowError):
                self._solve_in("float32", numbers)
                numbers = (self.pairs.status == TOO_COARSE).nonzero()[0]
        if len(numbers) and not settings.is_late():
            self._solve_in("float64", numbers)

    def _solve_in(self, precision: str, numbers: ndarray) -> None:
        pool, programs = self.pool, self.programs
        if (values := pool.pair_values.get(precision)) is None:
            values = PairValues(programs.data, programs.starts, np.dtype(precision), pool.workers)
            if pool.whole is not None:
                pool.pair_values[precision], values.is_kept = values, len(self.pairs.status) == 1
        most = self.pairs.costs.sum() * self.pairs.prices.max()
        if precision == "float32" and not values.largest * most < FAR:
            raise OverflowError  # A residual could.
        self.precision, on_done = precision, self._report if self.settings.on_round else None
        batch = Batch(values, self.pairs, self.settings, pool.workers, on_done)
        batch.solve(numbers, pool.cache_bytes // (1 if pool.whole is None else 2))

    def _report(self, numbers: ndarray) -> None:
        pairs, settings = self.pairs, self.settings
        assert settings.on_round is not None
        for number in numbers.tolist():
            proof = Certificate.of(
                pairs.primal[number], pairs.dual[number], pairs.violation[number], False
            )
            seconds, state = time.monotonic() - settings.began, self.programs.state_of(number)
            own = int(pairs.rounds[number]), seconds, proof.violation, proof.gap, state
            settings.on_round(Round(*own, number, len(pairs.status)))
