"""Which pairs are for SMO, where their values come from, and which thread has each."""

import time
from collections.abc import Callable
from threading import Lock

import numpy as np
from numpy import ndarray

from allsvm.kernels.expansion import FIXED_COST, WORTH_A_THREAD
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS, check_time
from allsvm.runtime.lane_search import MOST_PLACES
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.solvers.smo.lines import PairKernel
from allsvm.solvers.smo.pair import Limits, Pairs, solve_pairs
from allsvm.solvers.smo.scratch import N_MADE, SIZE
from allsvm.solvers.smo.values import PairValues

# One thread solves a pair. The general solver shares a large one among all, so SMO has a lone pair
# only if all its values cost at most so many multiply-adds, and one of many if they cost so many.
_LARGEST_ALONE, _LARGEST_OF_MANY = 6e9, 6e10
# Stored values are all computed, needed or not, so a pair of them has at most so many places, or
# three times as many where ten or more share them.
_MOST_STORED_PLACES = 4096
# Pairs share their values if each costs this much, and a pair needs this share of its lines.
_COSTLY, _SHARE_OF_LINES = 100, 0.2
# The lines of a cheap kernel stay within the core's own cache, where they can.
_WARM_BYTES = 2**20


def most_places(pairs: Pairs, cost: float) -> float:
    """Those of a pair that is for SMO, where `cost` is that of a `Space`."""
    # Where sides keep their own masses, the general solver is no match even with all the threads.
    is_alone = len(pairs.classes) == 1 and not pairs.masses[0]
    most = ((_LARGEST_ALONE if is_alone else _LARGEST_OF_MANY) / (cost + FIXED_COST)) ** 0.5
    return min(MOST_PLACES, most * (1 + (pairs.classes[0, 0] == pairs.classes[0, 1])))


class Batch:
    """One attempt at some pairs. `on_done` hears of their numbers, from one thread at a time."""

    def __init__(
        self,
        values: PairValues,
        pairs: Pairs,
        settings: Settings,
        workers: Workers,
        on_done: Callable[[ndarray], None] | None,
    ) -> None:
        self.values, self.pairs, self.settings, self.workers = values, pairs, settings, workers
        self._on_done, self._lock = on_done, Lock()
        self._size, self._bytes, self._share_of_lines = 0, 0, 0.0

    def solve(self, numbers: ndarray, cache_bytes: int) -> None:
        """Those that are too large, or that the time does not reach, stay as they are."""
        values, space, classes = self.values, self.values.space, self.pairs.classes
        is_lazy, most = space.factor is not None, most_places(self.pairs, space.cost)
        may_store = not is_lazy or (space.cost >= _COSTLY and len(numbers) > 1)
        may_store = may_store and values.bytes_to_store() <= cache_bytes / 2
        sizes = values.places[classes[numbers]].sum(axis=1)
        most_stored = _MOST_STORED_PLACES * may_store * (3 if len(classes) >= 10 else 1)
        fits = sizes <= (most if is_lazy else most_stored)
        if not len(numbers := numbers[fits]):
            return
        self._size = int(sizes[fits].max())
        self._bytes = cache_bytes // (1 + may_store) // min(self.workers.count, len(numbers))
        if is_lazy and self._size <= most_stored:
            self._run(values.lazy, numbers[:1], np.inf)  # Shows how many lines a pair needs.
            numbers, is_lazy = numbers[1:], self._share_of_lines < _SHARE_OF_LINES
        for kernel, served in (
            [(values.lazy, numbers)] if is_lazy else values.stored(classes, numbers)
        ):
            self._share_out(kernel, served)
            if self.settings.is_late():
                return

    def _share_out(self, kernel: PairKernel, numbers: ndarray) -> None:
        """The first few of small pairs show what one costs, and may be all there are."""
        count, spent = 0, 0.0
        if self._size**2 * FIXED_COST < WORTH_A_THREAD or len(numbers) == 1:
            count, spent = self._run(kernel, numbers, WORTH_A_THREAD / 10)
        if not (left := len(numbers) - count):
            return
        is_quick = count and left * spent / count < WORTH_A_THREAD / 2
        n_tasks = 1 if is_quick or self.workers.count == 1 else min(left, 8 * self.workers.count)

        def run(first: int) -> None:
            # Interleaved, as neighbours share a class, which may be a large one.
            task = numbers[count + first :: n_tasks].copy()
            while len(task) and not self.settings.is_late():
                check_time()
                task = task[self._run(kernel, task, WORK_BETWEEN_CHECKS / 4)[0] :]

        self.workers.map(run, range(n_tasks))

    def _run(self, kernel: PairKernel, numbers: ndarray, budget: float) -> tuple[int, float]:
        values, settings, is_stored = self.values, self.settings, kernel.stored[0].size > 0
        cost = 0.0 if is_stored else values.space.cost
        # A pair is not interrupted, so it gets half a second at most.
        seconds = min(max(settings.deadline - time.monotonic(), 0.05), 0.5)
        work = 10 * WORK_BETWEEN_CHECKS * seconds
        if values.is_linear:  # About what Newton's method on w would take.
            work = min(work, 2e7 + self._size * (3000 + 4 * values.space.cost**2))
        limits = Limits(settings.tol, float(settings.widest_gap), work)
        warm_bytes = self._bytes if values.is_kept else _WARM_BYTES * (1 + cost / FIXED_COST)
        kernel = kernel._replace(
            price_of_a_value=(cost + FIXED_COST) / 5,
            warm_values=int(warm_bytes / values.dtype.itemsize),
        )
        scratch = values.take_scratch(self._size, self._bytes)
        count, spent = solve_pairs(
            kernel, values.rounding, self.pairs, numbers, limits, budget, scratch
        )
        self._share_of_lines = scratch.counts[N_MADE] / scratch.counts[SIZE]
        values.put_back(scratch)
        if self._on_done is not None:
            with self._lock:
                self._on_done(numbers[:count])
        return count, spent
