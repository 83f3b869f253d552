"""The pool of threads, with and without a `with`."""

import threading
import time
from contextlib import nullcontext, suppress

import pytest

from allsvm.runtime.deadline import OutOfTime, check_time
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


@pytest.mark.parametrize("caller_fails", [True, False])
def test_an_error_ends_the_other_threads_work_even_if_that_outlasts_deadlines(caller_fails):
    caller, both_run, looks = threading.current_thread(), threading.Barrier(2), iter(range(5000))

    def fail_or_go_on(_):
        both_run.wait(60)
        if (threading.current_thread() is caller) == caller_fails:
            raise KeyError
        for _ in looks:
            with suppress(OutOfTime):
                check_time()
            time.sleep(0.001)

    with pytest.raises(KeyError):
        Workers(2).map(fail_or_go_on, [0, 1])
    assert list(looks)
