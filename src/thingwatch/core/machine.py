"""Single machine instructions that Numba has no words for.

Numba is imported inside each function, since only a run that compiles calls them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from thingwatch.core.jit import Bytes, Records, intrinsic

_WORD = ir.IntType(64)
CACHE_LINE, VECTOR = 64, 32  # bytes


def _loader(size: int, big_endian: bool) -> Callable[[Bytes, int], int]:
    """An unaligned load of an unsigned number. NUMBA_BOUNDSCHECK=1 checks both of its ends."""

    def load(_: Any, data: Any, at: Any) -> Any:
        from numba.core import cgutils, types

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(signature.args[0])(context, builder, arguments[0])
            at = arguments[1]
            if context.enable_boundscheck:
                for end in (at, builder.add(at, _WORD(size - 1))):
                    cgutils.do_boundscheck(context, builder, end, array.nitems)
            pointer = builder.bitcast(
                builder.gep(array.data, [at]), ir.IntType(8 * size).as_pointer()
            )
            value = builder.load(pointer, align=1)
            return builder.zext(builder.bswap(value) if big_endian else value, _WORD)

        return types.int64(data, types.int64), emit

    return intrinsic(load)


u8 = _loader(1, big_endian=False)
be16, be32, be64 = (_loader(size, big_endian=True) for size in (2, 4, 8))
le16, le32, le64 = (_loader(size, big_endian=False) for size in (2, 4, 8))


def _copy_bytes(_: Any, target: Any, data: Any) -> Any:
    from numba.core import cgutils, types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, source = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        if context.enable_boundscheck:
            cgutils.do_boundscheck(
                context, builder, source.nitems, builder.add(to.nitems, _WORD(1))
            )
        cgutils.raw_memmove(builder, to.data, source.data, source.nitems, 1)
        return context.get_dummy_value()

    return types.none(target, data), emit


# Copy all of the second array to the start of the first.
copy_bytes: Callable[[Bytes, Bytes], None] = intrinsic(_copy_bytes)


def _find_byte(_: Any, data: Any, at: Any, byte: Any) -> Any:
    from numba.core import cgutils, types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        at, end = arguments[1], array.nitems
        at = builder.select(builder.icmp_unsigned("<", at, end), at, end)
        pointer = cgutils.voidptr_t
        shape = ir.FunctionType(pointer, [pointer, cgutils.int32_t, _WORD])
        memchr = cgutils.get_or_insert_function(builder.module, shape, "memchr")
        byte = builder.trunc(arguments[2], cgutils.int32_t)
        found = builder.call(memchr, [builder.gep(array.data, [at]), byte, builder.sub(end, at)])
        offset = builder.sub(builder.ptrtoint(found, _WORD), builder.ptrtoint(array.data, _WORD))
        return builder.select(cgutils.is_null(builder, found), end, offset)

    return types.int64(data, types.int64, types.int64), emit


# Where a byte next stands in an array from an offset on, or else the array's length.
find_byte: Callable[[Bytes, int, int], int] = intrinsic(_find_byte)


def _which_are(_: Any, data: Any, at: Any, byte: Any) -> Any:
    from numba.core import cgutils, types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        if context.enable_boundscheck:
            for end in (arguments[1], builder.add(arguments[1], _WORD(VECTOR - 1))):
                cgutils.do_boundscheck(context, builder, end, array.nitems)
        vector, place = ir.VectorType(ir.IntType(8), VECTOR), ir.IntType(32)
        pointer = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        one = builder.insert_element(vector(None), arguments[2], place(0))
        wanted = builder.shuffle_vector(one, one, ir.VectorType(place, VECTOR)(None))
        same = builder.icmp_unsigned("==", builder.load(pointer, align=1), wanted)
        return builder.zext(builder.bitcast(same, ir.IntType(VECTOR)), _WORD)

    return types.int64(data, types.int64, types.uint8), emit


# A bit for each of the VECTOR bytes from an offset on that equals a byte.
which_are: Callable[[Bytes, int, int], int] = intrinsic(_which_are)


def _lowest_bit(_: Any, bits: Any) -> Any:
    from numba.core import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(False))

    return types.int64(types.int64), emit


# The place of the lowest bit that is set.
lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)


def _prefetch(_: Any, array: Any, at: Any) -> Any:
    from numba.core import cgutils, types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # to read, keep, data
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, *(each.type for each in options)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        last = [size - 1] if CACHE_LINE % size else []  # such a row may begin anywhere in a line
        for offset in (*range(0, size, CACHE_LINE), *last):
            builder.call(function, [builder.gep(pointer, [_WORD(offset)]), *options])
        return context.get_dummy_value()

    return types.none(array, types.int64), emit


# Start to fetch an array's row into the cache, without waiting for it.
prefetch: Callable[[Records, int], None] = intrinsic(_prefetch)


def _add_all(_: Any, sums: Any, values: Any) -> Any:
    from numba.core import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), sums.nitems).as_pointer()
        to, source = (
            builder.bitcast(context.make_array(sums)(context, builder, each).data, vector)
            for each in arguments
        )
        total = builder.fadd(builder.load(to, align=8), builder.load(source, align=8))
        builder.store(total, to, align=8)
        return context.get_dummy_value()

    return (types.none(sums, values), emit) if sums == values else None


# Add one record's field of doubles to another's, several to an instruction.
add_all: Callable[[Records, Records], None] = intrinsic(_add_all)


def _folded_product(_: Any, left: Any, right: Any) -> Any:
    from numba.core import types

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(factor, wide) for factor in arguments))
        high = builder.lshr(product, wide(64))
        return builder.xor(builder.trunc(high, _WORD), builder.trunc(product, _WORD))

    return types.int64(types.int64, types.int64), emit


# The two halves of a 128-bit product, XORed: the mixing step of our hashes.
folded_product: Callable[[int, int], int] = intrinsic(_folded_product)
