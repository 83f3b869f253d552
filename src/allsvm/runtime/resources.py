"""The cores and the memory that a fit may use."""

import os
from functools import cache

import joblib

from allsvm.runtime.memory import memory, unreserved

# What a new thread reserves for its stack, its heap and BLAS, all of which `ulimit -v` counts.
_BYTES_A_THREAD = 2**27

_cores = cache(joblib.cpu_count)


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
