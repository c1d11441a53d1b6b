"""The bytes of a sparse shard's tiles, index blocks and directory, as docs/format.md gives them.

Decoding raises a ValueError unless all is within bounds, since compiled code trusts the result.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.store.format.layout import SparseLayout
from actstore.store.layers.shards import Tile
from actstore.store.layers.sparse_tile import SparseTile

MAX_TILE_ENTRIES = 1 << 27
DROPPED = -1.0  # in memory, a weight of attention that is not stored
LENGTH = struct.Struct("<I")

# What the directory says of each chunk, which is a tile or a block of the index. `start` counts the
# shard's entries before a tile, and is the first position in a block.
CHUNK = np.dtype([("start", "<i8"), ("stored", "<u4"), ("size", "<u4"), ("crc32c", "<u4")])


class Block(NamedTuple):
    """Entries of the index by unit. Their positions, unit x shard_rows + row, ascend."""

    positions: Array
    values: Array


class Directory(NamedTuple):
    stamp: bytes
    nonzeros: int
    chunks: Array  # of CHUNK: the tiles, and then the blocks
    missing: Array  # a bit for each row


class Codec(NamedTuple):
    """How one kind of layer turns a tile into bytes and back, and checks what it has read."""

    encode: Callable[[SparseTile, SparseLayout], bytes]
    decode: Callable[[Tile, SparseLayout, int], SparseTile]
    check: Callable[[SparseTile, SparseLayout], None]


def codec_of(layout: SparseLayout) -> Codec:
    if layout.spec.is_attention:
        return Codec(encode_weights, decode_weights, check_weights)
    return Codec(encode_rows, decode_rows, check_rows)


def encode_rows(tile: SparseTile, layout: SparseLayout) -> bytes:
    starts, units = tile.starts.astype("<u4"), tile.units.astype(layout.unit_dtype, copy=False)
    return _join(starts, units, tile.values, np.packbits(tile.missing))


def decode_rows(content: Tile, layout: SparseLayout, rows: int) -> SparseTile:
    """A tile, as views of `content`. Only its lengths are checked; see `check_rows`."""
    starts, units, values, missing = _split(content, 4)
    starts = _array(starts, "<u4", rows + 1)
    units = _array(units, layout.unit_dtype, int(starts[-1]))
    values = _array(values, layout.dtype, len(units))
    missing = np.unpackbits(_array(missing, "u1", ceil_div(rows, 8)), count=rows).view(bool)
    return SparseTile(starts, units, values, missing)


def check_rows(tile: SparseTile, layout: SparseLayout) -> None:
    _check_order(tile)
    _require(int(tile.units.max(initial=0)) < layout.spec.units and is_nonzero(tile.values).all())


def _check_order(tile: SparseTile) -> None:
    starts, units, _, missing = tile
    counts = np.diff(starts.astype(np.int64))
    _require(starts[0] == 0 and counts.min() >= 0 and not counts[missing].any())
    ascends = np.ones(len(units) + 1, bool)
    np.greater(units[1:], units[:-1], out=ascends[1:-1])
    ascends[starts] = True
    _require(ascends.all())


def is_nonzero(values: Array) -> Array:
    """The same as `values != 0`, which is many times slower for float16."""
    return values.view(f"<u{values.itemsize}") << 1 != 0


def encode_weights(tile: SparseTile, layout: SparseLayout) -> bytes:
    """A tile of attention. The bits that say which weights are kept are left out if all are."""
    starts, offsets = tile.starts.astype("<u4"), tile.units.astype(layout.unit_dtype, copy=False)
    if (kept := is_kept(tile.values)).all():
        return _join(starts, offsets, tile.values.ravel(), np.zeros(0, "u1"))
    return _join(starts, offsets, tile.values[kept], np.packbits(kept))


def decode_weights(content: Tile, layout: SparseLayout, rows: int) -> SparseTile:
    starts, offsets, stored, bits = _split(content, 4)
    starts = _array(starts, "<u4", rows + 1)
    offsets = _array(offsets, layout.unit_dtype, int(starts[-1]))
    count = len(offsets) * layout.spec.units
    _require(count <= MAX_TILE_ENTRIES)
    if len(bits):
        kept = np.unpackbits(_array(bits, "u1", ceil_div(count, 8)), count=count).view(bool)
        places, values = np.flatnonzero(kept), np.full(count, DROPPED, layout.dtype)
        values[places] = _array(stored, layout.dtype, len(places))
    else:
        values = _array(stored, layout.dtype, count)
    values = values.reshape(len(offsets), layout.spec.units)
    return SparseTile(starts, offsets, values, starts[1:] == starts[:-1])


def check_weights(tile: SparseTile, layout: SparseLayout) -> None:
    _check_order(tile)
    _require(as_ordered(tile.values).max(initial=0) < as_ordered(np.array(np.inf, layout.dtype)))


def as_ordered(weights: Array) -> Array:
    """Their bits as integers, which have the same order and are quick to compare in float16."""
    return weights.view(f"<i{weights.itemsize}")


def is_kept(weights: Array) -> Array:
    return as_ordered(weights) >= 0


def encode_block(block: Block) -> bytes:
    """Positions are cut at their 16th bit, and the high part is stored once for a run of them."""
    high = block.positions >> 16
    stops = np.append(np.flatnonzero(high[1:] != high[:-1]) + 1, len(high))
    highs, lows = high[stops - 1].astype("<u4"), block.positions.astype("<u2")
    return _join(highs, stops.astype("<u2"), lows, block.values)


def decode_block(content: Tile, layout: SparseLayout) -> Block:
    highs, stops, lows, values = _split(content, 4)
    highs = _array(highs, "<u4", len(highs) // 4).astype(np.int64)
    counts = _array(stops, "<u2", len(highs)).astype(np.int64)
    _require(len(highs) > 0)
    lows = _array(lows, "<u2", int(counts[-1]))
    counts[1:] -= counts[:-1].copy()
    _require(counts.min() > 0)
    return Block((highs << 16).repeat(counts) | lows, _array(values, layout.dtype, len(lows)))


def check_block(block: Block, first: int, stop: int) -> None:
    positions = block.positions
    _require(positions[0] == first and positions[-1] < stop)
    _require((positions[1:] > positions[:-1]).all() and is_nonzero(block.values).all())


def encode_directory(directory: Directory) -> bytes:
    stamp, nonzeros = np.frombuffer(directory.stamp, "u1"), np.array([directory.nonzeros], "<i8")
    return _join(stamp, nonzeros, directory.chunks, directory.missing)


def decode_directory(content: Tile) -> Directory:
    stamp, nonzeros, chunks, missing = _split(content, 4)
    count = int(_array(nonzeros, "<i8", 1)[0])
    chunks = _array(chunks, CHUNK, len(chunks) // CHUNK.itemsize)
    return Directory(bytes(stamp), count, chunks.copy(), np.frombuffer(missing, "u1").copy())


def _join(*arrays: Array) -> bytes:
    """Zarr's vlen-bytes encoding. Each string is padded to keep the next one aligned."""
    pieces: list[Any] = [LENGTH.pack(len(arrays))]
    for array in arrays:
        padding = bytes(-array.nbytes % 4)
        pieces += [LENGTH.pack(array.nbytes + len(padding)), np.ascontiguousarray(array), padding]
    return b"".join(pieces)


def _split(content: Tile, count: int) -> Sequence[Any]:
    content, strings, end = memoryview(content), [], LENGTH.size
    _require(content[:end] == LENGTH.pack(count))
    for _ in range(count):
        start = end + LENGTH.size
        end = start + int.from_bytes(content[end:start], "little")
        strings.append(content[start:end])
    _require(end == len(content))
    return strings


def _array(string: Any, dtype: Any, count: int) -> Array:
    _require(len(string) == ceil_div(count * np.dtype(dtype).itemsize, 4) * 4)
    return np.frombuffer(string, dtype, count)


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("malformed")
