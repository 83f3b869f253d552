"""Where a fit runs: its threads, its memory and its backend."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Self

from allsvm.backends.optional import optional_backend
from allsvm.errors import InputError
from allsvm.runtime.resources import cache_bytes, thread_count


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


def cluster_kept_busy(backend: str) -> AbstractContextManager[None]:
    """For a whole fit, so that a Dask cluster also outlasts the phases that run on the driver."""
    if backend == "dask":
        with suppress(InputError):  # A missing cluster is reported after what it could not run.
            client = optional_backend("dask.rows").current_client()
            return optional_backend("dask.busy").kept_busy_for_a_fit(client)
    return nullcontext()
