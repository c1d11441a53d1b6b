"""Several neighbouring units as one value, for kernels that keep their sums in registers.

LLVM vectorises only an innermost loop, so it would load and store each sum again for every row.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from actstore.queries.engine.kernels import widened

_FUSED = ("contract",)


class Lanes(numba.types.Type):  # type: ignore[misc]
    """So many doubles."""

    def __init__(self, count: int) -> None:
        super().__init__(f"Lanes({count})")
        self.count, self.vector = count, ir.VectorType(ir.DoubleType(), count)


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _code(write: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: write(builder, *args)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """To so many numbers at [row, unit] of an array, which are the first three arguments."""
    kind = signature.args[0]
    index = [context.cast(builder, args[n], signature.args[n], numba.intp) for n in (1, 2)]
    array = context.make_array(kind)(context, builder, args[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer()
    )


@intrinsic(prefer_literal=True)
def repeat(context: Any, number: Any, count: Any) -> Any:
    lanes = Lanes(count.literal_value)

    def write(builder: Any, number: Any, _: Any) -> Any:
        first = builder.insert_element(lanes.vector(None), number, cgutils.int32_t(0))
        return builder.shuffle_vector(
            first, first, ir.VectorType(cgutils.int32_t, lanes.count)(None)
        )

    return lanes(numba.float64, count), _code(write)


@intrinsic(prefer_literal=True)
def read(context: Any, like: Any, address: Any, count: Any) -> Any:
    """The values at an address, whose type is that of the array `like`."""
    lanes = Lanes(count.literal_value)

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells = ir.VectorType(context.get_data_type(like.dtype), lanes.count)
        found = builder.load(builder.inttoptr(args[1], cells.as_pointer()), align=1)
        return widened(builder, found, like.dtype)

    return lanes(like, numba.int64, count), call


@intrinsic(prefer_literal=True)
def get(context: Any, array: Any, row: Any, unit: Any, count: Any) -> Any:
    """array[row, unit : unit + count]"""
    lanes = Lanes(count.literal_value)

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, lanes.count), align=8)

    return lanes(array, row, unit, count), call


@intrinsic
def add_to(context: Any, array: Any, row: Any, unit: Any, lanes: Any) -> Any:
    """array[row, unit : unit + count] += lanes"""

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args, lanes.count)
        builder.store(builder.fadd(builder.load(pointer, align=8), args[3]), pointer, align=8)

    return numba.void(array, row, unit, lanes), call


@intrinsic
def count_nans(context: Any, array: Any, row: Any, unit: Any, lanes: Any) -> Any:
    """array[row, unit : unit + count] += isnan(lanes), for int64. Returns them with 0 for NaN."""

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, signature, args, lanes.count)
        counts = builder.load(pointer, align=8)
        is_nan = builder.fcmp_unordered("uno", args[3], args[3])
        builder.store(builder.add(counts, builder.zext(is_nan, counts.type)), pointer, align=8)
        return builder.select(is_nan, lanes.vector(None), args[3])

    return lanes(array, row, unit, lanes), call


@intrinsic
def has_nan(context: Any, lanes: Any) -> Any:
    def write(builder: Any, values: Any) -> Any:
        bits = ir.IntType(lanes.count)
        flags = builder.bitcast(builder.fcmp_unordered("uno", values, values), bits)
        return builder.icmp_unsigned("!=", flags, bits(0))

    return numba.boolean(lanes), _code(write)


@intrinsic
def add(context: Any, a: Any, b: Any) -> Any:
    return a(a, b), _code(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def subtract(context: Any, a: Any, b: Any) -> Any:
    return a(a, b), _code(lambda builder, a, b: builder.fsub(a, b))


@intrinsic
def add_product(context: Any, total: Any, a: Any, b: Any) -> Any:
    def write(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return builder.fadd(total, builder.fmul(a, b, flags=_FUSED), flags=_FUSED)

    return total(total, a, b), _code(write)
