"""The cores and memory that this process may use, and a thread pool over those cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any, Self, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from allsvm.deadline import abandoned_once, check_time
from allsvm.memory import memory, unreserved

Item = TypeVar("Item")
Result = TypeVar("Result")

# What a new thread reserves for its stack, its heap and BLAS, all of which `ulimit -v` counts.
_BYTES_A_THREAD = 2**27


@cache
def _cores() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None honours OMP_NUM_THREADS, and -1 is every core.

    They take at most half of what `ulimit -v` leaves.
    """
    if n_jobs is None:
        asked = os.environ.get("OMP_NUM_THREADS", "")
        n_jobs = min(_cores(), max(1, int(asked))) if asked.isdigit() else _cores()
    wanted = n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    return min(wanted, 1 + unreserved() // (2 * _BYTES_A_THREAD))


def cache_bytes(cache_size: float | str, threads: int) -> int:
    """`cache_size` MB, or for "auto" a quarter of the memory times this share of the cores.

    Either is cut to what the memory that is free can spare.
    """
    if isinstance(cache_size, str):
        total, free = memory()
        return int(min(total / 4, _spare(free, threads) / 2) * min(1.0, threads / _cores()))
    return affordable(int(cache_size * 2**20), threads)


def affordable(n_bytes: int, threads: int) -> int:
    """As much of a cache of this size as leaves room for the rest of a fit on these threads."""
    return min(n_bytes, int(0.75 * _spare(memory().free, threads)))


def _spare(free: int, threads: int) -> int:
    return max(free // 8, free - (threads + 1) * _BYTES_A_THREAD)


class _SerialBlas:
    """Holds BLAS to one thread from the first `hold`, in any thread, until the last `release`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.libraries: list[Any] | None = None
        self.before: list[tuple[Any, int]] = []

    def hold(self) -> None:
        with self.lock:
            if self.libraries is None:
                self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if self.holders == 0:
                self.before = [(library, library.num_threads) for library in self.libraries]
                for library in self.libraries:
                    library.set_num_threads(1)
            self.holders += 1

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                for library, threads in self.before:
                    library.set_num_threads(threads)

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 1
            self.release()


_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.forget_other_threads)


class Workers:
    """Plain threads for functions that release the GIL. Inside `with`, BLAS is serial.

    No thread starts before it is needed and none outlives the `with`, so `fork` is safe.
    """

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool: ThreadPoolExecutor | None = None
        self._spare_items: Iterator[Any] = iter(())
        self._spare_helpers: list[Future[None]] = []

    def __enter__(self) -> Self:
        _blas.hold()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            _drop(self._spare_items)
            if self._pool is not None:
                self._pool.shutdown()
                self._pool = None
        finally:
            _blas.release()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order.

        An error, Ctrl-C or `OutOfTime` drops the items not yet begun, and abandons the others.
        """
        if len(items) <= 1:
            return [function(item) for item in items]
        return self.begin(function, items)()

    def begin(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Callable[[], list[Result]]:
        """Have the other threads begin a `map`. Returns a function that joins in and ends it."""
        results: list[Any] = [None] * len(items)
        waiting, has_failed = iter(range(len(items))), False

        def work() -> None:
            try:
                for index in waiting:
                    check_time()
                    results[index] = function(items[index])
            finally:
                _drop(waiting)

        def help_out() -> None:
            with abandoned_once(lambda: has_failed):
                work()

        def finish() -> list[Result]:
            nonlocal has_failed
            try:
                work()  # The caller works too, so that it sees Ctrl-C between items.
                _wait_for(running)
            except BaseException:
                has_failed = True
                wait(running)  # They may be writing to memory that the caller will use again.
                running.clear()  # A failed future would tie its callers' arrays into a cycle.
                raise
            return results

        helpers = min(self.count, len(items)) - 1
        running = self._submit(help_out, helpers) if helpers > 0 else []
        return finish

    def meanwhile(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Callable[[], list[Result]]:
        """Have the other threads take the items in order, until they are next needed.

        Returns a function that stops them and gives the results, of the first few items. No
        item of an earlier call is still running when these begin.
        """
        waiting, results = iter(items), []

        def work() -> None:
            for item in waiting:
                results.append(function(item))

        def stop() -> list[Result]:
            _drop(waiting)
            _wait_for(running)
            return results

        _drop(self._spare_items)
        _wait_for(self._spare_helpers)
        running = self._submit(work, self.count - 1)
        self._spare_items, self._spare_helpers = waiting, running
        return stop

    def _submit(self, work: Callable[[], None], helpers: int) -> list[Future[None]]:
        _drop(self._spare_items)
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "allsvm")
        return [self._pool.submit(copy_context().run, work) for _ in range(helpers)]


def _drop(items: Iterator[Any]) -> None:
    """All in one call, so that no other thread takes a later item after an earlier is dropped."""
    deque(items, maxlen=0)


def _wait_for(helpers: list[Future[None]]) -> None:
    while helpers:
        if not helpers[-1].cancel():
            helpers[-1].result()
        helpers.pop()


def spans(stop: int, most: int, start: int = 0) -> list[slice]:
    """`range(start, stop)` in nearly equal slices of about `most` or fewer, of whole vectors."""
    if (total := stop - start) <= most:
        return [slice(start, stop)] if total else []
    count = -(-total // most)
    size = -(-total // (count + count % 2))
    size += -size % 64 if most >= 128 else 0
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
