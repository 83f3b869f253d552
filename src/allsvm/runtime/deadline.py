"""A way out of long work that has no result half way, such as a Gram matrix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Multiply-adds in a tenth of a second or less, after which a limit or Ctrl-C must be seen.
WORK_BETWEEN_CHECKS = 2e9

_tests: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("allsvm deadline", default=())


class OutOfTime(Exception):
    """What the work was writing is left half done."""


@contextmanager
def abandoned_once(is_over: Callable[[], bool]) -> Iterator[None]:
    """Inside, and in the threads of `Workers`, `check_time` raises once `is_over()`."""
    token = _tests.set((*_tests.get(), is_over))
    try:
        yield
    finally:
        _tests.reset(token)


def check_time() -> None:
    for is_over in _tests.get():
        if is_over():
            raise OutOfTime
