"""Products of short vectors, for compiled code. Numba's own loops are slow to start and to end.

Arrays are contiguous and indexed flat, no bound is checked, and a length is a multiple of `TILE`.
Sums are in float64, in an order that does not depend on where the arrays lie in memory.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 8
ROTATION = 2 + 2 * TILE
_VECTOR, _FLAGS = ir.VectorType(ir.DoubleType(), TILE), ("contract", "nnan", "nsz")
_ZEROS, _whole = ir.Constant(_VECTOR, [0.0] * TILE), cgutils.intp_t


class _Run:
    """Emits the reading and writing of an array, from the index that is the next argument on."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any, at: int) -> None:
        kind, self.builder = signature.args[at], builder
        if kind.layout != "C":
            raise TypeError(f"Vectors need a C-ordered array, not {kind}.")
        data = context.make_array(kind)(context, builder, arguments[at]).data
        self.first, self.element = builder.gep(data, [arguments[at + 1]]), data.type.pointee

    def address(self, index: Any, offset: int = 0) -> Any:
        return self.builder.gep(self.first, [self.builder.add(index, _whole(offset))])

    def load(self, index: Any, offset: int = 0) -> Any:
        kind = ir.VectorType(self.element, TILE).as_pointer()
        vector = self.builder.load(self.builder.bitcast(self.address(index, offset), kind), align=4)
        return vector if vector.type == _VECTOR else self.builder.fpext(vector, _VECTOR)

    def store(self, index: Any, offset: int, vector: Any) -> None:
        address = self.builder.bitcast(self.address(index, offset), _VECTOR.as_pointer())
        self.builder.store(vector, address, align=4)


def _shuffled(builder: Any, vector: Any, places: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, TILE), places)
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, number: Any) -> Any:
    return _shuffled(builder, builder.insert_element(_ZEROS, number, _whole(0)), [0] * TILE)


def _plus_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=_FLAGS), flags=_FLAGS)


def _accumulate(builder: Any, slot: Any, a: Any, b: Any) -> None:
    builder.store(_plus_product(builder, builder.load(slot), a, b), slot)


def _steps(builder: Any, start: Any, stop: Any, step: int) -> Any:
    return cgutils.for_range_slice(builder, start, stop, _whole(step))


@intrinsic
def dot(_: Any, a: Any, i: Any, b: Any, j: Any, length: Any) -> Any:
    """a[i : i + length] · b[j : j + length]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (_Run(context, builder, signature, arguments, at) for at in (0, 2))
        sums = [cgutils.alloca_once_value(builder, _ZEROS) for _ in range(4)]
        in_fours = builder.and_(arguments[4], _whole(-4 * TILE))
        with builder.if_then(builder.icmp_signed(">", in_fours, _whole(0))):
            with _steps(builder, _whole(0), in_fours, 4 * TILE) as (k, _):
                for n, slot in enumerate(sums):
                    _accumulate(builder, slot, left.load(k, n * TILE), right.load(k, n * TILE))
            halves = (builder.fadd(*map(builder.load, pair)) for pair in (sums[:2], sums[2:]))
            builder.store(builder.fadd(*halves), sums[0])
        with _steps(builder, in_fours, arguments[4], TILE) as (k, _):
            _accumulate(builder, sums[0], left.load(k), right.load(k))
        total = builder.load(sums[0])
        for bit in (4, 2, 1):
            total = builder.fadd(total, _shuffled(builder, total, [n ^ bit for n in range(TILE)]))
        return builder.extract_element(total, _whole(0))

    return numba.float64(a, numba.intp, b, numba.intp, numba.intp), emit


@intrinsic
def add_multiple(_: Any, a: Any, i: Any, b: Any, j: Any, length: Any, factor: Any) -> Any:
    """a[i : i + length] += factor × b[j : j + length]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (_Run(context, builder, signature, arguments, at) for at in (0, 2))
        factors = _spread(builder, arguments[5])
        with _steps(builder, _whole(0), arguments[4], TILE) as (k, _):
            target.store(k, 0, _plus_product(builder, target.load(k), factors, source.load(k)))

    return numba.void(a, numba.intp, b, numba.intp, numba.intp, numba.float64), emit


