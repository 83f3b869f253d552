"""The rows in shards on a Dask cluster's workers.

In a round the driver sends the change, and each worker applies it and answers with its worst
violators. The driver picks the block among those, and asks for the features of any that it lacks.
None of this grows with the rows.
"""

import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np

from allsvm.backends.base import (
    MOST_BLOCK_ROWS,
    Backend,
    Block,
    BlockRequest,
    Scale,
    changes_from_zero,
)
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.dask.rows import DaskRows, current_client, take_ascending
from allsvm.backends.dask.shard import Sent, WorkerShard, kept_busy
from allsvm.backends.rows import TrainingRows
from allsvm.backends.scored_rows import ScoredRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.lattice import LatticeSpace, likely_lattice
from allsvm.kernels.spaces import Space
from allsvm.model.model import Model
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

Result = TypeVar("Result")

# In seconds: between looks for lost workers, and the longest wait for a cluster's first worker.
_PATIENCE, _WAIT_FOR_A_WORKER = 0.25, 120.0
_MOST_LOSSES_IN_A_ROW = 5
# The least and the most rows of a Dask collection that the driver keeps, to spare fetching them.
_STORED_ROWS = (4 * MOST_BLOCK_ROWS, 16 * MOST_BLOCK_ROWS)


class _Lost(Exception):
    """A worker is gone, and its shard with it."""


