"""The one decorator that turns a function into machine code."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from allsvm.runtime.code_cache import CodeCache

# Fused multiply-adds and vector min/max, but no reordering: `exp` relies on the order of its sums.
_EXACT_ORDER = {"contract", "nnan", "nsz"}


def compiled(
    function: Callable[..., Any] | None = None,
    *,
    reorder: bool = False,
    inner: bool = False,
    inline: bool = True,
    allocates: bool = False,
    sees_nan: bool = False,
) -> Any:
    """Compile on first use, without the GIL, and keep the result on disk where that is possible.

    `reorder` lets sums be reordered, which a dot product needs to vectorise. An `inner` function
    is called only from compiled code, and is copied into its callers unless `inline` is false.
    Only one that `allocates` may make an array: counting references slows both the code and its
    compiling. Unless it `sees_nan`, it may take every number to be one.
    """
    liberties = _EXACT_ORDER | {"reassoc"} if reorder else _EXACT_ORDER
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": liberties - {"nnan"} if sees_nan else liberties,
        "no_cpython_wrapper": inner,
        "no_cfunc_wrapper": True,
        "forceinline": inner and inline,
        "_nrt": allocates,
    }

    def decorate(plain: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(plain)
        with suppress(RuntimeError):  # No folder can be written.
            dispatcher._cache = CodeCache(plain)
        return dispatcher

    return decorate if function is None else decorate(function)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading entry `index` of a contiguous array, without waiting for it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, numba.intp), emit


class _CompileNotice(event.Listener):
    """Explains the wait, once, to somebody at a terminal."""

    said = False

    def on_start(self, started: Any) -> None:
        ours = started.data["dispatcher"].py_func.__module__.startswith("allsvm.")
        if ours and not self.said and sys.stderr is not None and sys.stderr.isatty():
            self.said = True
            print("allsvm: compiling for this processor; later runs skip this.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
