"""The rows in this process's memory: one shard, and the rows that shrinking has set aside."""

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest, Scale, changes_from_zero
from allsvm.backends.cpu.cache import ColumnCache, memory_for
from allsvm.backends.cpu.shard import Shard
from allsvm.backends.cpu.shrinking import Parking, SetAside, add_rows, near_rows
from allsvm.backends.rows import TrainingRows
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.expansion import FIXED_COST, Lines
from allsvm.kernels.gram import gram_from_columns, gram_matrix
from allsvm.kernels.picking import COST_OF_PICKING, picked_sums
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.lanes import aligned
from allsvm.runtime.threads import Workers

# In multiply-adds, like `Space.cost`: what reading a cached value costs, and the cost of a value up
# to which rows are set aside at once and never parked.
_COST_OF_READING, _CHEAP = 12, 70


class CpuBackend(Backend):
    """See `Backend`. The cache outlives a `reset` if no rows are set aside at that time.

    With `shrinking`, far rows leave the rounds, as long as bringing them back would cost at most
    `longest_wake` multiply-adds.
    """

    _parking: Parking

    def __init__(
        self,
        data: TrainingRows,
        workers: Workers,
        cache_bytes: int,
        shrinking: bool = True,
        longest_wake: float = np.inf,
    ) -> None:
        self.data, self.workers, self.cache_bytes = data, workers, cache_bytes
        self.shrinking, self.longest_wake = shrinking, longest_wake
        self._dtype: np.dtype | None = None
        self._set_aside: list[SetAside] = []
        # Kept, as the system would take it back after each round, and clear it for the next.
        self._for_gram = np.empty(0, np.uint8)

    @property
    def scored(self) -> ScoredRows:
        """The rows that are not set aside."""
        return self._parking.shard.scored

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._dtype is None or self._dtype != dtype:
            for name in ("_parking", "_memory"):  # Frees the cache before another is made.
                self.__dict__.pop(name, None)
            self._dtype = dtype
            self.space, self.points = self.data.fastest_points(dtype, self.workers)
            self._memory = memory_for(self.space, len(self.points) ** 2, self.cache_bytes)
            self._scale = Scale.of(self.space, self.points, is_split=len(self._memory) > 0)
        return self._scale

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.alpha = problem, alpha
        self._beta = np.zeros((len(alpha), problem.program.n_working))
        self._has_moved = np.zeros(len(alpha), bool)
        self._make_shard(problem.first_scores(self.space.dtype))
        for change in changes_from_zero(problem, alpha):
            self._apply(change)
        self._parking, self._columns_applied = Parking(self._parking.shard), 0

    def _make_shard(self, scores: np.ndarray) -> None:
        """Of all the rows, with these scores."""
        if hasattr(self, "_parking") and not self._set_aside:
            old = self._parking.shard
            rows, points, cache = old.scored.rows, old.points, old.cache
            scored = ScoredRows(rows, self.problem.at(rows), self.alpha[rows].T, scores[:, rows])
        else:
            rows, points = np.arange(len(self.alpha)), self.points
            cache = ColumnCache(self._memory, len(rows), len(rows))
            scored = ScoredRows(rows, self.problem, self.alpha.T, scores)
        self._parking = Parking(Shard(self.space, scored, points, cache))
        self._set_aside, self._columns_applied = [], 0

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        if change is not None:
            self._apply(change)
        if request.everywhere:
            self._wake()
        elif not self._prefers_parking():
            self._parking.wake(self.workers)
        self.scored.scan(request.intercept, self.workers)
        may_shrink = self.shrinking and change is not None and not request.everywhere
        if may_shrink and self.scored.n_active > request.size:
            if self._prefers_parking():
                self._park()
            else:
                self._set_far_rows_aside()
        return self.scored.block(request, self._parking.is_empty and not self._set_aside)

    def _apply(self, change: Change) -> None:
        add_rows(self._beta, change.rows, change.beta)
        self._has_moved[change.rows] = True
        self._columns_applied += len(change.rows)
        self._parking.apply(change, self.points, self.workers)

    def _cost_of_waking_a_row(self) -> float:
        return np.count_nonzero(self._has_moved) * (self.space.cost + FIXED_COST)

    def _prefers_parking(self) -> bool:
        """Costly values that are all cached are given up only once reading has cost as much."""
        if self.space.cost <= _CHEAP or self._parking.shard.cache.overflowed:
            return False
        return self._columns_applied * _COST_OF_READING < self._cost_of_waking_a_row()

    def _park(self) -> None:
        shard = self._parking.shard
        if self._parking.is_empty:  # Or the parked rows may still need an idle column.
            shard.release_idle_columns()
        if len(self.alpha) * shard.cache.filled * _COST_OF_READING <= self.longest_wake:
            self._parking.park_if_it_pays(self.scored.violation, self.workers)

    def _set_far_rows_aside(self) -> None:
        shard, scored = self._parking.shard, self.scored
        if (is_near := near_rows(shard, scored.violation)) is None:
            return
        staying, leaving = np.flatnonzero(is_near), np.flatnonzero(~is_near)
        if self._cost_of_waking_a_row() * (len(self.alpha) - len(staying)) <= self.longest_wake:
            vectors, scores = np.flatnonzero(self._has_moved), scored.scores.take(leaving, axis=1)
            group = SetAside(scored.rows[leaving], scores, vectors, self._beta[vectors])
            self._set_aside.append(group)
            self._parking = Parking(shard.subset(staying))

    def _wake(self) -> None:
        """Bring back all rows that shrinking has left out."""
        self._parking.wake(self.workers)
        if self._set_aside:
            scores = np.empty(self._beta.shape[::-1], self.space.dtype)
            scores[:, self.scored.rows] = self.scored.scores
            vectors = np.flatnonzero(self._has_moved)
            model = vectors, self._beta[vectors], self.space, self.points
            for group in self._set_aside:
                scores[:, group.rows] = group.scores_now(*model, self.workers)
            self._make_shard(scores)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        if len(self._for_gram) < (size := len(rows) ** 2 * self.space.dtype.itemsize):
            [self._for_gram] = aligned(np.dtype(np.uint8), size)
        space, points, cached = self.space, self.points[rows], self._cached(rows)
        if space.cost < COST_OF_PICKING or (cached.lines < 0).all():
            return gram_matrix(space, points, self.workers, self._for_gram)
        places = self.scored.places_of(rows)[1]
        return gram_from_columns(space, points, cached, places, self.workers, self._for_gram)

    def sums_from_memory(
        self, vectors: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        cached, (is_held, places) = self._cached(vectors), self.scored.places_of(rows)
        if self.space.cost < COST_OF_PICKING or (cached.lines < 0).any() or not is_held.all():
            return None
        return picked_sums(cached, places, weights, self.workers)

    def _cached(self, vectors: np.ndarray) -> Lines:
        """A line of −1 is none."""
        cache = self._parking.shard.cache
        return Lines(cache.slot_of[vectors].astype(np.int64), cache.columns)

    def all_scores(self) -> np.ndarray:
        self._wake()
        return self._parking.scores(self.workers)

    def correct(self, errors: np.ndarray) -> None:
        self.scored.scores -= errors[:, self.scored.rows]
