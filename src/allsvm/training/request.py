"""All that a fit is asked for, as plain data."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from allsvm.kernels.kernel import Kernel
from allsvm.machines import Decoder, Machine, Part, resolve
from allsvm.training.placement import Placement
from allsvm.training.targets import Targets


@dataclass(frozen=True)
class Limits:
    """When a fit stops. `max_iter` counts rounds, and is negative for no limit.

    A fit keeps to `deadline`, on the clock of `time.monotonic`, and ends at once if `cancelled()`.
    Each of its folds may take `max_time` seconds of that.
    """

    tol: float = 1e-3
    max_iter: int = -1
    max_time: float = math.inf
    deadline: float = math.inf
    cancelled: Callable[[], bool] = lambda: False

    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline or self.cancelled()


@dataclass(frozen=True, eq=False)
class Request:
    """The argument of `train`. A field that `SVC` has too means the same here.

    X : (rows, features), checked: a finite float array, a canonical CSR matrix, `GivenRows` for a
        callable kernel, or `DaskRows`
    gamma : takes the place of the kernel's own. It is apart, as "scale" depends on the targets.
    returns_model : false for a fold, which needs neither a narrow gap nor a warning that it is long
    """

    X: Any
    targets: Targets
    kernel: Kernel
    gamma: float | str = "scale"
    machine: str | Machine = "unified"
    C: float = 1.0
    fit_intercept: bool = True
    n_components: int | None = None
    random_state: int | np.random.RandomState | None = None
    precision: str = "auto"
    limits: Limits = Limits()
    placement: Placement = Placement()
    returns_model: bool = True

    def for_fold(self, targets: Targets) -> Self:
        """A fit that begins now, and is wanted for its scores alone."""
        deadline = min(self.limits.deadline, time.monotonic() + self.limits.max_time)
        limits = replace(self.limits, deadline=deadline)
        return replace(self, targets=targets, limits=limits, returns_model=False)

    @property
    def parts(self) -> Sequence[Part]:
        """The programs that the machine makes of these targets."""
        return _formulation(self.machine, self.targets).parts

    @property
    def decoder(self) -> Decoder:
        return _formulation(self.machine, self.targets).decoder

    @property
    def is_approximate(self) -> bool:
        """Whether Nyström features stand for the kernel. The linear kernel has no need of them."""
        return self.n_components is not None and not self.kernel.is_linear


class _Formulation(NamedTuple):
    machine: str | Machine
    parts: Sequence[Part]
    decoder: Decoder


# A search fits each fold's targets many times, and a table takes long to build and compile.
_formulations: WeakKeyDictionary[Targets, _Formulation] = WeakKeyDictionary()


def _formulation(machine: str | Machine, targets: Targets) -> _Formulation:
    found = _formulations.get(targets)
    if found is None or found.machine is not machine:
        classes, resolved = targets.for_machine(), resolve(machine)
        found = _Formulation(machine, resolved.parts(classes), resolved.decoder(classes))
        _formulations[targets] = found
    return found
