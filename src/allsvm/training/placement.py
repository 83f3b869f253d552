"""Where a fit runs: its threads, its memory and its backend."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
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
    """What the user asked for. The fields are `SVC`'s parameters."""

    backend: str = "cpu"
    n_jobs: int | None = None
    cache_size: float | str = "auto"
    shrinking: bool = True

    @property
    def threads(self) -> int:
        # A `LocalCluster` sets OMP_NUM_THREADS=1 for its workers in the driver's own environment.
        is_driver = self.backend == "dask" and self.n_jobs is None
        return thread_count(-1 if is_driver else self.n_jobs)

    def shared_among(self, n_fits: int) -> Self:
        """That of each of so many fits that run side by side."""
        if n_fits == 1:
            return self
        threads = self.threads // n_fits
        budget = cache_bytes(self.cache_size, threads * n_fits) / n_fits
        return replace(self, n_jobs=threads, cache_size=budget / 2**20)


@dataclass(frozen=True)
class Resources:
    """What a placement comes to on this machine, now."""

    placement: Placement
    workers: Workers
    cache_bytes: int

    def for_one_of(self, n_parts: int) -> Self:
        """One thread, and its share of a cache that so many parts hold at once."""
        return replace(self, workers=Workers(1), cache_bytes=self.cache_bytes // n_parts)


@contextmanager
def open_resources(placement: Placement) -> Iterator[Resources]:
    with Workers(placement.threads) as workers:
        size = placement.cache_size
        if placement.backend == "cpu" or isinstance(size, str):
            yield Resources(placement, workers, cache_bytes(size, workers.count))
        else:  # This machine's free memory does not limit a GPU's or a cluster's.
            yield Resources(placement, workers, int(size * 2**20))


def open_backend(
    data: TrainingRows, settings: Settings, resources: Resources
) -> AbstractContextManager[Backend]:
    """The backend that the placement names. What it holds elsewhere is freed with the `with`."""
    placement = resources.placement
    if placement.backend == "cpu":
        return nullcontext(cpu_backend(data, settings, resources))
    # With "auto", a GPU or a Dask worker sizes its cache by its own memory.
    cache = resources.cache_bytes, placement.cache_size == "auto"
    if placement.backend == "dask":
        dask = optional_backend("dask.backend")
        return dask.DaskBackend(data, resources.workers, *cache, placement.shrinking)
    return optional_backend("torch.backend").TorchBackend(data, placement.backend, *cache)


def cpu_backend(data: TrainingRows, settings: Settings, resources: Resources) -> Backend:
    n_rows, workers, budget = len(data.rows), resources.workers, resources.cache_bytes
    if n_rows <= _FULL_GRAM_UP_TO_ROWS and 8 * n_rows**2 <= budget:
        return FullGramBackend(data, workers)
    if data.kernel.is_linear and row_width(data.X) <= n_rows:
        return LinearBackend(data, workers)
    longest_wake = _WAKE_AFTER_DEADLINE if settings.deadline < np.inf else np.inf
    return CpuBackend(data, workers, budget, resources.placement.shrinking, longest_wake)


def cluster_kept_busy(backend: str) -> AbstractContextManager[None]:
    """For a whole fit, so that a Dask cluster also outlasts the phases that run on the driver."""
    if backend == "dask":
        with suppress(InputError):  # A missing cluster is reported after what it could not run.
            client = optional_backend("dask.rows").current_client()
            return optional_backend("dask.busy").kept_busy_for_a_fit(client)
    return nullcontext()
