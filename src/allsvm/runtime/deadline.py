"""Ways out of long work: when its time is over, and when another thread has failed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

# Multiply-adds in a tenth of a second or less, after which a limit or Ctrl-C must be seen.
WORK_BETWEEN_CHECKS = 2e9

_Tests = ContextVar[tuple[Callable[[], bool], ...]]
_deadlines: _Tests = ContextVar("allsvm deadlines", default=())
_failures: _Tests = ContextVar("allsvm failures", default=())


class OutOfTime(Exception):
    """What the work was writing is left half done."""


class Cancelled(BaseException):
    """Ctrl-C or an error in another thread. Like Ctrl-C, it is not for a solver to catch."""


def abandoned_once(is_over: Callable[[], bool]) -> AbstractContextManager[None]:
    """For work that has no result half way, such as a Gram matrix.

    Inside, and in the threads of `Workers`, `check_time` raises OutOfTime once `is_over()`.
    """
    return _with_one_more(_deadlines, is_over)


def cancelled_once(has_failed: Callable[[], bool]) -> AbstractContextManager[None]:
    """Inside, and in the threads of `Workers`, both checks raise Cancelled once `has_failed()`."""
    return _with_one_more(_failures, has_failed)


@contextmanager
def _with_one_more(tests: _Tests, test: Callable[[], bool]) -> Iterator[None]:
    token = tests.set((*tests.get(), test))
    try:
        yield
    finally:
        tests.reset(token)


def check_cancelled() -> None:
    for has_failed in _failures.get():
        if has_failed():
            raise Cancelled


def check_time() -> None:
    check_cancelled()
    for is_over in _deadlines.get():
        if is_over():
            raise OutOfTime
