"""From the `kernel` that a user gives, a name or a function, to a `Kernel`."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from allsvm.kernels.formulas import FORMULA_NAMES
from allsvm.kernels.given import CallableKernel, Precomputed
from allsvm.kernels.kernel import Kernel

KERNEL_NAMES = (*FORMULA_NAMES, Precomputed.name)


def kernel_class(kernel: str | Callable[[Any, Any], Any]) -> type[Kernel]:
    """Most facts can be asked of this, before gamma is known."""
    if callable(kernel):
        return CallableKernel
    if kernel not in KERNEL_NAMES:
        raise ValueError(f"Unknown kernel {kernel!r}. Choose from {', '.join(KERNEL_NAMES)}.")
    return Precomputed if kernel == Precomputed.name else _formula(kernel)


@cache
def _formula(name: str) -> type[Kernel]:
    members = vars(import_module(f"allsvm.kernels.formulas.{name}")).values()
    return next(kind for kind in members if getattr(kind, "name", None) == name)


def make_kernel(
    kernel: str | Callable[[Any, Any], Any], gamma: float = 1.0, degree: int = 3, coef0: float = 0.0
) -> Kernel:
    """The parameters that it does not read keep their defaults."""
    if callable(kernel):
        return CallableKernel(function=kernel)
    kind = kernel_class(kernel)
    given: dict[str, Any] = {"gamma": float(gamma), "degree": int(degree), "coef0": float(coef0)}
    return kind(**{name: given[name] for name in kind.parameters})
