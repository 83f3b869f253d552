"""All that a fit is asked for, as plain data."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from allsvm.kernels.kernel import Kernel
from allsvm.machines import Classes, Decoder, Machine, Part, resolve
from allsvm.machines.base import distinct
from allsvm.machines.losses import with_costs, with_squared_loss
from allsvm.runtime.resources import cache_bytes, thread_count
from allsvm.solvers.settings import Settings
from allsvm.training.targets import Targets
from allsvm.training.units import in_own_unit


@dataclass(frozen=True)
class Placement:
    """Where a fit runs. The fields are `SVC`'s parameters."""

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


class Formulation(NamedTuple):
    """What a machine makes of some classes: programs to solve, and a way to read their outputs."""

    machine: str | Machine
    loss: str
    parts: Sequence[Part]
    decoder: Decoder
    unit: float  # That of the parts' violations.


# A search fits each fold's targets many times, and a table takes long to build and compile.
_formulations: WeakKeyDictionary[Targets, Formulation] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Request:
    """The argument of `train`. A field that `SVC` has too means the same here."""

    X: Any  # (rows, features), as `checked_features` leaves it
    targets: Targets
    kernel: Kernel
    gamma: float | str = "scale"  # Apart from the kernel, as "scale" depends on the targets.
    machine: str | Machine = "unified"
    C: float = 1.0
    fit_intercept: bool = True
    n_components: int | None = None
    random_state: int | np.random.RandomState | None = None
    settings: Settings = Settings(returns_model=True)
    max_time: float = math.inf  # What each fold may take of the time until `settings.deadline`.
    placement: Placement = Placement()
    loss: str = "hinge"

    def for_fold(self, targets: Targets) -> Self:
        """A fit that begins now, and is wanted for its scores alone."""
        deadline = min(self.settings.deadline, time.monotonic() + self.max_time)
        settings = replace(self.settings, deadline=deadline, returns_model=False)
        return replace(self, targets=targets, settings=settings)

    def formulation(self) -> Formulation:
        found = _formulations.get(self.targets)
        if found is None or found.machine is not self.machine or found.loss != self.loss:
            found = _formulations[self.targets] = self._formulate()
        return found

    def _formulate(self) -> Formulation:
        targets, present, machine = self.targets, self.targets.present, resolve(self.machine)
        totals = np.bincount(targets.labels, targets.sample_weight[targets.rows])
        ranks = None if (every := targets.ranks) is None else every[present]
        classes = Classes(targets.classes[present], totals, targets.values, ranks)
        parts = machine.parts(classes)
        if self.loss == "squared_hinge":
            parts = with_squared_loss(parts, repr(self.machine))
        if targets.costs is not None:
            parts = with_costs(parts, targets.costs[np.ix_(present, present)], repr(self.machine))
        parts, unit = in_own_unit(parts)
        return Formulation(self.machine, self.loss, parts, machine.decoder(classes), unit)

    @property
    def is_approximate(self) -> bool:
        """Whether Nyström features stand for the kernel. The linear kernel has no need of them."""
        return self.n_components is not None and not self.kernel.is_linear

    @property
    def has_linear_program(self) -> bool:
        return any(part.penalty == "l1" for part in distinct(self.formulation().parts))
