"""A pool of threads, and the cutting of work into its tasks."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from allsvm.runtime.deadline import abandoned_once, check_time

Item = TypeVar("Item")
Result = TypeVar("Result")

# A pass over memory is cut into tasks of this many numbers. Smaller ones spend their time in
# Python, and larger ones leave threads idle and need more scratch.
VALUES_A_TASK = 2**19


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
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        _blas.hold()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            pool, self._pool = self._pool, None
            if pool is not None:
                pool.shutdown()
            # The pool does not know of a thread if Ctrl-C came while it was starting that one.
            while self._threads:
                self._threads.pop().join()
        finally:
            _blas.release()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order.

        An error, Ctrl-C or `OutOfTime` drops the items not yet begun, and abandons the others.
        """
        if len(items) <= 1:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting, has_failed = iter(range(len(items))), False
        helpers: list[Future[None]] = []

        def work() -> None:
            try:
                for index in waiting:
                    check_time()
                    results[index] = function(items[index])
            finally:
                deque(waiting, maxlen=0)  # Drops the rest in one call, so no thread takes one.

        def help_out() -> None:
            with abandoned_once(lambda: has_failed):
                work()

        try:
            for _ in range(min(self.count, len(items)) - 1):
                helpers.append(self._started_pool().submit(copy_context().run, help_out))
            work()  # The caller works too, so that it sees Ctrl-C between items.
            _wait_for(helpers)
        except BaseException:
            has_failed = True
            wait(helpers)  # They may be writing to memory that the caller will use again.
            helpers.clear()  # A failed future would tie its callers' arrays into a cycle.
            raise
        return results

    def _started_pool(self) -> ThreadPoolExecutor:
        if self._pool is None:
            threads = self._threads
            self._pool = ThreadPoolExecutor(
                self.count - 1, "allsvm", lambda: threads.append(threading.current_thread())
            )
        return self._pool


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


def tasks(n_rows: int, width: float) -> list[slice]:
    """`spans` for a pass over rows that have `width` numbers each."""
    return spans(n_rows, max(1, int(VALUES_A_TASK / max(1, width))))
