"""A pool of threads, and the cutting of work into its tasks."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from threadpoolctl import ThreadpoolController

from allsvm.runtime.deadline import Cancelled, cancelled_once, check_time

Item = TypeVar("Item")
Result = TypeVar("Result")

# A pass over memory is cut into tasks of this many numbers. Smaller ones spend their time in
# Python, and larger ones leave threads idle and need more scratch.
VALUES_A_TASK = 2**19


class _SerialBlas:
    """Holds BLAS to one thread from the first `with`, in any thread, until the last one ends."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.libraries: list[Any] | None = None
        self.before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if self.libraries is None:
                self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if self.holders == 0:
                self.before = [(library, library.num_threads) for library in self.libraries]
                for library in self.libraries:
                    library.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders == 0:
                for library, threads in self.before:
                    library.set_num_threads(threads)

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 1
            self.__exit__()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.forget_other_threads)


class _Job:
    """A call that a thread makes, unless the caller has withdrawn it by then."""

    def __init__(self, call: Callable[[], None]) -> None:
        self._call: Callable[[], None] | None = call
        self._context, self._running = copy_context(), threading.Lock()
        self._ended = threading.Lock()
        self._ended.acquire()

    def run(self) -> None:
        with self._running:
            if self._call is not None:
                self._context.run(self._call)
        self._ended.release()

    def withdraw(self) -> None:
        """Waits for it, if it has begun."""
        # Ctrl-C ends no wait without a timeout on Windows, nor once Polars has been imported.
        while self._running.locked() and not self._ended.acquire(timeout=0.1):
            pass
        with self._running:
            self._call = None


class _Crew:
    """Threads that start as jobs come. Those of `concurrent.futures` take twice as long to."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._size = 0

    def take(self, jobs: list[_Job], are_last: bool) -> None:
        for job in jobs:
            self._jobs.put(job)
        if are_last:  # They then end without being woken again.
            self._jobs.put(None)
        while self._size < len(jobs):
            self._size += 1
            thread = threading.Thread(target=self._serve, name="allsvm")
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        # Noted here too, as Ctrl-C may come while the caller is starting it.
        self._threads.append(threading.current_thread())
        while job := self._jobs.get():
            job.run()
        self._jobs.put(None)

    def dismiss(self) -> None:
        self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()


class Workers:
    """Plain threads for functions that release the GIL. Inside `with`, BLAS is serial.

    No thread starts before it is needed and none outlives the `with`, or without one the `map`, so
    `fork` is safe.
    """

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._crew: _Crew | None = None

    def __enter__(self) -> Self:
        serial_blas.__enter__()
        self._crew = self._crew or _Crew()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            crew, self._crew = self._crew, None
            if crew is not None:
                crew.dismiss()
        finally:
            serial_blas.__exit__()

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in order.

        An error, Ctrl-C or `OutOfTime` in any thread cancels the others, at their next check.
        """
        if len(items) <= 1:
            return [function(item) for item in items]
        results: list[Any] = [None] * len(items)
        waiting = iter(range(len(items)))

        def work() -> None:
            for index in waiting:
                check_time()
                results[index] = function(items[index])

        if self.count == 1:
            work()
        else:
            self._run_side_by_side(work, min(self.count, len(items)))
        return results

    def _run_side_by_side(self, work: Callable[[], None], count: int) -> None:
        has_failed, errors = False, list[BaseException]()

        def help_out() -> None:
            nonlocal has_failed
            try:
                work()
            except BaseException as error:
                if not has_failed:
                    errors.append(error)
                    has_failed = True

        kept = self._crew
        crew = kept or _Crew()
        with cancelled_once(lambda: has_failed):
            jobs = [_Job(help_out) for _ in range(1, count)]
            try:
                crew.take(jobs, are_last=kept is None)
                work()  # The caller works too, so that it sees Ctrl-C between items.
                for job in jobs:
                    job.withdraw()
            except BaseException as error:
                has_failed = True
                for job in jobs:
                    job.withdraw()  # It may be writing to memory that the caller will use again.
                if not (errors and isinstance(error, Cancelled)):
                    errors.clear()
                    raise
            finally:
                if kept is None:
                    crew.dismiss()
        if errors:
            raise errors.pop()  # One that stayed there would tie its callers' arrays into a cycle.


def spans(stop: int, most: int, start: int = 0) -> list[slice]:
    """`range(start, stop)` in nearly equal slices of about `most` or fewer, of whole vectors."""
    if (total := stop - start) <= most:
        return [slice(start, stop)] if total else []
    count = -(-total // most)
    size = -(-total // (count + count % 2))
    size += -size % (64 if size >= 512 else 32) if most >= 128 else 0
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def tasks(n_rows: int, width: float) -> list[slice]:
    """`spans` for a pass over rows that have `width` numbers each."""
    return spans(n_rows, max(1, int(VALUES_A_TASK / max(1, width))))
