"""Compiling expressions to machine code: one loop over rows that reads each element once."""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import binding, ir

from actstore.common.machine_code import compile_function
from actstore.queries.vectors.expression import Column, Constant, Element, Expression
from actstore.queries.vectors.folds import Fold
from actstore.queries.vectors.instructions import (
    DOUBLES,
    FLAGS,
    LANES,
    NEVER,
    Instructions,
    Value,
    broadcast,
    splat,
)
from actstore.queries.vectors.int8_rows import Int8Row

ROWS_AHEAD = 4  # that are prefetched

_LONG, _INT, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_SCALARS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_lock = threading.Lock()


class Signature(NamedTuple):
    """All that the machine code depends on."""

    outputs: tuple[Expression, ...]
    itemsizes: tuple[int, ...]  # of the floats in each input vector
    mode: str  # what is done with the outputs: "store", "add" to a group's sums, or "fold"
    folds: tuple[str, ...]  # for each output "count", "sum", "max", "min" or "argmax"
    out_itemsize: int
    bfloat16: tuple[int, ...] = ()  # the input vectors whose two bytes are no float16
    int8: tuple[tuple[int, int], ...] = ()  # those that lie in int8 tiles, with the tiles' widths
    checks: bool = True  # if not, it takes every number for finite and none for NULL


class Arguments(NamedTuple):
    """Those of a kernel. All but the first three are the addresses of C-ordered arrays."""

    rows: Any
    segments: Any  # runs of elements that lie side by side in every input vector
    width: Any
    table: Any  # int64 [segment, (first element, count, byte offset in each vector...)]
    addresses: Any  # int64 [vector, row], with 0 for a NULL vector
    columns: Any  # float64 [column, row]
    constants: Any  # float64
    missing: Any  # NaNs, which are read in place of a NULL vector
    irregular: Any  # bool [row]: whether only DuckDB can say what the row's outputs are
    out: Any  # by mode: [output, row, element], [group, element], or [output, (value, count), row]
    groups: Any  # int64 [row], to add
    nulls: Any  # int64 [group, element], to add


@functools.cache
def reads_half() -> bool:
    """Whether this processor converts float16 itself."""
    features = binding.get_host_cpu_features()
    return bool(features.get("f16c")) or binding.get_process_triple().startswith(
        ("arm64", "aarch64")
    )


def compile_kernel(signature: Signature) -> Callable[..., None]:
    """A function of `Arguments`, which runs without Python's lock."""
    with _lock:  # the threads of a query ask at once, and only the first should compile
        return cached_kernel(signature)


@functools.lru_cache(256)
def cached_kernel(signature: Signature) -> Callable[..., None]:
    return compile_function(str(_Kernel(signature).module), len(Arguments._fields))


