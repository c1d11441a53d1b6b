"""The index of a dense layer: each unit's highest and lowest values, with their rows.

The manifest does not list it, since an older actstore would drop the entry or keep a stale one.
Instead, every checksum in the file starts from the state of the layer that it was made for.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import crc32c
import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, DamageError, damaged
from actstore.store.format.layout import CHECKSUM, Layout
from actstore.store.format.manifest import LAYERS, LayerSpec
from actstore.store.io.cache import Once, cache, in_order
from actstore.store.io.place import MISSING, Place
from actstore.store.layers.layer import Extremes, Ranked
from actstore.store.layers.shards import BAD_CHECKSUM, longest_run, runs

ENTRY = np.dtype([("row", "<u4"), ("value", "<f4")])
HEADER = struct.Struct("<8sQQ16s")  # MAGIC, the rows covered, the entries in a list, `_state`
MAGIC = b"extremes"
MAX_ENTRIES = 1 << 16
MAX_ROWS = 1 << 31
REMEDY = "`actstore index` makes it anew"

_START = HEADER.size + CHECKSUM.size


def index_key(spec: LayerSpec) -> str:
    """It lies among the shards, because an older actstore deletes no layer with other files."""
    return f"{LAYERS}/{spec.folder}/c/extremes"


def list_length(layout: Layout) -> int:
    """The entries that a new index has for each end of each unit; 0 if the layer gets none."""
    spec, sizes = layout.spec, settings.sizes
    length = int(layout.nbytes / spec.units * sizes.extremes_share) // (2 * ENTRY.itemsize)
    is_fit = spec.kind == "dense" and length >= sizes.fewest_extremes and spec.rows < MAX_ROWS
    return min(length, sizes.most_extremes) if is_fit else 0


def write_index(draft: Path, spec: LayerSpec, length: int, strips: Iterable[Array]) -> None:
    """`strips` are arrays of ENTRY [unit, (highest, lowest), rank], which cover all units."""
    header = HEADER.pack(MAGIC, spec.rows, length, _state(spec, spec.rows))
    with draft.open("wb") as file:
        file.write(header + CHECKSUM.pack(crc32c.crc32c(header)))
        for unit, lists in enumerate(lists for strip in strips for lists in strip):
            content = lists.tobytes()
            file.write(content + _checksum(header, unit, content))


class IndexFile:
    """An open index with a sound header. It is for the first `rows` of the layer: 0 if stale."""

    def __init__(self, place: Place, spec: LayerSpec) -> None:
        most = _START + spec.units * (2 * MAX_ENTRIES * ENTRY.itemsize + CHECKSUM.size)
        self._file = file = place.open(index_key(spec), most)
        self._is_local, self.nbytes = place.is_local, file.downloaded
        start = file.read(0, min(_START, file.size))
        self._header = start[: HEADER.size]
        if start[HEADER.size :] != CHECKSUM.pack(crc32c.crc32c(self._header)):
            raise damaged(file.name, BAD_CHECKSUM)
        magic, rows, length, state = HEADER.unpack(self._header)
        self.rows = rows if (magic, state) == (MAGIC, _state(spec, rows)) else 0
        self.unit_bytes = 2 * length * ENTRY.itemsize + CHECKSUM.size
        if self.rows and file.size != _START + spec.units * self.unit_bytes:
            raise damaged(file.name, "has the wrong size")

    def read(self, units: Array) -> Iterator[Extremes]:
        """Those of some ascending units. Raises a DamageError at the first that is faulty."""
        reads = [partial(self._run, r) for r in runs(units.tolist(), longest_run(self.unit_bytes))]
        for found in (read() for read in reads) if self._is_local else in_order(reads):
            yield from found

    def _run(self, units: range) -> list[Extremes]:
        size = self.unit_bytes
        stored = memoryview(self._file.read(_START + units[0] * size, _START + units.stop * size))
        records = (stored[start : start + size] for start in range(0, len(stored), size))
        return list(map(self._decoded, units, records))

    def _decoded(self, unit: int, record: memoryview) -> Extremes:
        content = record[: -CHECKSUM.size]
        if record[-CHECKSUM.size :] != _checksum(self._header, unit, content):
            raise damaged(self._file.name, BAD_CHECKSUM)
        ends = np.frombuffer(content, ENTRY).reshape(2, -1)
        if ends["row"].max(initial=0) >= self.rows:
            raise damaged(self._file.name, "lists rows that the layer lacks")
        counts = (~np.isnan(ends["value"])).sum(axis=1)
        lists = (end[:count] for end, count in zip(ends, counts, strict=True))
        return Extremes(*(Ranked(each["row"].astype(np.int64), each["value"]) for each in lists))


def open_index(place: Place, spec: LayerSpec) -> IndexFile | None:
    """The index of some first rows of the layer, unless it is missing, damaged or another's."""
    try:
        index = IndexFile(place, spec)
    except ActstoreError:  # a bucket may also answer 403 for a missing file
        return None
    return index if 0 < index.rows <= spec.rows else None


def read_extremes(place: Place, layout: Layout, units: Array) -> Iterator[Extremes]:
    """Those of some ascending units, up to the first for which no index can be trusted."""
    if not list_length(layout):
        return
    spec, opening = layout.spec, partial(open_index, place, layout.spec)
    key = place.identity, index_key(spec), _state(spec, spec.rows)
    index = opening() if place.is_local else cache.get(key, partial(Once, opening, key)).value()
    if index and index.rows == spec.rows:
        with suppress(ActstoreError):  # as in `open_index`, for a file that has gone since
            yield from index.read(units)


def index_fault(place: Place, spec: LayerSpec) -> str | None:
    """What is wrong with a layer's index. To have none, or a stale one, is no fault."""
    try:
        index = IndexFile(place, spec)
    except DamageError as error:
        return None if error.cause == MISSING else f"{error.cause}; {REMEDY}"
    except ActstoreError:  # a bucket's 403
        return None
    try:
        for _ in index.read(np.arange(spec.units if index.rows else 0)):
            pass
    except DamageError as error:
        return f"{error.cause}; {REMEDY}"
    return None


def _state(spec: LayerSpec, rows: int) -> bytes:
    """What tells the first `rows` of a layer from those of all others, its copies included."""
    marks = [number for append in spec.appends if append[0] < rows for number in append]
    numbers = np.array([rows, spec.units, *marks], "<u8")
    return hashlib.sha256(bytes.fromhex(spec.id) + numbers.tobytes()).digest()[:16]


def _checksum(header: bytes, unit: int, content: bytes | memoryview) -> bytes:
    return CHECKSUM.pack(crc32c.crc32c(content, crc32c.crc32c(header + CHECKSUM.pack(unit))))
