"""Vector registers for compiled code.

Numba vectorises a simple loop, but cannot keep a dozen sums in registers, as a matrix product must.
These are LLVM's portable vectors, two registers wide. Arrays are contiguous and indexed flat, and
no bound is checked.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from allsvm.runtime.processor import PROCESSOR

BYTES = 128 if PROCESSOR.has("avx512bw") else 64
# Whether 16-bit integers multiply faster than floats.
HAS_FAST_PAIRS = PROCESSOR.has("avx2")
SQUARE = 8
_FLAGS = ("contract", "nnan", "nsz")


class Lanes(types.Type):
    """Numbers of one type that fill `BYTES`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def aligned(dtype: np.dtype, *sizes: int) -> list[np.ndarray]:
    """Arrays that begin on cache lines, so that no `load` straddles two.

    They are not cleared: `np.zeros` gives up the GIL, and a thread waits long to get it back.
    """
    line = 64 // dtype.itemsize
    memory = np.empty(sum(sizes) + line * (len(sizes) + 1), dtype)
    first, arrays = -memory.ctypes.data % 64 // dtype.itemsize, []
    for size in sizes:
        arrays.append(memory[first : first + size])
        first += size + -size % line
    return arrays


def _address(context: Any, builder: Any, signature: Any, arguments: Any, first: int = 0) -> Any:
    """That of the array and the index which are the arguments from `first` on."""
    kind, (array, index) = signature.args[first], arguments[first : first + 2]
    if kind.layout != "C":
        raise TypeError(f"Lanes need a C-ordered array, not {kind}.")
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _all(like: Any, value: float) -> Any:
    kind = like.type
    return ir.Constant(kind, [value] * kind.count if isinstance(kind, ir.VectorType) else value)


def _pick(builder: Any, places: Any, *vectors: Any) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(places)), list(places))
    return builder.shuffle_vector(vectors[0], vectors[-1], mask)


def in_every_lane(builder: Any, value: Any, count: int) -> Any:
    """For other intrinsics."""
    empty = ir.Constant(ir.VectorType(value.type, count), ir.Undefined)
    return _pick(builder, [0] * count, builder.insert_element(empty, value, cgutils.int32_t(0)))


def _operation(result: Any, emit: Callable[..., Any], *operands: Any) -> Any:
    return result(*operands), lambda _, builder, __, arguments: emit(builder, *arguments)


@intrinsic
def width(_: Any, array: Any) -> Any:
    """How many of the array's numbers one `load` takes."""
    return _operation(numba.intp, lambda *_: cgutils.intp_t(Lanes(array.dtype).count), array)


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return Lanes(array.dtype)(array), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_value_type(signature.return_type).as_pointer()
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, kind), align=4)

    return Lanes(array.dtype)(array, numba.intp), emit


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """One of the array's numbers, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_address(context, builder, signature, arguments))
        return in_every_lane(builder, value, signature.return_type.count)

    return Lanes(array.dtype)(array, numba.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), 4)

    return numba.void(array, numba.intp, Lanes(array.dtype)), emit


@intrinsic
def transpose(_: Any, source: Any, rows: Any, left: Any, target: Any, at: Any, stride: Any) -> Any:
    """target[at + i·stride + k] ← source[rows[k], left + i], for i and k below `SQUARE`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if source.layout != "C" or rows.layout != "C" or rows.dtype != numba.intp:
            raise TypeError(f"Lanes need C-ordered arrays and intp rows, not {source} and {rows}.")
        kind = ir.VectorType(context.get_value_type(source.dtype), SQUARE).as_pointer()

        matrix, numbers = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 1)
        )

        def line(first: Any, number: Any, step: Any) -> Any:
            return builder.bitcast(builder.gep(first, [builder.mul(number, step)]), kind)

        corner = _address(context, builder, signature, arguments, 3)
        edge, depth = (
            builder.gep(matrix.data, [arguments[2]]),
            builder.extract_value(matrix.shape, 1),
        )
        picked = (builder.load(cgutils.gep(builder, numbers.data, k)) for k in range(SQUARE))
        lines = [builder.load(line(edge, number, depth), align=4) for number in picked]
        # Swaps one bit of the line's number with that bit of the place, for each bit in turn.
        for bit in (1, 2, 4):
            low = [SQUARE + i - bit if i & bit else i for i in range(SQUARE)]
            for k in (k for k in range(SQUARE) if not k & bit):
                pair = lines[k], lines[k + bit]
                lines[k] = _pick(builder, low, *pair)
                lines[k + bit] = _pick(builder, [place + bit for place in low], *pair)
        for i in range(SQUARE):
            builder.store(lines[i], line(corner, cgutils.intp_t(i), arguments[5]), 4)

    whole = numba.intp
    return numba.void(source, rows, whole, target, whole, whole), emit


