"""What runs on each Dask worker during a fit: a shard of the rows as an actor, and one task."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Status, get_worker, secede

from allsvm.backends.base import Block, Scale
from allsvm.backends.cpu.cache import ColumnCache, memory_for
from allsvm.backends.cpu.shard import Shard
from allsvm.backends.cpu.shrinking import Parking
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.spaces import Space
from allsvm.model.model import Model
from allsvm.problem.problem import Problem
from allsvm.runtime.resources import affordable, cache_bytes, thread_count
from allsvm.runtime.threads import Workers

_SECONDS_BETWEEN_LOOKS = 0.02


@dataclass
class Sent:
    """The points of the ascending `rows`, looked up by those numbers."""

    rows: np.ndarray
    points: Any

    def __getitem__(self, rows: Any) -> Any:
        return self.points[np.searchsorted(self.rows, rows)]


class WorkerShard:
    """Rows `rows` of the problem, ascending, which stand at `places` in the joined `pieces`."""

    def __init__(self, rows: np.ndarray, places: np.ndarray, pieces: list[Any]) -> None:
        self.rows, self.places = rows, places
        if pieces:
            self.load(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))
        worker = get_worker()
        self.threads = worker.state.nthreads
        limit = worker.memory_manager.memory_limit
        self.automatic_cache = (limit or 0) // 4 or cache_bytes("auto", thread_count(self.threads))

    def load(self, X: Any) -> None:
        self.X = X

    def prepare(self, space: Space, budget: int | None, n_vectors: int) -> Scale:
        for name in ("parking", "cache", "points"):  # Frees the cache before another is made.
            self.__dict__.pop(name, None)
        self.space, n_rows = space, len(self.rows)
        with Workers(self.threads) as workers:
            self.points = space.embed(self.X, self.places, workers)
        budget = affordable(self.automatic_cache if budget is None else budget, self.threads)
        memory = memory_for(space, n_rows * n_vectors, budget)
        self.cache = ColumnCache(memory, n_rows, n_vectors)
        return Scale.of(space, self.points, is_split=len(memory) > 0)

    def reset(self, problem: Problem) -> None:
        """`problem` has just its rows. All multipliers become zero."""
        program, order, points = problem.program, np.arange(len(self.rows)), self.points
        if hasattr(self, "parking"):  # The cache is in the order of its rows.
            old = self.parking.shard
            order, points = self._among(old.scored.rows)[1], old.points
        problem, dtype = problem.at(order), self.space.dtype
        alpha = np.zeros((program.n_constraints, len(order)), dtype)
        scored = ScoredRows(self.rows[order], problem, alpha, problem.first_scores(dtype))
        self.parking: Parking = Parking(Shard(self.space, scored, points, self.cache))

    def _among(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows it holds, and their places in `self.rows`."""
        places = np.searchsorted(self.rows, rows)
        held = self.rows.take(places, mode="clip") == rows
        return held, places[held]

    def rows_among(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows it holds, and their features as they were given."""
        held, places = self._among(rows)
        return held, self.X[self.places[places]]

    def step(self, message: bytes) -> tuple[bool, Block | None]:
        """Takes a pickled `Change`, `Sent`, `BlockRequest` and violation to park by, or None.

        Returns whether its cache has ever dropped a column, and what the request asks for.
        """
        (change, sent, request, violation), parking = pickle.loads(message), self.parking
        with Workers(self.threads) as workers:
            if change is not None:
                parking.apply(change, sent, workers)
            if request is None:
                return self.cache.overflowed, None
            if request.everywhere:
                parking.wake(workers)
            parking.shard.scored.scan(request.intercept, workers)
            if violation is not None:
                parking.park_if_it_pays(violation, workers)
        request = request._replace(size=2 * request.size)  # The driver may stretch the block.
        return self.cache.overflowed, parking.shard.scored.block(request, parking.is_empty)

    def all_scores(self) -> np.ndarray:
        with Workers(self.threads) as workers:
            return self.parking.scores(workers)

    def correct(self, errors: np.ndarray) -> None:
        """`errors` has a column for each of `self.rows`."""
        scored = self.parking.shard.scored
        scored.scores -= errors[:, self._among(scored.rows)[1]]

    def evaluate(self, model: Model, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these rows it holds, and the model's outputs at them."""
        held, places = self._among(rows)
        with Workers(self.threads) as workers:
            return held, model.outputs_at(self.X, self.places[places], workers)


@contextmanager
def kept_busy(client: Any, address: str | None = None) -> Iterator[None]:
    """Keep a task that takes no thread running on this worker, or on any.

    A scheduler sees only tasks, and calls to actors are none. Without a task it closes at its idle
    timeout, and an adaptive cluster starts no worker and retires those that hold the shards.
    """
    future = client.submit(allsvm_fit, workers=address, pure=False)
    try:
        yield
    finally:
        future.release()


@contextmanager
def kept_busy_for_a_fit(client: Any) -> Iterator[None]:
    """Lets the tasks end, too: a worker that is closed while one runs logs a warning."""
    with kept_busy(client):
        yield
    time.sleep(4 * _SECONDS_BETWEEN_LOOKS)


def allsvm_fit() -> None:
    """Named for the dashboard. Ends once no client wants it, so also when the driver is killed."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state != "cancelled" and worker.status not in (Status.closing, Status.closed):
        time.sleep(_SECONDS_BETWEEN_LOOKS)
