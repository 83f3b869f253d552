"""Spares a shard's far rows the reading of cached columns, which is bound by memory."""

from typing import Any

import numpy as np

from allsvm.backends.base import Change
from allsvm.backends.scan import add_rows
from allsvm.backends.shard import Shard
from allsvm.kernels.expansion import mixed
from allsvm.kernels.fused import Picked
from allsvm.kernels.known import add_known
from allsvm.resources import Workers

# A row is far when it is clear of violating by this share of the largest violation. That is wide,
# as a single row that violates on waking costs a pass over the whole cache.
_CLEAR = 1.0
# This share of rows must be far. Parking them costs about this many readings of the cache.
_WORTH_PARKING, _READS_TO_PARK = 0.6, 3


class Parking:
    """`active` is the `whole` shard, or while rows are parked, its first rows alone.

    Both use one cache, whose columns have the active rows first. The whole takes each new column
    at once, and what it misses of the others in one pass, when it wakes.
    """

    def __init__(self, shard: Shard) -> None:
        self.whole = self.active = shard
        self._cache, self._columns_read = shard.cache, 0

    @property
    def is_awake(self) -> bool:
        return self.active is self.whole

    def apply(self, change: Change, points_of: Any, workers: Workers) -> None:
        self._columns_read += len(change.rows)
        slots = self._cache.find(change.rows)
        new = slots < 0
        if self._cache.filled + np.count_nonzero(new) > len(self._cache.columns):
            self.wake(workers)  # Before a column that it has missed is evicted.
        if not self.is_awake:
            add_rows(self._missed, slots[~new], change.weights.compress(~new, axis=0))
            self.whole.take_multipliers(change)
            self.whole.add_columns(change.rows[new], change.weights[new], points_of, workers)
        self.active.apply(change, points_of, workers)

    def park_if_it_pays(self, violation: float, workers: Workers) -> None:
        """By the last scan. It waits until reading has cost as much as parking would."""
        whole, cache = self.whole, self._cache
        is_due = self._columns_read >= _READS_TO_PARK * cache.filled > 0
        if not (is_due and self.is_awake) or cache.overflowed:
            return
        near = whole.violations >= -_CLEAR * violation
        if 0 < (count := np.count_nonzero(near)) <= (1 - _WORTH_PARKING) * len(near):
            # Stable, as a scan is fast on long runs of one class.
            order = np.argsort(~near, kind="stable")
            cache.reorder_rows(order, workers)
            is_fused = whole.space.factor is not None
            points = Picked.of(whole.points, order) if is_fused else whole.points[order]
            self.whole = whole.at(order, points, cache)
            self.active = whole.at(order[:count], points[:count], cache)
            self._missed = np.zeros((len(cache.columns), len(whole.scores)))

    def wake(self, workers: Workers) -> None:
        if not self.is_awake:
            slots = np.flatnonzero(self._missed.any(axis=1))
            slots = slots[mixed(len(slots))]
            add_known(self._cache.columns, slots, self._missed, slots, self.whole.scores, workers)
            self.active, self._columns_read = self.whole, 0

    def scores(self, workers: Workers) -> np.ndarray:
        """Those of all rows, by row number."""
        self.wake(workers)
        return self.whole.scores.take(np.argsort(self.whole.rows, kind="stable"), axis=1)
