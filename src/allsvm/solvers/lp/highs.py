"""HiGHS's dual simplex, called so that any thread may use it and any caller can stop it.

Run as a program, this solves the pickled `LinearProgram` on its standard input.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from threading import Event
from typing import Any, NamedTuple

import numpy as np

_OPTIONS = {
    "output_flag": False,
    "solver": "simplex",
    "presolve": "off",
    # HiGHS gives each calling thread a pool of helpers, and on Windows a thread that ends with
    # such a pool can deadlock. The dual simplex is serial anyway.
    "threads": 1,
}
TOLERANCE = 1e-7  # HiGHS's own, for both the primal and the dual.
_SECONDS_BETWEEN_LOOKS = 0.05
# HiGHS cannot be stopped before its first step, which takes about a second for 7 million
# non-zeros. A larger program than this gets a process that can be killed, at a cost of 0.2 s.
_MOST_NON_ZEROS_IN_A_THREAD = 2_000_000


class RowRange(NamedTuple):
    """low ≤ A x ≤ high. A is the arrays of a CSR matrix, so a child process needs no SciPy."""

    low: np.ndarray
    high: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray

    @classmethod
    def of(cls, low: np.ndarray | float, A: Any, high: np.ndarray | float) -> "RowRange":
        return cls(np.full(A.shape[0], low), np.full(A.shape[0], high), A.indptr, A.indices, A.data)


class LinearProgram(NamedTuple):
    """min costs · x, with 0 ≤ x ≤ upper and within all `ranges`."""

    costs: np.ndarray
    upper: np.ndarray
    ranges: list[RowRange]


class Optimum(NamedTuple):
    x: np.ndarray
    multipliers: np.ndarray  # One for each row of the ranges.


def minimise(program: LinearProgram, is_late: Callable[[], bool]) -> Optimum | None:
    """None if HiGHS finds no optimum, or as soon as it `is_late`."""
    with ExitStack() as stack:
        # A thread of its own leaves this one free for Ctrl-C, and keeps `threads` from clashing
        # with the caller's own use of HiGHS.
        pool = ThreadPoolExecutor(1, "allsvm-highs")
        stack.callback(pool.shutdown, wait=False)
        if sum(len(rows.data) for rows in program.ranges) <= _MOST_NON_ZEROS_IN_A_THREAD:
            abandoned = Event()
            stack.callback(abandoned.set)
            solving = pool.submit(_solve, program, abandoned.is_set)
        else:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)
            stack.callback(child.kill)
            solving = pool.submit(_solve_in, child, program)
        while not is_late():
            if wait([solving], _SECONDS_BETWEEN_LOOKS).done:
                return solving.result()
    return None


def _solve(program: LinearProgram, is_abandoned: Callable[[], bool]) -> Optimum | None:
    import highspy  # Only now, as most fits need none of it.

    def after_a_step(_kind: int, _message: str, _state: Any, orders: Any, _own: None) -> None:
        orders.user_interrupt = is_abandoned()

    highs: Any = highspy.Highs()
    try:
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.setCallback(after_a_step, None)
        highs.startCallback(highspy.cb.HighsCallbackType.kCallbackSimplexInterrupt)
        costs, upper, ranges = program
        highs.addCols(len(costs), costs, np.zeros(len(costs)), upper, 0, [], [], [])
        for low, high, indptr, indices, data in ranges:
            status = highs.addRows(len(low), low, high, len(data), indptr, indices, data)
            if status == highspy.HighsStatus.kError:
                return None
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kUnknown and not is_abandoned():
            # Rounding has defeated it, as it can where a row's limits nearly meet. Presolve is
            # slow on these programs, but then gets through.
            highs.clearSolver()
            highs.setOptionValue("presolve", "on")
            highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = highs.getSolution()
        return Optimum(np.array(solution.col_value), np.array(solution.row_dual))
    finally:
        highs.clear()  # It is in a cycle of references, which would hold the matrix for long.


def _solve_in(child: subprocess.Popen[bytes], program: LinearProgram) -> Optimum | None:
    assert child.stdin is not None
    with suppress(OSError):  # If it has died, its status tells.
        pickle.dump(program, child.stdin, protocol=5)
    answer, complaint = child.communicate()
    if child.returncode:
        cause = complaint.decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
        raise MemoryError(f"HiGHS ended on a large program, most likely out of memory: {cause}")
    arrays = pickle.loads(answer)
    return arrays and Optimum(*arrays)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is for the parent to say.
    parent = os.getppid()
    optimum = _solve(pickle.load(sys.stdin.buffer), is_abandoned=lambda: os.getppid() != parent)
    pickle.dump(optimum and tuple(optimum), sys.stdout.buffer)  # The parent lacks this __main__.
