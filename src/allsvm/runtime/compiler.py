"""Numba's compiler, set up for code that is quick to make and is shared between machines.

Left to itself, Numba compiles for this very processor, and optimises and translates a function once
for itself and again in every caller above it. Here only an *entry*, a function that Python calls,
becomes machine code. Other users of Numba in the process are left as they were.
"""

from functools import cache, partial
from typing import Any

from numba.core import codegen, compiler, config, datamodel
from numba.core.datamodel.models import PrimitiveModel
from numba.core.registry import cpu_target
from numba.core.types.containers import BaseNamedTuple

from allsvm.runtime.processor import PROCESSOR

_WRAPPER = "_ZN7cpython"  # Begins the name of the function that unpacks Python's arguments.


class _CalleeCode(codegen.JITCodeLibrary):
    """Is only ever linked into an entry."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _EntryCode(codegen.JITCodeLibrary):
    """Has its own copy of each callee."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner, "allsvm")
        self.enable_object_caching()

    def serialize_using_object_code(self) -> tuple[str, bytes]:
        """Numba would add the bitcode, which is larger, is slow to load and serves only callers."""
        (wrapper,) = (f.name for f in self.get_defined_functions() if f.name.startswith(_WRAPPER))
        return wrapper, self._get_compiled_object()


class _Codegen(codegen.JITCPUCodegen):
    _library_class = _CalleeCode

    def unserialize_library(self, saved: tuple) -> Any:
        wrapper, machine_code = saved
        library = _EntryCode(self)
        library._set_compiled_object(machine_code)
        self._engine._defined_symbols.add(wrapper)
        library._finalize_final_module()
        return library

    def _get_host_cpu_name(self) -> str:
        return PROCESSOR.name

    def _get_host_cpu_features(self) -> str:
        return PROCESSOR.features


class _Models:
    """Numba's data models, but that a named tuple is passed whole.

    Taking one apart at each call, into some nine fields for each array, slows compiling by a tenth.
    """

    def lookup(self, kind: Any) -> Any:
        model = datamodel.default_manager.lookup(kind)
        if isinstance(kind, BaseNamedTuple):
            return PrimitiveModel(datamodel.default_manager, kind, model.get_value_type())
        return model


@cache
def target() -> Any:
    context = cpu_target.target_context.subtarget(_internal_codegen=_Codegen("allsvm"))
    context.get_arg_packer = partial(datamodel.ArgPacker, _Models())
    return context


class Compiler(compiler.Compiler):
    def __init__(self, typing: Any, _: Any, library: Any, *others: Any) -> None:
        if config.DISABLE_JIT:  # Numba's own helpers are then plain Python, and ours cannot be.
            raise RuntimeError(
                "allsvm must compile code for this call, and Numba's compiler is switched off. "
                "Unset NUMBA_DISABLE_JIT for one run. The code is kept, and then runs with it set."
            )
        super().__init__(typing, target(), library, *others)
        state = self.state
        if state.flags.no_cpython_wrapper:
            state.flags.no_compile = True
        else:
            state.library = _EntryCode(target().codegen())