class DaskBackend(Backend):
    """See `Backend`; use it in a `with`. When a worker is lost, all shards are built again.

    Each worker's cache takes `cache_bytes`, or with `cache_is_automatic` a quarter of its memory.
    """

    is_remote = True

    def __init__(
        self,
        data: TrainingRows,
        workers: Workers,
        cache_bytes: int,
        cache_is_automatic: bool,
        shrinking: bool,
    ) -> None:
        self._shrinking, self._violation = shrinking, np.inf
        self.data, self.workers, self.client = data, workers, current_client()
        self._budget = None if cache_is_automatic else cache_bytes
        self._precision = ""
        self._problem: Problem | None = None
        self._futures: list[Any] = []
        self._actors: list[Any] = []
        self._busy = ExitStack()
        self._store = None
        # Room for a working copy of the rows spares making each block's points anew.
        self._keeps_points = isinstance(data.X, np.ndarray) and 8 * data.X.size <= cache_bytes
        if isinstance(data.X, DaskRows):
            width, (least, most) = data.X.shape[1], _STORED_ROWS
            count = min(max(least, min(most, cache_bytes // (8 * width))), len(data.rows))
            self._store = ColumnCache(np.empty(count * width, data.X.dtype), width, len(data.rows))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._futures and self.client.status == "running":
            self.client.cancel(self._futures)
        self._futures, self._actors = [], []
        self._busy.close()

    def prepare(self, dtype: np.dtype) -> Scale:
        if self._precision != dtype.name:
            self._precision, self._problem = dtype.name, None
            self.space = self._fastest_space(dtype)
            if self._keeps_points:
                self._all_points = self.space.embed(self.data.X, self.data.rows, self.workers)
            self._despite_losses(self._prepare, then=lambda: None)
        return self._scale

    def _fastest_space(self, dtype: np.dtype) -> Space:
        """Like `TrainingRows.fastest_points`, without holding all the points here."""
        data = self.data
        may_fit = dtype == np.float32 and isinstance(data.X, DaskRows | np.ndarray)
        if not (lattice := may_fit and likely_lattice(data.kernel, data.X, data.rows)):
            return data.space(dtype)
        if isinstance(data.X, DaskRows):
            holds_all = bool(data.X.per_row(partial(_lies_on, lattice)).all())
        else:
            holds_all = lattice.holds(data.X, data.rows, self.workers)
        return lattice if holds_all else data.space(dtype)

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self._problem, self._alpha = problem, alpha
        self._despite_losses(self._reset, then=lambda: None)

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        # The solver's multipliers already hold the change, so rebuilt shards do too.
        return self._despite_losses(
            lambda: self._step(change, request), then=lambda: self._step(None, request)
        )

    def gram(self, rows: np.ndarray) -> np.ndarray:
        points = self._despite_losses(lambda: self._points(rows))
        return gram_matrix(self.space, points, self.workers)

    def all_scores(self) -> np.ndarray:
        parts = self._despite_losses(lambda: self._ask("all_scores"))
        scores = np.empty((len(parts[0]), len(self.data.rows)), self.space.dtype)
        for rows, part in zip(self._shards, parts, strict=True):
            scores[:, rows] = part
        return scores

    def correct(self, errors: np.ndarray) -> None:
        parts = [(errors[:, rows],) for rows in self._shards]
        # New shards have other errors.
        self._despite_losses(lambda: self._ask_each("correct", parts), then=lambda: None)

    def evaluate(self, model: Model, rows: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(rows), len(model.intercept)))
        for held, part in self._despite_losses(lambda: self._ask("evaluate", model, rows)):
            outputs[held] = part
        return outputs

    def _despite_losses(
        self, first: Callable[[], Result], then: Callable[[], Result] | None = None
    ) -> Result:
        """`first()`. If there are no shards or it loses one, that or `then()` on new ones."""
        for losses in range(_MOST_LOSSES_IN_A_ROW):
            try:
                if self._actors:
                    return first()
                self._build()
                self._prepare()
                self._reset()
                return (then or first)()
            except _Lost:
                self.__exit__()
                time.sleep(_PATIENCE * losses)  # The scheduler may not know of it yet.
        raise RuntimeError(
            f"A Dask worker was lost {_MOST_LOSSES_IN_A_ROW} times in a row. If they run out of "
            "memory, add workers or lower cache_size."
        )

    def _build(self) -> None:
        client, data = self.client, self.data
        self._busy.enter_context(kept_busy(client))  # Asks an adaptive cluster for a worker.
        deadline = time.monotonic() + _WAIT_FOR_A_WORKER
        while not (threads := client.nthreads()):
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"The Dask cluster has had no worker for {_WAIT_FOR_A_WORKER:g} s. If they "
                    "take longer to start, call cluster.scale(n) and client.wait_for_workers(n) "
                    "before the fit."
                )
            time.sleep(_PATIENCE)
        addresses = sorted(threads)
        # Runs of X as it is stored, in proportion to the workers' threads.
        shares = np.cumsum([threads[address] for address in addresses])
        runs = np.split(np.argsort(data.rows), len(data.rows) * shares[:-1] // shares[-1])
        self._addresses = list(compress(addresses, map(len, runs)))
        runs = [run for run in runs if len(run)]
        self._shards = [np.sort(run) for run in runs]
        stored, lazy = [data.rows[run] for run in runs], isinstance(data.X, DaskRows)
        for address, run, rows in zip(self._addresses, runs, stored, strict=True):
            self._busy.enter_context(kept_busy(client, address))
            arguments = np.sort(run), np.argsort(run), data.X.pieces(rows) if lazy else []
            future = client.submit(
                WorkerShard, *arguments, actor=True, workers=[address], pure=False
            )
            self._futures.append(future)
        self._actors = [self._wait(future) for future in self._futures]
        if not lazy:
            self._ask_each("load", [(take_ascending(data.X, rows),) for rows in stored])

    def _prepare(self) -> None:
        scales = self._ask("prepare", self.space, self._budget, len(self.data.rows))
        self._scale = Scale(*map(max, zip(*scales, strict=True)))
        self._sent, self._overflowed = np.zeros(len(self.data.rows), bool), False

    def _reset(self) -> None:
        problem = self._problem
        if problem is None:
            return
        self._ask_each("reset", [(problem.at(rows),) for rows in self._shards])
        for change in changes_from_zero(problem, self._alpha):
            self._apply(change, None)

    def _points(self, rows: np.ndarray) -> Any:
        """The points of a block's rows. The last few thousand that were fetched are at hand."""
        X, store, space = self.data.X, self._store, self.space
        if self._keeps_points:
            return self._all_points[rows]
        if store is None:
            return space.embed(X, self.data.rows[rows], self.workers)
        slots = store.find(rows)
        if len(new := np.flatnonzero(slots < 0)):
            answers = self._ask("rows_among", rows[new])
            slots[new] = store.claim(rows[new])
            for held, features in answers:
                store.columns[slots[new[held]]] = features
        return space.embed(store.columns, slots, self.workers)

    def _apply(self, change: Change | None, request: BlockRequest | None) -> list[Any]:
        sent = None
        if change is not None:
            # Until a cache is full, it has the column of every row that has changed before.
            new = change.rows if self._overflowed else change.rows[~self._sent[change.rows]]
            sent = Sent(new, self._points(new)) if len(new) else None
            self._sent[new] = True
            dtype = self.space.dtype  # A shard rounds them to this anyway.
            change = Change(change.rows, change.alpha.astype(dtype), change.beta)
        parks = self._shrinking and change is not None and request and not request.everywhere
        message = change, sent, request, self._violation if parks else None
        # Pickled once here, where Dask would do it for each worker and argument.
        answers = self._ask("step", pickle.dumps(message, protocol=5))
        self._overflowed = any(overflowed for overflowed, _ in answers)
        return [candidates for _, candidates in answers]

    def _step(self, change: Change | None, request: BlockRequest) -> Block:
        problem = self._problem
        assert problem is not None
        answers = self._apply(change if change and len(change.rows) else None, request)
        offered = np.concatenate([answer.rows for answer in answers])
        order = np.argsort(offered, kind="stable")
        rows, scores = offered[order], np.hstack([answer.scores for answer in answers])
        if not len(rows) or not np.isfinite(scores).all():
            raise OverflowError
        # Numbered afresh, so that no step takes longer with more rows in all.
        numbers, keep = np.arange(len(rows)), np.flatnonzero(np.isin(rows, request.keep))
        alpha, scores = self._alpha.take(rows, axis=0).T, scores.take(order, axis=1)
        candidates = ScoredRows(numbers, problem.at(rows), alpha, scores)
        candidates.scan(request.intercept, Workers())
        best = candidates.block(request._replace(keep=keep))
        self._violation = max(answer.violation for answer in answers)
        slackness = sum(answer.slackness for answer in answers)
        is_complete = all(answer.is_complete for answer in answers)
        return Block(rows[best.rows], best.scores, self._violation, slackness, is_complete)

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask_each(method, [arguments] * len(self._actors))

    def _ask_each(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method of every shard at once, each with its own arguments."""
        try:
            calls = [getattr(actor, method) for actor in self._actors]
        except RuntimeError:  # How an actor says that its worker is gone.
            raise _Lost from None
        pending = [call(*own) for call, own in zip(calls, arguments, strict=True)]
        return [self._wait(answer) for answer in pending]

    def _wait(self, answer: Any) -> Any:
        """A call to a lost worker may never be answered, so look up from time to time."""
        while True:
            try:
                return answer.result(timeout=_PATIENCE)
            except TimeoutError:
                if self._any_lost():
                    raise _Lost from None
            except Exception as error:
                if isinstance(error, OSError) or self._any_lost():
                    raise _Lost from error
                raise

    def _any_lost(self) -> bool:
        return not set(self._addresses) <= set(self.client.nthreads())


def _lies_on(lattice: LatticeSpace, chunk: np.ndarray) -> np.ndarray:
    return np.full(len(chunk), lattice.holds(chunk, np.arange(len(chunk)), Workers()))
