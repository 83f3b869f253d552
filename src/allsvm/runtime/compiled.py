"""The one decorator that turns a function into machine code."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from allsvm.runtime.dispatchers import Callee, Entry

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
    """Load its machine code on first use, or compile and keep it. It runs without the GIL.

    `reorder` lets sums be reordered, which a dot product needs to vectorise. An `inner` function
    is called only from compiled code, and is copied into its callers unless `inline` is false.
    Only one that `allocates` may make an array: counting references slows both the code and its
    compiling. Unless it `sees_nan`, it may take every number to be one.
    """
    liberties = _EXACT_ORDER | {"reassoc"} if reorder else _EXACT_ORDER
    options: dict[str, Any] = {
        "nopython": True,
        "nogil": True,
        "error_model": "numpy",
        "fastmath": liberties - {"nnan"} if sees_nan else liberties,
        "no_cfunc_wrapper": True,
        "forceinline": inner and inline,
        "_nrt": allocates,
    }

    def decorate(plain: Callable[..., Any]) -> Any:
        return (Callee if inner else Entry)(plain, options)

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


class CompileNotice(event.Listener):
    """Explains the wait, once, to somebody at a terminal or in a notebook."""

    said = False

    def on_start(self, started: Any) -> None:
        if self.said or not isinstance(started.data["dispatcher"], Entry) or sys.stderr is None:
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            CompileNotice.said = True
            notice = "allsvm: compiling code for this kind of fit. Later runs skip this wait."
            print(notice, file=sys.stderr, flush=True)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", CompileNotice())