def _lane_by_lane(emit: Callable[..., Any], of_integers: Callable[..., Any] | None = None) -> Any:
    """A function of two `Lanes`, of which the second may be one number."""

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        def of_values(builder: Any, left: Any, right: Any) -> Any:
            right = right if isinstance(b, Lanes) else in_every_lane(builder, right, a.count)
            if of_integers and isinstance(a.dtype, types.Integer):
                return of_integers(builder, left, right)
            return emit(builder, left, right, flags=_FLAGS)

        return _operation(a, of_values, a, a if isinstance(b, Lanes) else a.dtype)

    return operation


def _extreme(test: str, builder: Any, a: Any, b: Any, flags: tuple[str, ...] = _FLAGS) -> Any:
    return builder.select(builder.fcmp_ordered(test, a, b, flags=flags), a, b, flags=flags)


add, subtract = _lane_by_lane(ir.IRBuilder.fadd, ir.IRBuilder.add), _lane_by_lane(ir.IRBuilder.fsub)
multiply, divide = _lane_by_lane(ir.IRBuilder.fmul), _lane_by_lane(ir.IRBuilder.fdiv)
larger, smaller = _lane_by_lane(partial(_extreme, ">")), _lane_by_lane(partial(_extreme, "<"))


def _without_sign(builder: Any, x: Any, bits: int) -> Any:
    """As integers, which have the order of the floats, with NaN above infinity."""
    given = _as_integers(builder, x, bits)
    return builder.and_(given, _all(given, 2 ** (bits - 1) - 1))


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        return builder.bitcast(_without_sign(builder, x, _bits_of(a)), x.type)

    return _operation(a, emit, a)


@intrinsic
def larger_size(_: Any, a: Any, b: Any) -> Any:
    """max(|a|, |b|), which is NaN if either is."""

    def emit(builder: Any, *both: Any) -> Any:
        x, y = (_without_sign(builder, each, _bits_of(a)) for each in both)
        return builder.bitcast(builder.select(builder.icmp_signed(">", x, y), x, y), both[0].type)

    return _operation(a, emit, a, a)


@intrinsic
def if_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b."""

    def emit(builder: Any, x: Any, y: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, y), *choices)

    return _operation(a, emit, a, a, a, a)


@intrinsic
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a·b. An int32 is a pair of int16, whose two products x86 adds in one instruction."""

    def of_floats(builder: Any, start: Any, left: Any, right: Any) -> Any:
        return builder.fadd(start, builder.fmul(left, right, flags=_FLAGS), flags=_FLAGS)

    def of_pairs(builder: Any, start: Any, *factors: Any) -> Any:
        count = 2 * total.count
        short, long = ir.VectorType(ir.IntType(16), count), ir.VectorType(ir.IntType(32), count)
        products = builder.mul(*(builder.sext(builder.bitcast(x, short), long) for x in factors))
        even, odd = (_pick(builder, range(first, count, 2), products) for first in (0, 1))
        return builder.add(start, builder.add(even, odd))

    emit = of_pairs if total.dtype == numba.int32 else of_floats
    return _operation(total, emit, total, total, total)


