"""Arithmetic on `Lanes`, and the place of the largest of many numbers.

A number carries its place in the lowest bits of its mantissa, so that one `max` finds both. Numbers
that agree in all the other bits count as equal.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from allsvm.runtime.lanes import Lanes

# A float32 then keeps eight bits of its own.
MOST_PLACES = 2**15
_FLAGS = ("contract", "nnan", "nsz")


def _larger(builder: Any, a: Any, b: Any, flags: tuple[str, ...] = _FLAGS) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b, flags=flags), a, b, flags=flags)


def _in_every_lane(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, count)(None))


def _lane_by_lane(emit: Callable[..., Any]) -> Any:
    """A function of two `Lanes`, of which the second may be one number."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        def of_values(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            left, right = arguments
            if not isinstance(b, Lanes):
                right = _in_every_lane(builder, right, a.count)
            return emit(builder, left, right, flags=_FLAGS)

        return a(a, a if isinstance(b, Lanes) else a.dtype), of_values

    return operation


larger = _lane_by_lane(_larger)
plus, minus = _lane_by_lane(ir.IRBuilder.fadd), _lane_by_lane(ir.IRBuilder.fsub)
times, over = _lane_by_lane(ir.IRBuilder.fmul), _lane_by_lane(ir.IRBuilder.fdiv)


@intrinsic
def with_places(_: Any, lanes: Any, first: Any) -> Any:
    """Marked with the places from `first` on, which is a multiple of their number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.IntType(lanes.dtype.bitwidth)
        kind = ir.VectorType(whole, lanes.count)
        start = _in_every_lane(builder, builder.trunc(arguments[1], whole), lanes.count)
        kept = builder.and_(builder.bitcast(arguments[0], kind), kind([-MOST_PLACES] * kind.count))
        marked = builder.or_(kept, builder.or_(start, kind(list(range(kind.count)))))
        return builder.bitcast(marked, arguments[0].type)

    return lanes(lanes, numba.intp), emit


@intrinsic
def place_of_largest(_: Any, lanes: Any) -> Any:
    """That which `with_places` gave it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, count = arguments[0], lanes.count
        while count := count // 2:
            kind = ir.VectorType(cgutils.int32_t, count)
            halves = (kind(list(range(start, start + count))) for start in (0, count))
            values = _larger(builder, *(builder.shuffle_vector(values, values, h) for h in halves))
        bits = builder.bitcast(values, ir.IntType(lanes.dtype.bitwidth))
        return builder.zext(builder.and_(bits, bits.type(MOST_PLACES - 1)), cgutils.intp_t)

    return numba.intp(lanes), emit
