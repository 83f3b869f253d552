"""Where a fit runs: its threads, its memory and its backend."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from allsvm.backends.base import Backend
from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.linear import LinearBackend
from allsvm.backends.optional import optional_backend
from allsvm.backends.rows import TrainingRows
from allsvm.errors import InputError
from allsvm.runtime.resources import cache_bytes, thread_count
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.arrays import row_width

# The whole Gram matrix spares a fit its rounds, but computes values that it may never need.
_FULL_GRAM_UP_TO_ROWS = 2500
# Multiply-adds in about half a second: all that a fit may spend on waking rows after its deadline.
_WAKE_AFTER_DEADLINE = 2e10


@dataclass(frozen=True)
class Placement:
    """The fields are `SVC`'s parameters."""

    backend: str = "cpu"
    n_jobs: int | None = None
    cache_size: float | str = "auto"
    shrinking: bool = True

    @property
    def threads(self) -> int:
        # A `LocalCluster` sets OMP_NUM_THREADS=1 for its workers in the driver's own environment.
        is_driver = self.backend == "dask" and self.n_jobs is None
        return thread_count(-1 if is_driver else self.n_jobs)

    def cache_bytes(self, threads: int) -> int:
        if self.backend == "cpu" or isinstance(self.cache_size, str):
            return cache_bytes(self.cache_size, threads)
        return int(self.cache_size * 2**20)  # The memory here does not limit a GPU's or a worker's.

    def shared_among(self, n_fits: int) -> Self:
        """That of each of so many fits that run side by side."""
        if n_fits == 1:
            return self
        threads = self.threads // n_fits
        budget = self.cache_bytes(threads * n_fits) / n_fits
        return replace(self, n_jobs=threads, cache_size=budget / 2**20)


def open_backend(
    placement: Placement, data: TrainingRows, workers: Workers, budget: int, settings: Settings
) -> AbstractContextManager[Backend]:
    """With a cache of `budget` bytes. What it holds elsewhere is freed when the `with` ends."""
    if placement.backend == "cpu":
        return nullcontext(cpu_backend(placement, data, workers, budget, settings))
    is_automatic = placement.cache_size == "auto"  # Then a GPU or a worker goes by its own memory.
    if placement.backend == "dask":
        dask = optional_backend("dask.backend")
        return dask.DaskBackend(data, workers, budget, is_automatic, placement.shrinking)
    torch = optional_backend("torch.backend")
    return torch.TorchBackend(data, placement.backend, budget, is_automatic)


def cpu_backend(
    placement: Placement, data: TrainingRows, workers: Workers, budget: int, settings: Settings
) -> Backend:
    n_rows = len(data.rows)
    if n_rows <= _FULL_GRAM_UP_TO_ROWS and 8 * n_rows**2 <= budget:
        return FullGramBackend(data, workers)
    if data.kernel.is_linear and row_width(data.X) <= n_rows:
        return LinearBackend(data, workers)
    longest_wake = _WAKE_AFTER_DEADLINE if settings.deadline < np.inf else np.inf
    return CpuBackend(data, workers, budget, placement.shrinking, longest_wake)


def cluster_kept_busy(backend: str) -> AbstractContextManager[None]:
    """For a whole fit, so that a Dask cluster also outlasts the phases that run on the driver."""
    if backend == "dask":
        with suppress(InputError):  # A missing cluster is reported after what it could not run.
            client = optional_backend("dask.rows").current_client()
            return optional_backend("dask.busy").kept_busy_for_a_fit(client)
    return nullcontext()