@intrinsic
def set_multiple(_: Any, a: Any, i: Any, b: Any, j: Any, factor: Any) -> Any:
    """a[i : i + TILE] ← factor × b[j : j + TILE]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (_Run(context, builder, signature, arguments, at) for at in (0, 2))
        product = builder.fmul(_spread(builder, arguments[4]), source.load(_whole(0)))
        target.store(_whole(0), 0, product)

    return numba.void(a, numba.intp, b, numba.intp, numba.float64), emit


@intrinsic
def tile_product(_: Any, out: Any, at: Any, a: Any, i: Any, b: Any, j: Any, depth: Any) -> Any:
    """out[at:] ← AᵀB, where A is a[i:] and B is b[j:], each as `depth` lines of `TILE` numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, left, right = (_Run(context, builder, signature, arguments, at) for at in (0, 2, 4))
        sums = [cgutils.alloca_once_value(builder, _ZEROS) for _ in range(TILE)]
        with _steps(builder, _whole(0), builder.mul(arguments[6], _whole(TILE)), TILE) as (k, _):
            line = right.load(k)
            for n, slot in enumerate(sums):
                _accumulate(builder, slot, _spread(builder, builder.load(left.address(k, n))), line)
        for n, slot in enumerate(sums):
            target.store(_whole(0), n * TILE, builder.load(slot))

    whole = numba.intp
    return numba.void(out, whole, a, whole, b, whole, whole), emit


@intrinsic
def tile_solve(_: Any, out: Any, at: Any, upper: Any, i: Any) -> Any:
    """out[at:] ← U⁻ᵀ out[at:], for square tiles. U is upper[i:], with its diagonal inverted."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, factor = (_Run(context, builder, signature, arguments, at) for at in (0, 2))
        lines = [target.load(_whole(0), n * TILE) for n in range(TILE)]

        def entry(m: int, n: int) -> Any:
            return _spread(builder, builder.load(factor.address(_whole(0), m * TILE + n)))

        for m in range(TILE):
            solved = builder.fmul(lines[m], entry(m, m))
            target.store(_whole(0), m * TILE, solved)
            for n in range(m + 1, TILE):
                lines[n] = _plus_product(builder, lines[n], builder.fneg(solved), entry(m, n))

    return numba.void(out, numba.intp, upper, numba.intp), emit


@intrinsic
def tile_rotate(
    _: Any,
    panel: Any,
    i: Any,
    vectors: Any,
    j: Any,
    rotations: Any,
    k: Any,
    depth: Any,
    stride: Any,
) -> Any:
    """Mix `TILE` pieces of vectors, `stride` apart, into `depth` lines of a panel.

    Each line has `ROTATION` numbers: a factor for before and one for after, and for each vector the
    share of the line that it loses, and the share of it that the line then gains.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lines, pieces, shares = (
            _Run(context, builder, signature, arguments, at) for at in (0, 2, 4)
        )
        places = [builder.mul(arguments[7], _whole(n)) for n in range(TILE)]
        slots = [cgutils.alloca_once_value(builder, pieces.load(place)) for place in places]
        with _steps(builder, _whole(0), arguments[6], 1) as (row, _):
            at, first = builder.mul(row, _whole(TILE)), builder.mul(row, _whole(ROTATION))
            before, after, *mixing = (
                _spread(builder, builder.load(shares.address(first, n))) for n in range(ROTATION)
            )
            line = builder.fmul(lines.load(at), before)
            for slot, lost, gained in zip(slots, mixing[::2], mixing[1::2], strict=True):
                _accumulate(builder, slot, builder.fneg(lost), line)
                line = _plus_product(builder, line, gained, builder.load(slot))
            lines.store(at, 0, builder.fmul(line, after))
        for place, slot in zip(places, slots, strict=True):
            pieces.store(place, 0, builder.load(slot))

    whole = numba.intp
    return numba.void(panel, whole, vectors, whole, rotations, whole, whole, whole), emit
