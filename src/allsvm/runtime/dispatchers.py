"""What stands for a compiled function: one object for compiled callers, and one for Python."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.types.containers import BaseNamedTuple, BaseTuple
from numba.core.types.misc import unliteral
from numba.core.types.npytypes import Array

from allsvm.runtime.code_cache import CodeCache
from allsvm.runtime.compiler import Compiler


class Callee(CPUDispatcher):
    """Is called from compiled code alone, and has no machine code of its own."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        options = options | {"no_cpython_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=Compiler)

    def get_call_template(self, arguments: tuple, keywords: dict) -> Any:
        """Numba would compile again for each constant that is passed."""
        return super().get_call_template(tuple(map(unliteral, arguments)), keywords)

    def add_overload(self, result: Any) -> None:
        result = result._replace(entry_point=object())  # The key by which callers find it.
        self.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        self.overloads[tuple(result.signature.args)] = result


class Entry(CPUDispatcher):
    """Is called from Python. Compiled code that names it gets a `Callee` of the same function."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options, pipeline_class=Compiler)
        self._callee, self._cache = Callee(function, options), CodeCache(function)

    @property
    def _numba_type_(self) -> Any:
        return self._callee._numba_type_

    @global_compiler_lock
    def compile(self, signature: tuple) -> Any:
        shared = tuple(map(_shared_type, signature))
        with _without_collections():
            entry_point = super().compile(shared)
        if shared != signature:
            self._insert([kind._code for kind in signature], entry_point, False)
        return entry_point

    def add_overload(self, result: Any) -> None:
        """To return an array or a named tuple, Numba runs Python code, and crashes on a Ctrl-C."""
        if _holds_objects(result.signature.return_type):
            raise TypeError(f"{self.__name__} is called from Python, and may return only numbers.")
        super().add_overload(result)


def _holds_objects(kind: Any) -> bool:
    if isinstance(kind, BaseTuple):
        return isinstance(kind, BaseNamedTuple) or any(map(_holds_objects, kind))
    return isinstance(kind, Array)


def _shared_type(kind: Any) -> Any:
    """The type whose machine code serves this one too.

    pandas and joblib hand over read-only arrays, which need no code of their own: no entry writes
    to what a user gave it. Code for any strides serves Fortran's order.
    """
    if isinstance(kind, Array):
        return kind.copy(readonly=False, layout="C" if kind.layout == "C" else "A")
    if isinstance(kind, BaseTuple):
        named = getattr(kind, "instance_class", None)
        return BaseTuple.from_types(tuple(map(_shared_type, kind)), named)
    return kind


@contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes millions of objects, and looking among them for garbage takes a tenth."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
