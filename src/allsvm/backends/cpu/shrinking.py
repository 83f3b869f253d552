"""Shrinking: rows that are far from violating leave the rounds, and catch up when they come back.

There are two ways. `SetAside` rows leave the cache too, and need kernel values computed again.
`Parking` keeps them in the cache, for kernels whose values cost much more than reading them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.backends.cpu.shard import Shard
from allsvm.kernels.expansion import Expansion
from allsvm.kernels.ordering import shuffled_order
from allsvm.kernels.spaces import Points, Space
from allsvm.kernels.stored import add_stored
from allsvm.problem.state import Change
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers

# A row is far when it is clear of violating by this share of the largest violation. Less shrinks
# sooner, but a single row that violates on coming back costs another pass.
_CLEAR = 0.85
# Moving the cache about pays only if this share of the active rows is far.
_WORTH_SHRINKING = 0.45
# Parking costs about this many readings of the cache.
_READINGS_TO_PARK = 3


def near_rows(shard: Shard, violation: float) -> ndarray | None:
    """Which active rows were near in the last scan, if so few that shrinking pays."""
    is_near = shard.scored.violations >= -_CLEAR * violation
    pays = 0 < np.count_nonzero(is_near) <= (1 - _WORTH_SHRINKING) * len(is_near)
    return is_near if pays else None


class SetAside(NamedTuple):
    """Rows that have left the shard, with their scores and the vectors' β at that time."""

    rows: ndarray
    scores: ndarray
    vectors: ndarray
    beta: ndarray

    def scores_now(
        self, vectors: ndarray, beta: ndarray, space: Space, points: Points, workers: Workers
    ) -> ndarray:
        """`vectors` includes the earlier ones, and `points` is of all rows."""
        since = beta.copy()
        since[np.searchsorted(vectors, self.vectors)] -= self.beta
        changed = np.flatnonzero(since.any(axis=1))
        changed = changed[shuffled_order(len(changed))]
        expansion = Expansion(space, points[vectors[changed]], since[changed])
        return self.scores + expansion.at(points[self.rows], workers)


class Parking:
    """Moves a shard's far rows behind its active ones, in each cached column too.

    They take each new column at once, and what they miss of the others in one pass, on waking.
    """

    def __init__(self, shard: Shard) -> None:
        self.shard, self._cache, self._columns_read = shard, shard.cache, 0
        # The places of rows that were parked together, and the β that they have missed, by slot.
        self._parked: list[tuple[slice, ndarray]] = []

    @property
    def is_empty(self) -> bool:
        return not self._parked

    def apply(self, change: Change, points_of: Any, workers: Workers) -> None:
        """See `Shard.apply`."""
        self._columns_read += len(change.rows)
        if self._parked:
            slots = self._cache.slot_of[change.rows]
            if self._cache.filled + np.count_nonzero(slots < 0) > len(self._cache.columns):
                self.wake(workers)  # Before a column that they have missed is evicted.
            for _, missed in self._parked:
                add_rows(missed, slots, change.beta)
        self.shard.apply(change, points_of, workers)

    def park_if_it_pays(self, violation: float, workers: Workers) -> None:
        """It waits until reading has cost as much as parking would."""
        cache = self._cache
        if not self._columns_read >= _READINGS_TO_PARK * cache.filled > 0 or cache.overflowed:
            return
        if (is_near := near_rows(self.shard, violation)) is not None:
            # Stable, as a scan is fast on long runs of one class.
            order, count = np.argsort(~is_near, kind="stable"), int(np.count_nonzero(is_near))
            self.shard, self._columns_read = self.shard.reordered(order, count, workers), 0
            missed = np.zeros((len(cache.columns), len(self.shard.scored.scores)))
            self._parked.append((slice(count, len(is_near)), missed))

    def wake(self, workers: Workers) -> None:
        scored = self.shard.scored
        while self._parked:
            places, missed = self._parked.pop()
            slots = np.flatnonzero(missed[: self._cache.filled].any(axis=1))
            add_stored(self._cache.columns, slots, missed[slots], scored.scores, workers, places)
            scored.n_active, self._columns_read = places.stop, 0

    def scores(self, workers: Workers) -> ndarray:
        """Those of all the shard's rows, by row number."""
        self.wake(workers)
        scored = self.shard.scored
        return scored.scores.take(np.argsort(scored.rows, kind="stable"), axis=1)


@compiled
def add_rows(target: ndarray, rows: ndarray, values: ndarray) -> None:
    """target[rows] += values, without the two copies that NumPy makes. A row of −1 is none."""
    for k in range(rows.size):
        line, added = target[rows[k]], values[k]
        for t in range(line.size if rows[k] >= 0 else 0):
            line[t] += added[t]
