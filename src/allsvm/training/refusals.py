"""What cannot be trained, said by name before any work is done."""

import numpy as np
from scipy import sparse

from allsvm.runtime.memory import memory
from allsvm.training.nystroem.approximation import Approximation
from allsvm.training.plan import Plan

MAX_COMPONENTS = 20_000
# Nyström features may take this much of it, which leaves the rest to the solver.
_SHARE_OF_FREE_MEMORY = 0.9


def check_plan(plan: Plan) -> None:
    """Raises ValueError, with the way out."""
    _check_machine(plan)
    if plan.request.placement.backend != "cpu":
        _check_backend(plan)
    elif plan.approximation is not None:
        _check_approximation(plan, plan.approximation)


def _check_machine(plan: Plan) -> None:
    """A user's own machine may not hold together."""
    n_classes = int(plan.targets.present.sum())
    for part in plan.parts:
        if (found := part.table.n_classes) != (seen := len(part.classes or range(n_classes))):
            raise ValueError(f"The machine's table has {found} of {seen} classes.")
    n_outputs = sum(part.table.n_outputs for part in plan.parts)
    if not plan.request.decoder.fits(n_outputs, n_classes):
        raise ValueError(
            f"The machine's {n_outputs} outputs do not fit its decoder for {n_classes} "
            "classes. Argmax needs one for each class; for other tables, define `decoder`."
        )


def _check_backend(plan: Plan) -> None:
    backend, kernel, n_parts = plan.request.placement.backend, plan.data.kernel, len(plan.parts)
    machine = f"the machine {plan.request.machine!r}"
    for refused, what in (
        (plan.approximation is not None, "n_components"),
        (_has_linear_program(plan), f"{machine}, a linear program"),
        (n_parts > 1, f"{machine}, which is {n_parts} separate programs"),
        (kernel.is_given, f"a {kernel.name} kernel"),
        (backend != "dask" and sparse.issparse(plan.data.X), "sparse input"),
    ):
        if refused:
            raise ValueError(f'backend="{backend}" cannot run {what}. Use backend="cpu".')


def _check_approximation(plan: Plan, approximation: Approximation) -> None:
    kernel, count = plan.data.kernel, len(approximation.landmarks)
    if kernel.is_indefinite and not _has_linear_program(plan):
        raise ValueError(
            f"n_components cannot approximate this {kernel.name} kernel, which is not positive "
            "semi-definite. Leave it out."
        )
    if count > MAX_COMPONENTS:
        raise ValueError(f"n_components can be {MAX_COMPONENTS:,} at most; found {count:,}.")
    # A part that sees only some classes works on a copy of their rows, one for each thread.
    sizes = np.bincount(plan.targets.labels)
    copied = sorted(sizes[list(part.classes or ())].sum() for part in plan.parts)
    n_rows = int(sizes.sum() + sum(copied[-approximation.threads :]))
    room = _SHARE_OF_FREE_MEMORY * memory().free
    if 4 * count * n_rows > room:
        raise ValueError(
            f"n_components={count} needs {4e-9 * count * n_rows:,.1f} GB for these rows, and "
            f"there is room for {room / 1e9:,.1f}. Use {int(room / (4 * n_rows))} components at "
            "most, or fewer rows."
        )


def _has_linear_program(plan: Plan) -> bool:
    return any(part.penalty == "l1" for part in plan.parts)
