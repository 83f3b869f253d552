"""The place of the largest of many numbers, in vector registers.

A number carries its place in the lowest bits of its mantissa, so that one `max` finds both. Numbers
that agree in all the other bits count as equal.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from allsvm.runtime.lanes import in_every_lane

# A float32 then keeps eight bits of its own.
MOST_PLACES = 2**15


@intrinsic
def with_places(_: Any, lanes: Any, first: Any) -> Any:
    """Marked with the places from `first` on, which is a multiple of their number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = ir.IntType(lanes.dtype.bitwidth)
        kind = ir.VectorType(whole, lanes.count)
        start = in_every_lane(builder, builder.trunc(arguments[1], whole), lanes.count)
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
            a, b = (builder.shuffle_vector(values, values, half) for half in halves)
            values = builder.select(builder.fcmp_ordered(">", a, b), a, b)
        bits = builder.bitcast(values, ir.IntType(lanes.dtype.bitwidth))
        return builder.zext(builder.and_(bits, bits.type(MOST_PLACES - 1)), cgutils.intp_t)

    return numba.intp(lanes), emit
