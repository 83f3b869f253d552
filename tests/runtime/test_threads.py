"""The pool of threads, with and without a `with`."""

import threading
from contextlib import nullcontext

import pytest

from allsvm.runtime.threads import Workers


@pytest.mark.parametrize("block", [nullcontext, lambda workers: workers])
def test_a_map_inside_a_map_keeps_its_order_and_leaves_no_thread(block):
    before = threading.active_count()
    with block(Workers(3)) as workers:
        sums = workers.map(lambda n: sum(workers.map(abs, range(n))), range(30))
    assert sums == [n * (n - 1) // 2 for n in range(30)]
    assert threading.active_count() == before


@pytest.mark.parametrize("block", [nullcontext, lambda workers: workers])
def test_an_error_on_another_thread_reaches_the_caller(block):
    caller, both_run = threading.current_thread(), threading.Barrier(2)

    def fail_elsewhere(_):
        both_run.wait(60)
        if threading.current_thread() is not caller:
            raise KeyError

    with block(Workers(2)) as workers, pytest.raises(KeyError):
        workers.map(fail_elsewhere, [0, 1])
