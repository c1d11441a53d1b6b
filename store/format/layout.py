"""Where each tile of a layer lies, and the Zarr v3 metadata that says so to other readers."""

import json
import struct
import uuid
from pathlib import Path
from typing import Any

import crc32c
import numpy as np

from actstore.common import settings
from actstore.common.arrays import ceil_div
from actstore.store.format.manifest import LAYERS, LayerSpec

SHARD_BYTES = 128 << 20

ZSTD_LEVEL = 3

ALIGNMENT = 64
CHECKSUM = struct.Struct("<I")
MAGIC = b"actstore"
STAMP = struct.Struct("<8s16sQQQ")


def plan_layer(name: str, units: int, dtype: Any, provenance: dict[str, Any]) -> LayerSpec:
    """The spec of a new, empty layer."""
    # Equal strips leave almost no padding: 200 units make two of 100, not 128 and 72.
    tile_units = ceil_div(units, ceil_div(units, settings.sizes.tile_units))
    per_shard = SHARD_BYTES // (settings.sizes.tile_rows * units * np.dtype(dtype).itemsize)
    return LayerSpec(
        id=uuid.uuid4().hex,
        folder=name,
        rows=0,
        units=units,
        dtype=dtype,
        tile_rows=settings.sizes.tile_rows,
        tile_units=tile_units,
        tile_rows_per_shard=min(max(per_shard, 1), settings.sizes.tile_rows_per_shard),
        provenance=provenance,
    )


class Layout:
    """Offsets in a shard file: a stamp, tiles in row-major order at a stride, and Zarr's index.

    A *band* is one row of tiles, and a *strip* one column of tiles.
    """

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        self.spec = spec
        self.root = root
        self.folder = root / LAYERS / spec.folder
        self.metadata_key = f"{LAYERS}/{spec.folder}/zarr.json"
        self.dtype = np.dtype(spec.dtype).newbyteorder("<")
        self.strips = ceil_div(spec.units, spec.tile_units)
        self.shard_rows = spec.tile_rows * spec.tile_rows_per_shard
        self.row_bytes = spec.tile_units * self.dtype.itemsize
        self.tile_bytes = spec.tile_rows * self.row_bytes
        self.stride = ceil_div(self.tile_bytes + CHECKSUM.size, ALIGNMENT) * ALIGNMENT
        self.nbytes = spec.rows * spec.units * self.dtype.itemsize  # of the values alone
        self.index_bytes = spec.tile_rows_per_shard * self.strips * 16 + CHECKSUM.size

    def path(self, shard: int) -> Path:
        return self.folder / "c" / str(shard) / "0"

    def key(self, shard: int) -> str:
        """A shard's path within the store."""
        return self.path(shard).relative_to(self.root).as_posix()

    @property
    def shards(self) -> int:
        return ceil_div(self.spec.rows, self.shard_rows)

    def tokens(self, shard: int, band: int | None = None) -> range:
        """The committed rows of a shard, or of one of its bands."""
        first = shard * self.shard_rows + (band or 0) * self.spec.tile_rows
        rows = self.shard_rows if band is None else self.spec.tile_rows
        return range(first, min(first + rows, self.spec.rows))

    def bands(self, shard: int) -> int:
        return ceil_div(len(self.tokens(shard)), self.spec.tile_rows)

    def offset(self, band: int, strip: int) -> int:
        return ALIGNMENT + (band * self.strips + strip) * self.stride

    def bands_held(self, size: int) -> int:
        """The bands in a shard file of `size` bytes, or 0 if no shard has that size.

        They may be more than a manifest lists: a writer can replace a partial shard with a longer.
        """
        bands, rest = divmod(size - ALIGNMENT - self.index_bytes, self.strips * self.stride)
        return bands if not rest and 0 < bands <= self.spec.tile_rows_per_shard else 0

    def stamp(self, shard: int, rows: int = 0) -> bytes:
        """A shard's first bytes. Checksums alone would accept a sound shard in the wrong place,
        or one from before an append, whose padding would pass for rows. 0 `rows` says nothing."""
        return STAMP.pack(MAGIC, bytes.fromhex(self.spec.id), shard, rows, self.mark(shard))

    def mark(self, shard: int) -> int:
        """The random number of the last append that wrote to this shard, or 0."""
        end = (shard + 1) * self.shard_rows
        return next((mark for first, mark in reversed(self.spec.appends) if first < end), 0)

    def index(self, bands: int) -> bytes:
        """The last bytes of an uncompressed shard that holds `bands` rows of tiles."""
        starts = ALIGNMENT + np.arange(bands * self.strips) * self.stride
        return self.index_of(starts, self.tile_bytes + CHECKSUM.size)

    def index_of(self, starts: Any, sizes: Any) -> bytes:
        entries = np.full((self.spec.tile_rows_per_shard * self.strips, 2), 2**64 - 1, "<u8")
        entries[: len(starts), 0] = starts
        entries[: len(starts), 1] = sizes
        content = entries.tobytes()
        return content + CHECKSUM.pack(crc32c.crc32c(content))

    def zarr_json(self, rows: int) -> bytes:
        return json.dumps(self.zarr_metadata(rows), indent=2).encode()

    def zarr_metadata(self, rows: int) -> dict[str, Any]:
        spec = self.spec
        codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
        zstd = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}
        sharding = {
            "chunk_shape": [spec.tile_rows, spec.tile_units],
            "codecs": [codecs[0], zstd, codecs[1]] if spec.compression else codecs,
            "index_codecs": codecs,
            "index_location": "end",
        }
        shard_shape = [self.shard_rows, self.strips * spec.tile_units]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [rows, spec.units],
            "data_type": spec.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": "NaN",
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            # xarray wants dimensions of different lengths to have different names.
            "dimension_names": ["token", f"unit_{spec.units}"],
            "attributes": {},
        }