class _Kernel:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self.module = ir.Module()
        type = ir.FunctionType(ir.VoidType(), [_LONG] * len(Arguments._fields))
        function = ir.Function(self.module, type, "kernel")
        self._given = given = Arguments(*function.args)
        self._builder = b = ir.IRBuilder(function.append_basic_block())
        self._irregular = b.alloca(FLAGS)
        self._folds = [
            Fold(b, *pair) for pair in zip(signature.folds, signature.outputs, strict=False)
        ]
        # The last few elements of a segment pass through these.
        self._padded = [
            b.ptrtoint(b.alloca(DOUBLES), _LONG) for _ in range(len(signature.itemsizes) + 1)
        ]
        self._int8 = {vector: Int8Row(b, width) for vector, width in signature.int8}
        with self._loop(given.rows) as row:
            self._row(row)
        b.ret_void()

    def _row(self, row: Any) -> None:
        b, given = self._builder, self._given
        b.store(NEVER, self._irregular)
        for fold in self._folds:
            fold.start()
        last = b.sub(given.rows, _LONG(1))
        ahead = b.add(row, _LONG(ROWS_AHEAD))
        ahead = b.select(b.icmp_signed("<", ahead, last), ahead, last)
        vectors = range(len(self._signature.itemsizes))
        now, soon = (
            [self._item(given.addresses, n, given.rows, at) for n in vectors] for at in (row, ahead)
        )
        with self._loop(given.segments) as segment:
            entry = b.mul(segment, _LONG(2 + len(vectors)))
            first, count, *offsets = (
                self._item(given.table, 1, entry, _LONG(n)) for n in range(2 + len(vectors))
            )
            starts = [self._start(n, now[n], soon[n], offsets[n], count) for n in vectors]
            whole = b.and_(count, _LONG(-LANES))
            with self._loop(whole, LANES) as element:
                for n, address in enumerate(self._at(list(map(b.add, soon, offsets)), element)):
                    if n not in self._int8:
                        self._prefetch(address)
                self._lanes(row, b.add(first, element), self._at(starts, element), None)
            with b.if_then(b.icmp_signed("<", whole, count)):
                rest = b.sub(count, whole)
                for source, padded, size in zip(
                    self._at(starts, whole), self._padded, self._signature.itemsizes, strict=False
                ):
                    b.store(ir.Constant(DOUBLES, None), b.inttoptr(padded, DOUBLES.as_pointer()))
                    self._copy(padded, source, rest, size)
                self._lanes(row, b.add(first, whole), self._padded, rest)
        is_irregular = b.zext(self._any(b.load(self._irregular)), _BYTE)
        b.store(is_irregular, b.inttoptr(b.add(given.irregular, row), _BYTE.as_pointer()))
        results = (result for fold in self._folds for result in fold.finish())
        for number, result in enumerate(results):
            b.store(result, self._pointer(given.out, number, given.rows, row, ir.DoubleType()))

    def _start(self, vector: int, address: Any, ahead: Any, offset: Any, count: Any) -> Any:
        """Where the floats of a segment are, in the row at `address`. Those of int8 are made."""
        b = self._builder
        is_null = b.icmp_signed("==", address, _LONG(0))
        if (row := self._int8.get(vector)) is None:
            return b.select(is_null, self._given.missing, b.add(address, offset))
        tile, column = row.split(offset)
        for line in row.cache_lines:
            self._prefetch(b.add(b.add(ahead, tile), _LONG(line)))
        with b.if_then(b.not_(is_null), likely=True):
            cells = b.add(address, tile)
            with self._loop(count, LANES) as element:
                row.scale(cells, b.add(column, element))
            row.restore_outliers(cells)
        return b.select(is_null, self._given.missing, row.address(column))

    def _lanes(self, row: Any, first: Any, addresses: list[Any], count: Any) -> None:
        """Compute LANES elements from the element `first` on, or only `count` of them."""
        b, given, signature = self._builder, self._given, self._signature

        def leaf(node: Element | Column | Constant) -> Value:
            if isinstance(node, Element) and node.vector in signature.bfloat16:
                type, words = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(_INT, LANES)
                data = b.load(b.inttoptr(addresses[node.vector], type.as_pointer()), align=1)
                data = b.shl(b.zext(data, words), splat(words, 16))
                data = b.bitcast(data, ir.VectorType(_SCALARS[4], LANES))
            elif isinstance(node, Element):
                type = ir.VectorType(_SCALARS[signature.itemsizes[node.vector]], LANES)
                data = b.load(b.inttoptr(addresses[node.vector], type.as_pointer()), align=1)
            elif isinstance(node, Column):
                data = broadcast(
                    b, self._item(given.columns, node.column, given.rows, row, ir.DoubleType())
                )
            else:
                data = broadcast(
                    b, self._item(given.constants, 0, row, _LONG(node.constant), ir.DoubleType())
                )
            null = b.fcmp_unordered("uno", data, data) if signature.checks else NEVER
            value = Value(data, null, NEVER)
            if data.type == DOUBLES:  # layers hold no infinities, but other inputs may
                value = emit.checked(value, node.type)
            return value._replace(data=emit.convert(data, node.type))

        emit = Instructions(b, leaf)
        lanes = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
        live = (
            b.not_(NEVER)
            if count is None
            else b.icmp_signed("<", lanes, broadcast(b, b.trunc(count, _INT)))
        )
        for number, output in enumerate(signature.outputs):
            data, null, irregular = emit.value(output)
            if signature.checks:
                b.store(b.or_(b.load(self._irregular), b.and_(irregular, live)), self._irregular)
            if signature.mode == "fold":
                places = b.add(lanes, broadcast(b, b.trunc(first, _INT)))
                self._folds[number].add(emit, data, b.and_(live, b.not_(null)), places)
            elif signature.mode == "add":
                start = b.add(b.mul(self._item(given.groups, 0, row, row), given.width), first)
                self._add(
                    given.out,
                    start,
                    b.select(null, splat(DOUBLES, 0), emit.convert(data, "DOUBLE")),
                    count,
                )
                with b.if_then(self._any(b.and_(null, live)), likely=False):
                    self._add(given.nulls, start, b.zext(null, ir.VectorType(_LONG, LANES)), count)
            else:
                size = signature.out_itemsize
                data = emit.convert(data, "DOUBLE" if size == 8 else "FLOAT")
                start = b.add(
                    b.mul(b.add(b.mul(given.rows, _LONG(number)), row), given.width), first
                )
                self._store(
                    b.add(given.out, b.mul(start, _LONG(size))),
                    b.select(null, splat(data.type, math.nan), data),
                    count,
                    size,
                )

    def _add(self, array: Any, start: Any, values: Any, count: Any) -> None:
        """Add `values`, or `count` of them, to the items of 8 bytes from array[start] on."""
        b = self._builder
        source = target = b.add(array, b.mul(start, _LONG(8)))
        if count is not None:
            self._copy(source := self._padded[-1], target, count, 8)
        before = b.load(b.inttoptr(source, values.type.as_pointer()), align=1)
        self._store(target, (b.fadd if values.type == DOUBLES else b.add)(before, values), count, 8)

    def _store(self, target: Any, values: Any, count: Any, size: int) -> None:
        spot = target if count is None else self._padded[-1]
        self._builder.store(values, self._builder.inttoptr(spot, values.type.as_pointer()), align=1)
        if count is not None:
            self._copy(target, spot, count, size)

    def _any(self, flags: Any) -> Any:
        bits = self._builder.bitcast(flags, ir.IntType(LANES))
        return self._builder.icmp_unsigned("!=", bits, bits.type(0))

    @contextmanager
    def _loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        b = self._builder
        before, test, body, after = b.block, *(b.append_basic_block() for _ in range(3))
        b.branch(test)
        b.position_at_end(test)
        index = b.phi(_LONG)
        index.add_incoming(_LONG(0), before)
        b.cbranch(b.icmp_signed("<", index, stop), body, after)
        b.position_at_end(body)
        yield index
        index.add_incoming(b.add(index, _LONG(step)), b.block)
        b.branch(test)
        b.position_at_end(after)

    def _at(self, starts: list[Any], element: Any) -> list[Any]:
        """The address of an element in each vector."""
        b, sizes = self._builder, self._signature.itemsizes
        return [
            b.add(start, b.mul(element, _LONG(size)))
            for start, size in zip(starts, sizes, strict=True)
        ]

    def _pointer(self, array: Any, line: int, length: Any, item: Any, type: Any) -> Any:
        b = self._builder
        place = b.add(b.mul(length, _LONG(line)), item)
        return b.inttoptr(b.add(array, b.mul(place, _LONG(8))), type.as_pointer())

    def _item(self, array: Any, line: int, length: Any, item: Any, type: Any = _LONG) -> Any:
        """array[line, item], of items with 8 bytes. The kernel never writes to these arrays."""
        value = self._builder.load(self._pointer(array, line, length, item, type))
        value.set_metadata("invariant.load", self.module.add_metadata([]))
        return value

    def _copy(self, target: Any, source: Any, count: Any, size: int) -> None:
        b, pointer = self._builder, _BYTE.as_pointer()
        copy = self.module.declare_intrinsic("llvm.memcpy", [pointer, pointer, _LONG])
        ends = b.inttoptr(target, pointer), b.inttoptr(source, pointer)
        b.call(copy, [*ends, b.mul(count, _LONG(size)), ir.IntType(1)(0)])

    def _prefetch(self, address: Any) -> None:
        b, pointer = self._builder, _BYTE.as_pointer()
        type = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        prefetch = self.module.declare_intrinsic("llvm.prefetch", [pointer], type)
        b.call(prefetch, [b.inttoptr(address, pointer), *map(_INT, (0, 2, 1))])
