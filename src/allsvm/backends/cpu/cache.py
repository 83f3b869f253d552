"""Kernel columns over a shard's rows, kept within a budget."""

import numpy as np

from allsvm.kernels import loops
from allsvm.kernels.spaces import Space
from allsvm.runtime.lanes import aligned
from allsvm.runtime.threads import Workers, tasks

# Fused kernel values that cost no more than this are computed as fast as they are read back.
_NOT_WORTH_CACHING = 20


def memory_for(space: Space, n_values: int, budget: int) -> np.ndarray:
    """Room for as many of these kernel values as are worth caching, within `budget` bytes."""
    if space.factor is not None and space.cost <= _NOT_WORTH_CACHING:
        n_values = 0
    return aligned(space.dtype, min(budget // space.dtype.itemsize, n_values))[0]


class ColumnCache:
    """`columns[slot]` holds one vector's kernel values.

    A new column takes a released one's slot, then a fresh slot, then that of the longest unused.
    """

    def __init__(self, memory: np.ndarray, n_rows: int, n_vectors: int) -> None:
        self.memory = memory
        capacity = min(len(memory) // max(1, n_rows), n_vectors)
        self.columns = memory[: capacity * n_rows].reshape(capacity, n_rows)
        self.slot_of = np.full(n_vectors, -1, np.int32)
        self.owner = np.full(capacity, -1)
        self.last_use = np.zeros(capacity, np.int64)
        self._is_released = np.zeros(capacity, bool)
        self.filled = self.clock = 0
        self.overflowed = False

    def find(self, vectors: np.ndarray) -> np.ndarray:
        """Their slots, or −1. Those found are safe until the next `find`."""
        self.clock += 1
        slots = self.slot_of[vectors].astype(np.int64)
        found = slots[slots >= 0]
        self.last_use[found], self._is_released[found] = self.clock, False
        return slots

    def release(self, vectors: np.ndarray) -> None:
        """Let new columns replace those of just these cached vectors, until they are found."""
        self._is_released[:] = False
        self._is_released[self.slot_of[vectors]] = True

    def claim(self, vectors: np.ndarray) -> np.ndarray:
        """Slots for as many of these new vectors as fit, from the first on."""
        used = np.flatnonzero(self._is_released[: self.filled])[: len(vectors)]
        self._is_released[used], self.last_use[used] = False, self.clock
        wanted = len(vectors) - len(used)
        fresh = np.arange(self.filled, min(len(self.owner), self.filled + wanted))
        if len(fresh) < wanted:
            self.overflowed = True
            oldest = np.argsort(self.last_use[: self.filled], kind="stable")[: wanted - len(fresh)]
            used = np.concatenate([used, oldest[self.last_use[oldest] < self.clock]])
        self.slot_of[self.owner[used]] = -1
        self.filled += len(fresh)
        slots = np.concatenate([fresh, used])
        self.owner[slots] = vectors[: len(slots)]
        self.slot_of[vectors[: len(slots)]] = slots
        self.last_use[slots] = self.clock
        return slots

    def reorder_rows(self, order: np.ndarray, workers: Workers) -> None:
        order = order.astype(np.uint32)

        def reorder(band: slice) -> None:
            loops.reorder_columns(self.columns[band], order, np.empty_like(self.columns[0]))

        workers.map(reorder, tasks(self.filled, len(order)))

    def narrowed(self, rows: np.ndarray, wanted: np.ndarray) -> "ColumnCache":
        """A cache over some of the rows, in the same memory. It keeps the `wanted` vectors."""
        cache = ColumnCache(self.memory, len(rows), len(self.slot_of))
        old = np.sort(self.slot_of[wanted]).astype(np.int64)
        old = old[old >= 0]
        cache.claim(self.owner[old])
        cache.last_use[: len(old)] = self.last_use[old]
        cache.clock, cache.overflowed = self.clock, self.overflowed
        # In place: every value moves towards the front, and they move in order.
        for span in tasks(len(old), len(rows)):
            loops.gather(self.columns, old[span], rows, cache.columns[span])
        return cache
