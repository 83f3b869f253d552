"""Spares a shard's far rows the reading of cached columns, which is bound by memory."""

from typing import Any

import numpy as np

from allsvm.backends.cpu.shard import Shard
from allsvm.kernels.known import add_known
from allsvm.problem.kkt import add_rows
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

# A row is far when it is clear of violating by this share of the largest violation. That is wide,
# as a single row that violates on waking costs a pass over the whole cache.
_CLEAR = 1.0
# These shares of the active rows must be far, at first and while some are parked.
_WORTH_PARKING, _WORTH_PARKING_AGAIN = 0.6, 0.4
# Parking costs about this many readings of the cache.
_READS_TO_PARK = 3


class Parking:
    """Moves a shard's far rows to the end of its active ones, and of each cached column.

    They take each new column at once, and what they miss of the others in one pass, on waking.
    """

    def __init__(self, shard: Shard) -> None:
        self.shard, self._cache, self._columns_read = shard, shard.cache, 0
        # The places of rows that were parked together, and the weights they have missed, by slot.
        self._parked: list[tuple[slice, np.ndarray]] = []

    @property
    def is_awake(self) -> bool:
        return not self._parked

    def apply(self, change: Change, points_of: Any, workers: Workers) -> None:
        self._columns_read += len(change.rows)
        if self._parked:
            slots = self._cache.slot_of[change.rows]
            if self._cache.filled + np.count_nonzero(slots < 0) > len(self._cache.columns):
                self.wake(workers)  # Before a column that they have missed is evicted.
            for _, missed in self._parked:
                add_rows(missed, slots, change.weights)
        self.shard.apply(change, points_of, workers)

    def park_if_it_pays(self, violation: float, workers: Workers) -> None:
        """By the last scan. It waits until reading has cost as much as parking would."""
        shard, cache = self.shard, self._cache
        if not self._columns_read >= _READS_TO_PARK * cache.filled > 0 or cache.overflowed:
            return
        near = shard.violations >= -_CLEAR * violation
        worth = _WORTH_PARKING if self.is_awake else _WORTH_PARKING_AGAIN
        if 0 < (count := int(np.count_nonzero(near))) <= (1 - worth) * len(near):
            # Stable, as a scan is fast on long runs of one class.
            self.shard = shard.reordered(np.argsort(~near, kind="stable"), count, workers)
            missed = np.zeros((len(cache.columns), len(shard.scores)))
            self._parked.append((slice(count, len(near)), missed))
            self._columns_read = 0

    def wake(self, workers: Workers) -> None:
        shard = self.shard
        while self._parked:
            places, missed = self._parked.pop()
            slots = np.flatnonzero(missed[: self._cache.filled].any(axis=1))
            add_known(self._cache.columns, slots, missed[slots], shard.scores, workers, places)
            shard.n_active, self._columns_read = places.stop, 0

    def scores(self, workers: Workers) -> np.ndarray:
        """Those of all rows, by row number."""
        self.wake(workers)
        return self.shard.scores.take(np.argsort(self.shard.rows, kind="stable"), axis=1)
