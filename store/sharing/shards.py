"""Making the shards of a layer's copy, each on its own, so that a copy can resume at any."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import crc32c
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from actstore.store.errors import ActstoreError, DamageError
from actstore.store.layer import Array, Layer
from actstore.store.layout import ALIGNMENT, CHECKSUM, ZSTD_LEVEL, Layout, plan_layer
from actstore.store.manifest import LayerSpec
from actstore.store.places.base import Place
from actstore.store.shard_file import ShardFile
from actstore.store.sharing.privacy import scrubbed

READ_BYTES = 32 << 20


def digest(*values: Any) -> str:
    found = hashlib.sha256()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        found.update(np.ascontiguousarray(value).data if is_array else json.dumps(value).encode())
    return found.hexdigest()[:32]


class LayerCopy:
    """Some ascending `rows` (None for all) and `units` of a layer, perhaps stored another way."""

    def __init__(
        self, source: Layer, rows: Array | None, units: Array, dtype: str | None, compress: bool
    ) -> None:
        self.source, self._rows, self._units = source, rows, units
        self.spec = self._plan(dtype or source.spec.dtype, compress)
        self.layout = Layout(Path(), self.spec)

    def _plan(self, dtype: str, compress: bool) -> LayerSpec:
        old, units = self.source.spec, self._units
        spec = replace(old, folder=self.source.name, provenance=scrubbed(old.provenance))
        if len(units) < old.units:
            earlier = old.provenance.get("original_units")
            is_usable = isinstance(earlier, list) and len(earlier) == old.units
            numbers = [earlier[unit] for unit in units] if is_usable else units.tolist()  # type: ignore[index]
            spec = replace(spec, provenance={**spec.provenance, "original_units": numbers})
        if len(units) < old.units or dtype != old.dtype:
            spec = plan_layer(spec.folder, len(units), dtype, spec.provenance)
        rows = old.rows if self._rows is None else len(self._rows)
        spec = replace(spec, id=old.id, rows=rows, compression="zstd" if compress else None)
        if replace(spec, folder=old.folder, provenance=old.provenance) == old:
            return spec
        # The same for the same request, so that a second run knows its shards by their stamps.
        shape = dtype, compress, spec.tile_rows, spec.tile_units, spec.tile_rows_per_shard
        return replace(spec, id=digest(old.id, old.rows, shape, units, self._rows))

    def is_at(self, place: Place, number: int) -> bool:
        try:
            ShardFile(place, self.layout, number).check_index()
        except DamageError:
            return False
        return True

    def write(self, number: int, draft: Path, advance: Callable[[float], None]) -> None:
        layout, starts, sizes, end = self.layout, [], [], ALIGNMENT
        codec = pa.Codec("zstd", ZSTD_LEVEL) if self.spec.compression else None
        with draft.open("wb") as file:
            file.write(layout.stamp(number))
            for tile in self._tiles(number, advance):
                content = tile.reshape(-1).view(np.uint8).data
                padding = bytes(layout.tile_bytes - len(content))
                if codec:
                    content, padding = codec.compress(b"".join([content, padding]), True), b""
                starts.append(file.seek(end))
                file.write(content)
                file.seek(len(padding), 1)  # a hole
                file.write(CHECKSUM.pack(crc32c.crc32c(padding, crc32c.crc32c(content))))
                sizes.append(file.tell() - end)
                end += sizes[-1] if codec else layout.stride
            file.seek(end)
            file.write(layout.index_of(starts, sizes))

    def _tiles(self, number: int, advance: Callable[[float], None]) -> Iterator[Array]:
        """In the order of the file, with padding on the right but not below."""
        layout, width = self.layout, self.spec.tile_units
        step = max(READ_BYTES // (4 * self.spec.tile_rows * width), 1) * width
        for band in range(layout.bands(number)):
            span = layout.tokens(number, band)
            rows = np.arange(span.start, span.stop)
            rows = rows if self._rows is None else self._rows[rows]
            for first in range(0, self.spec.units, step):
                block = self._converted(rows, self._units[first : first + step])
                for start in range(0, block.shape[1], width):
                    tile = block[:, start : start + width]
                    yield np.pad(tile, [(0, 0), (0, width - tile.shape[1])])
                advance(block.size)

    def _converted(self, rows: Array, units: Array) -> Array:
        values = self.source.read(rows, units)
        if self.spec.dtype == "float32":
            return values
        with np.errstate(over="ignore"):
            block = values.astype(self.layout.dtype)
        if (is_infinite := block.view(np.uint16) & 0x7FFF == 0x7C00).any():
            row, unit = np.argwhere(is_infinite)[0]
            raise ActstoreError(
                f"Layer {self.source.name} has the value {values[row, unit]:g} at token "
                f"{rows[row]}, unit {units[unit]}, and float16 holds only up to 65504. Delete "
                "the unfinished copy, and leave out --dtype or that unit."
            )
        return block