@intrinsic
def add_product_by_vnni(_: Any, total: Any, a: Any, b: Any) -> Any:
    """`add_product` of int32, a third faster. It may run only where the processor `HAS_VNNI`."""

    def emit(builder: Any, *operands: Any) -> Any:
        if total.dtype != numba.int32 or not PROCESSOR.has("avx512bw"):
            return operands[0]
        binding.initialize_native_asmparser()
        count, halves = total.count // 2, []
        for first in (0, count):
            parts = [_pick(builder, range(first, first + count), each) for each in operands]
            kind = ir.FunctionType(parts[0].type, [each.type for each in parts])
            # LLVM's own form of it would be refused in code for the whole level.
            halves.append(builder.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", parts, False))
        return _pick(builder, range(total.count), *halves)

    return _operation(total, emit, total, total, total)


@intrinsic
def exponent(_: Any, products: Any, norms: Any, factor: Any) -> Any:
    """products − norms. Whole numbers become float32, times `factor`; floats come scaled."""

    def of_floats(builder: Any, left: Any, right: Any, _: Any) -> Any:
        return builder.fsub(left, right, flags=_FLAGS)

    def of_integers(builder: Any, left: Any, right: Any, scale: Any) -> Any:
        return builder.fmul(builder.sitofp(builder.sub(left, right), scale.type), scale)

    emit = of_integers if isinstance(products.dtype, types.Integer) else of_floats
    return _operation(factor, emit, products, products, factor)


def _near_best_series(n_terms: int) -> list[float]:
    """That of (2^x − 1) / x on [−½, ½], highest power first: Taylor's, economised."""
    series = np.array([math.log(2) ** k / math.factorial(k) for k in range(1, 18)])
    for degree in range(len(series) - 1, n_terms - 1, -1):
        chebyshev = np.polynomial.chebyshev.cheb2poly([0] * degree + [1])
        chebyshev *= 2.0 ** np.arange(degree + 1)
        series = (series - series[degree] / chebyshev[degree] * chebyshev)[:degree]
    return series[::-1].tolist()


# By bits: those of the mantissa, the lowest exponent, and the series. Far tails are clamped, as
# denormal numbers are very slow.
_FORMATS = {32: (23, -60.0, _near_best_series(6)), 64: (52, -200.0, _near_best_series(11))}


def _bits_of(kind: Any) -> int:
    return (kind.dtype if isinstance(kind, Lanes) else kind).bitwidth


def _as_integers(builder: Any, x: Any, bits: int) -> Any:
    one = ir.IntType(bits)
    is_lanes = isinstance(x.type, ir.VectorType)
    return builder.bitcast(x, ir.VectorType(one, x.type.count) if is_lanes else one)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FLAGS), c, flags=_FLAGS)


def _split_power(builder: Any, x: Any, bits: int) -> tuple[Any, Any, Any]:
    """n, r and q, for which 2^x = 2^n (1 + r q). n is shifted to where a float has its exponent."""
    mantissa, lowest, series = _FORMATS[bits]
    x = _extreme(">", builder, x, _all(x, lowest))
    # Adding this rounds a number to a whole one, and leaves that in the lowest bits.
    rounder = _all(x, 1.5 * 2**mantissa)
    whole = builder.fadd(x, rounder)
    rest, value = builder.fsub(x, builder.fsub(whole, rounder)), _all(x, series[0])
    for coefficient in series[1:]:
        value = _multiply_add(builder, value, rest, _all(x, coefficient))
    whole = _as_integers(builder, whole, bits)
    return builder.shl(whole, _all(whole, mantissa)), rest, value


def _scaled(builder: Any, x: Any, shifted: Any, bits: int) -> Any:
    return builder.bitcast(builder.add(_as_integers(builder, x, bits), shifted), x.type)


@intrinsic
def power_of_two(_: Any, power: Any) -> Any:
    """2^min(power, 0), of lanes or of one float. Numba's own `exp` does not vectorise."""
    bits = _bits_of(power)

    def emit(builder: Any, x: Any) -> Any:
        x = _extreme("<", builder, x, _all(x, 0.0))
        whole, rest, slope = _split_power(builder, x, bits)
        return _scaled(builder, _multiply_add(builder, rest, slope, _all(x, 1.0)), whole, bits)

    return _operation(power, emit, power)


@intrinsic
def tanh(_: Any, argument: Any) -> Any:
    """It is ∓m / (2 + m), where m = exp(−2|x|) − 1 is found with no cancellation near zero."""
    bits = _bits_of(argument)

    def emit(builder: Any, x: Any) -> Any:
        given, one = _as_integers(builder, x, bits), _all(x, 1.0)
        sign = builder.and_(given, _all(given, -(2 ** (bits - 1))))
        size = builder.bitcast(builder.xor(given, sign), x.type)
        power = builder.fmul(size, _all(x, -2 / math.log(2)))
        whole, rest, slope = _split_power(builder, power, bits)
        scale = _scaled(builder, one, whole, bits)
        m = _multiply_add(builder, builder.fmul(scale, rest), slope, builder.fsub(scale, one))
        value = _as_integers(builder, builder.fdiv(m, builder.fsub(_all(x, -2.0), m)), bits)
        return builder.bitcast(builder.xor(value, sign), x.type)

    return _operation(argument, emit, argument)
