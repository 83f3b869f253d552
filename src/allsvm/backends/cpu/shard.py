"""Scored rows with their points and their kernel cache: what one process holds of a fit."""

from functools import partial
from operator import call, itemgetter
from typing import Any

import numpy as np

from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.expansion import Expansion, Lines, row_spans
from allsvm.kernels.ordering import shuffled_order
from allsvm.kernels.spaces import Points, Space, rows_at
from allsvm.kernels.stored import stored_sums
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

# A row with no multiplier gives up its cached column when it is clear of violating by this share of
# the largest violation. Less reuses memory sooner, and computes more columns again.
_IDLE = 0.2


class Shard:
    """`points` and each column of `cache` are in the order of `scored.rows`."""

    def __init__(
        self, space: Space, scored: ScoredRows, points: Points, cache: ColumnCache
    ) -> None:
        self.space, self.scored, self.points, self.cache = space, scored, points, cache
        self._tiles: dict[tuple[int, int], Points] = {}

    def apply(self, change: Change, points_of: Any, workers: Workers) -> None:
        """scores += kernel(rows, changed rows) @ change.beta

        `points_of[rows]` gives the points of changed rows, and is asked only for uncached ones.
        Cached columns reach only the active rows; `Parking` keeps what the others miss.
        """
        scored, cache = self.scored, self.cache
        scored.take_multipliers(change)
        slots = cache.find(change.rows)
        tiles, read = stored_sums(cache.columns, slots, change.beta, 0, scored.n_active)
        if not len(new := np.flatnonzero(slots < 0)):
            workers.map(lambda tile: self._add(tile, read(tile)), tiles)
            return
        new = new[shuffled_order(len(new))]
        expansion = Expansion(self.space, points_of[change.rows[new]], change.beta[new])
        keep = Lines(cache.claim(change.rows[new]), cache.columns)

        def compute(span: slice) -> None:
            expansion.add_to(scored.scores, span.start, self._tile(span), keep)

        # Two threads read memory little faster than one, so reading and computing take turns.
        spans = row_spans(self.space, len(scored.rows), len(new))
        tasks: list[tuple[float, Any]]
        tasks = [(tile.start / scored.n_active, partial(read, tile)) for tile in tiles]
        tasks += [(span.start / len(scored.rows), partial(compute, span)) for span in spans]
        results = workers.map(call, [task for _, task in sorted(tasks, key=itemgetter(0))])
        for tile, sums in zip(tiles, (sums for sums in results if sums is not None), strict=True):
            self._add(tile, sums)

    def _add(self, tile: slice, sums: np.ndarray) -> None:
        self.scored.scores[:, tile] += sums

    def _tile(self, span: slice) -> Points:
        if self.space.factor is not None:  # Its spans differ each time.
            return self.points[span]
        # Kept, as slicing sparse rows copies them.
        key = (span.start, span.stop)
        if key not in self._tiles:
            self._tiles[key] = self.points[span]
        return self._tiles[key]

    def subset(self, places: np.ndarray) -> "Shard":
        """A shard of the rows at these places. It takes over the cache."""
        scored = self.scored
        cache = self.cache.narrowed(places, scored.rows[scored.violations >= 0])
        return Shard(self.space, scored.at(places, len(places)), self.points[places], cache)

    def reordered(self, order: np.ndarray, n_active: int, workers: Workers) -> "Shard":
        """A shard with the active rows in this order. It takes over the cache."""
        self.cache.reorder_rows(order, workers)
        places = np.concatenate([order, np.arange(len(order), len(self.scored.rows))])
        points = rows_at(self.space, self.points, places)
        return Shard(self.space, self.scored.at(places, n_active), points, self.cache)

    def release_idle_columns(self) -> None:
        """By the last scan. Fresh memory is slow to touch, so new columns take these first."""
        scored = self.scored
        is_clear = scored.violations < -_IDLE * scored.violation
        places = np.flatnonzero(is_clear & (self.cache.slot_of[scored.rows] >= 0))
        is_idle = ~scored.alpha.take(places, axis=1).any(axis=0)
        is_idle &= scored.problem.row_costs[places] > 0  # A row of no weight may be another fold's.
        self.cache.release(scored.rows[places[is_idle]])
