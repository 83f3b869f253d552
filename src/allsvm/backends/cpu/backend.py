"""The rows in this process's memory: one shard of active rows, and those set aside."""

from typing import Any, NamedTuple

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.cpu.cache import ColumnCache, memory_for
from allsvm.backends.cpu.parking import Parking
from allsvm.backends.cpu.shard import Shard
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.expansion import FIXED_COST, Expansion, shuffled_order
from allsvm.kernels.known import sums_in_float64
from allsvm.problem.kkt import add_rows, weights_of
from allsvm.problem.program import Problem
from allsvm.problem.state import Change
from allsvm.runtime.lanes import aligned
from allsvm.runtime.threads import Workers, spans

# Costs are in multiply-adds, like `Space.cost`.
_COST_OF_CACHED_VALUE = 12
_CHEAP = 70
# A row is far, or its column spare, when it is clear of violating by these shares of the largest
# violation. Rows are set aside when this share of them is far.
_CLEAR, _IDLE, _WORTH_SHRINKING = 0.7, 0.2, 0.42
_HEAD_START_BYTES = 2**24


class _SetAside(NamedTuple):
    """Rows that shrinking has dropped, with their scores and the vectors' weights at that time."""

    rows: np.ndarray
    scores: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray


class CpuBackend(Backend):
    """See `Backend`. The cache outlives a `reset` if no rows are set aside at that time.

    `shrinking` sets aside rows that are far from violating, as long as bringing them back would
    cost at most `longest_wake` multiply-adds. Where their kernel values are too dear to give up,
    it leaves them to `Parking`.
    """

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
        self._set_aside: list[_SetAside] = []
        self._parking: Any = None  # A `Parking` of the rows that are not set aside.
        # Kept, as the system would take these back after each round, and clear them for the next.
        self._for_gram = self._for_head_start = np.empty(0, np.uint8)

    @property
    def shard(self) -> Shard:
        """The rows that are not set aside."""
        return self._parking.shard

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._dtype is None or self._dtype != dtype:
            # Frees the cache before another is made.
            self._dtype, self._parking, self._memory = dtype, None, np.empty(0)
            self.space, self.points = self.data.fastest_points(dtype, self.workers)
            self._memory = memory_for(self.space, len(self.points) ** 2, self.cache_bytes)
            self._scale = Scale.of(self.space, self.points, is_split=len(self._memory) > 0)
        return self._scale

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self.alpha = problem, alpha
        n_rows, program = len(problem.labels), problem.program
        self.weights = np.zeros((n_rows, program.n_working))
        weights_of(program.packed, problem.labels, alpha, self.weights)
        self._activate_all(np.zeros((program.n_working, n_rows), self.space.dtype))
        self._is_vector: Any = self.weights.any(axis=1)
        support = np.flatnonzero(self._is_vector)
        support = support[shuffled_order(len(support))]
        for span in spans(len(support), 4096):
            rows = np.sort(support[span])
            self.shard.apply(
                Change(rows, alpha[rows], self.weights[rows]), self.points, self.workers
            )

    def _activate_all(self, scores: np.ndarray) -> None:
        n_rows, problem = scores.shape[1], self.problem
        order: slice | np.ndarray
        if self._parking is None or self._set_aside:
            order, points = slice(None), self.points
            cache = ColumnCache(self._memory, n_rows, n_rows)
        else:
            order, points, cache = self.shard.rows, self.shard.points, self.shard.cache
        shard = Shard(
            self.space,
            problem.program.constraints,
            np.arange(n_rows)[order],
            points,
            problem.labels[order],
            problem.bounds[order],
            self.alpha[order].T,
            scores[:, order],
            cache,
        )
        self._parking, self._set_aside, self._columns_applied = Parking(shard), [], 0

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        if change is not None:
            add_rows(self.weights, change.rows, change.weights)
            self._is_vector[change.rows] = True
            self._columns_applied += len(change.rows)
            self._parking.apply(change, self.points, self.workers)
        if request.everywhere:
            self._wake()
        elif not self._is_dear_to_give_up():
            self._parking.wake(self.workers)
        self._violation, slackness = self.shard.scan(request.intercept, self.workers)
        if change is not None and not request.everywhere:
            self._shrink(request.size)
        kept = self.shard.places_of(request.keep)[1]
        places = self.shard.worst(kept, request.size, self._violation)
        scores = self.shard.scores.take(places, axis=1)
        rows = self.shard.rows[places]
        complete = self._parking.is_awake and not self._set_aside
        return Block(rows, scores, self._violation, slackness, complete)

    def _shrink(self, least: int) -> None:
        if not self.shrinking or self.shard.n_active <= least:
            return
        one_reading = len(self.weights) * self.shard.cache.filled * _COST_OF_CACHED_VALUE
        if not self._is_dear_to_give_up():
            self._set_far_rows_aside()
            return
        if self._parking.is_awake:  # Or the parked rows may still need a spare column.
            self.shard.spare_idle_columns(_IDLE * self._violation)
        if one_reading <= self.longest_wake:
            self._parking.park_if_it_pays(self._violation, self.workers)

    def _cost_of_waking_a_row(self) -> float:
        return np.count_nonzero(self._is_vector) * (self.space.cost + FIXED_COST)

    def _is_dear_to_give_up(self) -> bool:
        """A row set aside must have its kernel values computed again, where an active one has them
        cached. So dear values are given up only once reading them has cost as much."""
        if self.space.cost <= _CHEAP or self.shard.cache.overflowed:
            return False
        return self._columns_applied * _COST_OF_CACHED_VALUE < self._cost_of_waking_a_row()

    def _set_far_rows_aside(self) -> None:
        shard = self.shard
        stays = shard.violations >= -_CLEAR * self._violation
        n_active = np.count_nonzero(stays)
        if not 0 < n_active <= (1 - _WORTH_SHRINKING) * len(stays):
            return
        if self._cost_of_waking_a_row() * (len(self.weights) - n_active) > self.longest_wake:
            return
        vectors = np.flatnonzero(self._is_vector)
        leaving = np.flatnonzero(~stays)
        rows, scores = shard.rows[leaving], shard.scores.take(leaving, axis=1)
        self._set_aside.append(_SetAside(rows, scores, vectors, self.weights[vectors]))
        self._parking = Parking(shard.subset(np.flatnonzero(stays)))

    def gram(self, rows: np.ndarray) -> np.ndarray:
        if len(self._for_gram) < (size := len(rows) ** 2 * self.space.dtype.itemsize):
            [self._for_gram] = aligned(np.dtype(np.uint8), size)
        if not len(self._for_head_start):
            self._for_head_start = np.empty(_HEAD_START_BYTES, np.uint8)
        gram = self.shard.gram(rows, self.workers, self._for_gram)
        self.shard.anticipate(rows, self.points, self.workers, self._for_head_start)
        return gram

    def measure(self) -> np.ndarray:
        self._for_head_start = np.empty(0, np.uint8)  # Room for the model that may follow.
        self._wake()
        return self._parking.scores(self.workers)

    def _wake(self) -> None:
        self._parking.wake(self.workers)
        if not self._set_aside:
            return
        scores = np.empty(self.weights.shape[::-1], self.space.dtype)
        scores[:, self.shard.rows] = self.shard.scores
        vectors = np.flatnonzero(self._is_vector)
        for group in self._set_aside:
            since = self.weights[vectors]
            since[np.searchsorted(vectors, group.vectors)] -= group.weights
            changed = np.flatnonzero(since.any(axis=1))
            changed = changed[shuffled_order(len(changed))]
            expansion = Expansion(self.space, self.points[vectors[changed]], since[changed])
            missed = expansion.at(self.points[group.rows], self.workers)
            scores[:, group.rows] = group.scores + missed
        self._activate_all(scores)

    def known_sums(
        self, vectors: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        shard = self.shard
        slots, places = shard.cache.slot_of[vectors].astype(np.int64), shard.places_of(rows)[1]
        is_cheaper = _CHEAP + 2 * weights.shape[1] < self.space.cost
        if not is_cheaper or slots.min() < 0 or len(places) < len(rows):
            return None
        return sums_in_float64(shard.cache.columns, slots, places, weights, self.workers)

    def correct(self, errors: np.ndarray) -> None:
        self.shard.scores -= errors[:, self.shard.rows]
