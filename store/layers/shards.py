"""What the shards of all kinds share: stamps, compression, and reading tiles in runs."""

import itertools
from collections.abc import Iterable, Iterator

import crc32c
import pyarrow as pa

from actstore.common.errors import DamageError, damaged
from actstore.store.format.layout import CHECKSUM, STAMP, ZSTD_LEVEL, Layout

RUN_BYTES = 8 << 20
BAD_CHECKSUM = "fails its checksum"

Tile = bytes | memoryview


def longest_run(tile_bytes: int) -> int:
    """How many neighbouring tiles are read with one request."""
    return max(RUN_BYTES // tile_bytes, 1)


def runs(numbers: Iterable[int], longest: int) -> Iterator[range]:
    """Ascending numbers, as runs of neighbours."""
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        for start in run[::longest]:
            yield range(start, min(start + longest, run[-1] + 1))


def encode_tile(content: bytes, compression: str | None) -> bytes:
    """A tile as it is stored: perhaps compressed, and then followed by its checksum."""
    if compression:
        content = pa.Codec(compression, ZSTD_LEVEL).compress(content, asbytes=True)
    return content + CHECKSUM.pack(crc32c.crc32c(content))


def decode_tile(stored: memoryview, compression: str | None, size: int) -> Tile | None:
    """The `size` bytes of a stored tile, or None if it is damaged."""
    content = stored[: -CHECKSUM.size]
    if CHECKSUM.pack(crc32c.crc32c(content)) != stored[-CHECKSUM.size :]:
        return None
    if not compression:
        return content
    try:  # into a buffer of the tile's size, whatever the data claims
        return pa.decompress(content, size, compression, asbytes=True)
    except (OSError, pa.ArrowException):
        return None


def check_stamp(layout: Layout, number: int, name: object, head: bytes) -> None:
    *identity, rows, mark = STAMP.unpack_from(head)
    if identity != [*STAMP.unpack(layout.stamp(number))[:3]]:
        raise damaged(name, "belongs to another layer or position, or was overwritten")
    if 0 < rows < len(layout.tokens(number)):
        raise damaged(name, "is older than the manifest, and lacks rows that were appended")
    if rows <= len(layout.tokens(number)) and mark != layout.mark(number):
        raise damaged(name, "has the rows that were appended to another copy of the store")


def bad_tile(
    layout: Layout, number: int, name: object, band: int, problem: str = BAD_CHECKSUM
) -> DamageError:
    tokens = layout.tokens(number, band)
    return damaged(name, f"{problem} in tokens {tokens.start} to {tokens.stop - 1}")
