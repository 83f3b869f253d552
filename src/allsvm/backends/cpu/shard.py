"""Some rows with their scores and their kernel cache: the unit of work of the CPU backends."""

from functools import cached_property
from typing import Any

import numpy as np

from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.cpu.head_start import HeadStart
from allsvm.kernels.expansion import (
    Expansion,
    Lines,
    places_of_largest,
    pseudo_random,
    row_spans,
    shuffled_order,
)
from allsvm.kernels.gram import gram_from_columns
from allsvm.kernels.known import begin_adding_known
from allsvm.kernels.spaces import Points, Space, rows_at
from allsvm.problem.kkt import copy_changed, scan, scratch_for_scan
from allsvm.problem.program import Constraints
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers, spans

_STRETCH = 1.6
_CONSTRAINTS_A_TASK, _READY_VALUES_A_TASK = 200_000, 2**19


class Shard:
    """`rows` are its rows' numbers in the whole problem.

    `alpha` is (constraints, rows) and `scores` (working outputs, rows), in the space's precision.
    Only the first `n_active` rows are scanned and given cached columns; see `Parking`.
    """

    def __init__(
        self,
        space: Space,
        constraints: Constraints,
        rows: np.ndarray,
        points: Points,
        labels: np.ndarray,
        bounds: np.ndarray,
        alpha: np.ndarray,
        scores: np.ndarray,
        cache: ColumnCache,
    ) -> None:
        self.space, self.constraints, self.cache = space, constraints, cache
        self.rows, self.points, self.labels = rows, points, labels
        self.bounds = bounds.astype(space.dtype)
        self.alpha = np.ascontiguousarray(alpha, space.dtype)
        self.scores = np.ascontiguousarray(scores, space.dtype)
        self.n_active, self.violations = len(rows), np.empty(len(rows), space.dtype)
        self._tiles: dict[tuple[int, int], Points] = {}
        self._head_start: HeadStart | None = None

    def subset(self, places: np.ndarray) -> "Shard":
        """A shard of the rows at these places. It takes over the cache."""
        cache = self.cache.narrowed(places, self.rows[self.violations >= 0])
        return self._at(places, len(places), self.points[places], cache)

    def reordered(self, order: np.ndarray, n_active: int, workers: Workers) -> "Shard":
        """A shard with the active rows in this order. It takes over the cache."""
        self.cache.reorder_rows(order, workers)
        places = np.concatenate([order, np.arange(len(order), len(self.rows))])
        return self._at(places, n_active, rows_at(self.space, self.points, places), self.cache)

    def _at(self, places: np.ndarray, n_active: int, points: Points, cache: ColumnCache) -> "Shard":
        shard = Shard(
            self.space,
            self.constraints,
            self.rows[places],
            points,
            self.labels[places],
            self.bounds[places],
            self.alpha.take(places, axis=1),
            self.scores.take(places, axis=1),
            cache,
        )
        shard.n_active, shard.violations = n_active, self.violations[places[:n_active]]
        return shard

    def places_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows it holds, and their places here."""
        places = self._place_of.take(rows, mode="clip")
        held = places >= 0
        return held, places[held]

    def anticipate(
        self, rows: np.ndarray, points_of: Any, workers: Workers, memory: np.ndarray
    ) -> None:
        """Have idle threads begin the new columns among these rows, for the next `apply`."""
        if HeadStart.pays(self.space, workers) and len(new := rows[self.cache.slot_of[rows] < 0]):
            self._head_start = HeadStart(
                self.space, new, points_of[new], self.points, workers, memory
            )

    def apply(self, change: Change, points_of: Any, workers: Workers) -> None:
        """`points_of[rows]` gives the points of changed rows, and is asked only for new ones."""
        slots, active = self.cache.find(change.rows), slice(self.n_active)
        # Two threads read memory little faster than one, so this one computes meanwhile.
        finish = begin_adding_known(
            self.cache.columns, slots, change.weights, self.scores, workers, active
        )
        self.take_multipliers(change)
        new = np.flatnonzero(slots < 0)
        if len(new):
            new = new[shuffled_order(len(new))]
            expansion = Expansion(self.space, points_of[change.rows[new]], change.weights[new])
            self._add_new(expansion, change.rows[new], workers)
        self._head_start = None
        finish()

    def take_multipliers(self, change: Change) -> None:
        held, places = self.places_of(change.rows)
        if change.steps is None:
            self.alpha[:, places] = change.alpha.compress(held, axis=0).T
        else:
            copy_changed(change.alpha, change.steps, np.flatnonzero(held), places, self.alpha)

    def _add_new(self, expansion: Expansion, rows: np.ndarray, workers: Workers) -> None:
        keep = Lines(self.cache.claim(rows), self.cache.columns)
        n_ready, ready = self._head_start.finish(rows) if self._head_start else (0, None)

        def add(span: slice) -> None:
            given = ready if span.start < n_ready else None
            expansion.add_to(self.scores, span.start, self.tile(span), keep, given)

        rest = row_spans(self.space, len(self.rows) - n_ready, len(rows))
        rest = [slice(n_ready + span.start, n_ready + span.stop) for span in rest]
        workers.map(add, spans(n_ready, max(128, _READY_VALUES_A_TASK // len(rows))) + rest)

    def spare_idle_columns(self, clear: float) -> None:
        """Those of rows with no multiplier that were so far from violating in the last scan."""
        places = np.flatnonzero((self.violations < -clear) & (self.cache.slot_of[self.rows] >= 0))
        # A row of no weight may be another fold's.
        is_idle = ~self.alpha.take(places, axis=1).any(axis=0) & (self.bounds[places] > 0)
        self.cache.spare(self.rows[places[is_idle]])

    def gram(self, rows: np.ndarray, workers: Workers, memory: np.ndarray) -> np.ndarray:
        """The kernel's values among some of its rows, from the cache where they are there."""
        places = self.places_of(rows)[1]
        cached = Lines(self.cache.slot_of[rows].astype(np.int64), self.cache.columns)
        return gram_from_columns(
            self.space, self.points, places, cached, workers, memory, self.n_active
        )

    def tile(self, span: slice) -> Points:
        if self.space.factor is not None:  # Its spans differ each time.
            return self.points[span]
        # Kept, as slicing sparse rows copies them.
        key = (span.start, span.stop)
        if key not in self._tiles:
            self._tiles[key] = self.points[span]
        return self._tiles[key]

    def scan(self, intercept: np.ndarray, workers: Workers) -> tuple[float, float]:
        """Bring `violations` up to date. Returns the largest, and the rows' slackness."""
        shared = (tuple(self.constraints), self.labels, self.bounds, self.alpha, self.scores)
        self.violations = np.empty(self.n_active, self.space.dtype)

        def run(span: slice) -> float:
            work = scratch_for_scan(self.space.dtype)
            return scan(*shared, intercept, span.start, span.stop, self.violations, work)

        tasks = spans(self.n_active, max(512, _CONSTRAINTS_A_TASK // len(self.alpha)))
        slackness = sum(workers.map(run, tasks))
        return max(0.0, float(self.violations.max())), slackness

    def worst(self, kept: np.ndarray, size: int, violation: float) -> np.ndarray:
        """The places `kept` and those of the worst other rows in the last `scan`, by row number."""
        priority = self.violations * self._tie_break[: len(self.violations)]
        priority[kept[kept < len(priority)]] = np.inf
        # Rows that nearly violate are worth having, but far ones only slow the block down.
        places = np.flatnonzero(priority >= -violation)
        if not len(places):  # Only Σβ is off, and the intercept must move until it meets a row.
            places = np.arange(len(priority))
        # One block of all that are on or over their margins saves many rounds of partial ones.
        needed = int(np.count_nonzero(priority >= 0)) if len(places) > size else 0
        if size < needed <= _STRETCH * size:
            size = needed + size // 16
        places = places[places_of_largest(priority[places], size)]
        return places[np.argsort(self.rows[places], kind="stable")]  # Quick on sorted runs.

    @cached_property
    def _place_of(self) -> np.ndarray:
        """By row number, or −1. The last entry stands for all higher numbers."""
        places = np.full(self.rows.max() + 2, -1)
        places[self.rows] = np.arange(len(self.rows))
        return places

    @cached_property
    def _tie_break(self) -> np.ndarray:
        """Spreads equal violators, as all rows are at the start, evenly over the classes."""
        return (1 + 0.01 * pseudo_random(self.rows)).astype(self.space.dtype)
