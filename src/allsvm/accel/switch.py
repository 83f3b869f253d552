"""Exchanges the classes, in this process and in the workers that joblib gives tasks to."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

_is_patched = False


def patch() -> None:
    """From now on `sklearn.svm` gives allsvm's estimators. Names that your code holds stay."""
    _switch(True)


def unpatch() -> None:
    """Gives `sklearn.svm` its own estimators back. Models that exist keep working."""
    _switch(False)


def _switch(to_ours: bool) -> None:
    global _is_patched
    if to_ours == _is_patched:
        return
    from allsvm.svm import ESTIMATORS  # Only now, as importing the solvers takes a second.

    # Such as `sklearn.calibration` have imported a class by name. Pickles find scikit-learn's own
    # classes through the modules inside `sklearn.svm`, which therefore stay as they are.
    modules = [
        module
        for name, module in sys.modules.copy().items()
        if name.startswith("sklearn.") and not name.startswith("sklearn.svm.")
    ]
    for ours in ESTIMATORS:
        old, new = (ours._namesake, ours) if to_ours else (ours, ours._namesake)
        for module in modules:
            if getattr(module, "__dict__", {}).get(ours.__name__) is old:
                setattr(module, ours.__name__, new)
    _send_with_every_task()
    _is_patched = to_ours


@cache
def _send_with_every_task() -> None:
    """joblib keeps its workers between calls, so how they were started cannot tell them."""
    from joblib.parallel import BatchedCalls

    reduce = BatchedCalls.__reduce__
    BatchedCalls.__reduce__ = lambda batch: (_rebuilt, (_Switch(), *reduce(batch)))


class _Switch:
    """Unpickling it sets the switch. It goes before a task, whose modules import `sklearn.svm`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _switch, (_is_patched,)


def _rebuilt(switched: None, build: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return build(*arguments)
