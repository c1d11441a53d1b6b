"""Where each tile of a layer lies, and the Zarr v3 metadata that says so to other readers."""

import hashlib
import json
import math
import struct
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import crc32c
import numpy as np
from msgspec.structs import replace

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.store.format.encodings import ENCODINGS
from actstore.store.format.manifest import LAYERS, Held, LayerSpec

SHARD_BYTES = 128 << 20
SPARSE_BANDS = 64  # in a shard, which at 32 non-zeros a token then has about 100 MB
FEWEST_BANDS = 8  # that a shard of a small partial layer has room for

ZSTD_LEVEL = 3

ALIGNMENT = 64
CHECKSUM = struct.Struct("<I")
MAGIC = b"actstore"
STAMP = struct.Struct("<8s16sQQQ")
TOKEN_IDS = "token_ids"  # the file in a partial layer's folder that lists its tokens
TOKEN_ID = np.dtype("<i8")
SPECIAL = -(2**31)  # in attention, the offset of the key that stands for all special tokens
TILE_WEIGHTS = 1 << 21  # that a tile of attention is meant to hold, at most

_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC32C = {"name": "crc32c"}


def plan_layer(
    name: str, units: int, dtype: Any, provenance: dict[str, Any], sparse: bool = False
) -> LayerSpec:
    """The spec of a new, empty layer. A sparse one takes float32 for bfloat16 and int8."""
    dtype = ENCODINGS[dtype].floats.name if sparse else dtype
    tile_units, bands = (SparseLayout if sparse else DenseLayout).plan(units, dtype)
    return LayerSpec(
        id=uuid.uuid4().hex,
        folder=name,
        kind="sparse" if sparse else "dense",
        rows=0,
        units=units,
        dtype=dtype,
        tile_rows=settings.sizes.tile_rows,
        tile_units=tile_units,
        tile_rows_per_shard=min(max(bands, 1), settings.sizes.tile_rows_per_shard),
        provenance=provenance,
    )


def plan_attention(
    name: str, heads: int, dtype: Any, provenance: dict[str, Any], keys: float
) -> LayerSpec:
    """The spec of a new layer of attention, in tiles that suit tokens with so many keys."""
    fitting = max(int(TILE_WEIGHTS / heads / keys), 1)
    tile_rows = math.gcd(settings.sizes.tile_rows, 1 << fitting.bit_length() - 1)
    spec = plan_layer(name, heads, dtype, provenance, sparse=True)
    return replace(spec, kind="attention", tile_rows=tile_rows)


def plan_partial(spec: LayerSpec, token_ids: Array, rows: int) -> LayerSpec:
    """The spec for these ascending tokens of a store of `rows`, in tiles that they nearly fill."""
    bands, tile_rows = equal_bands(len(token_ids) or settings.sizes.tile_rows)
    bands = min(spec.tile_rows_per_shard, max(bands, FEWEST_BANDS))
    held = held_of(token_ids)
    if spec.is_attention:  # whose tiles are low already, and have no padding
        return replace(spec, rows=rows, held=held)
    return replace(spec, rows=rows, held=held, tile_rows=tile_rows, tile_rows_per_shard=bands)


def equal_bands(rows: int) -> tuple[int, int]:
    """The fewest bands that hold so many rows, and the least height that they can have."""
    bands = ceil_div(rows, settings.sizes.tile_rows)
    return bands, ceil_div(rows, bands)


def held_of(token_ids: Array) -> Held:
    return Held(rows=len(token_ids), sha256=hashlib.sha256(encode_ids(token_ids)).hexdigest())


def encode_ids(token_ids: Array) -> bytes:
    return token_ids.astype(TOKEN_ID, copy=False).tobytes()


def layout_of(root: Path, spec: LayerSpec) -> "Layout":
    layouts: dict[str, Callable[[Path, LayerSpec], Layout]]
    layouts = {"dense": DenseLayout, "sparse": SparseLayout, "attention": AttentionLayout}
    return layouts[spec.kind](root, spec)


class Layout(ABC):
    """How any kind of layer is cut into shards: files with a stamp, tiles, and Zarr's index.

    A *band* is one row of tiles, and a *strip* one column of tiles. Its `spec` and all its rows
    are those that are stored, which in a partial layer are not the store's tokens.
    """

    nbytes: int  # of the uncompressed layer, without padding; 0 if that is not known yet
    tile_bytes: int  # on average
    tokens_per_zarr_row = 1

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        self.spec, self._is_partial = spec.stored, spec.is_partial
        self.root = root
        self.folder = root / LAYERS / spec.folder
        self.metadata_key = f"{LAYERS}/{spec.folder}/zarr.json"
        self.token_ids_key = f"{LAYERS}/{spec.folder}/{TOKEN_IDS}"
        self.encoding = ENCODINGS[spec.dtype]
        self.dtype = self.encoding.floats  # of its values once they are decoded
        self.strips = ceil_div(spec.units, spec.tile_units)
        self.shard_rows = spec.tile_rows * spec.tile_rows_per_shard
        self.index_bytes = spec.tile_rows_per_shard * self.strips * 16 + CHECKSUM.size

    @abstractmethod
    def limits(self) -> list[tuple[str, int, int]]:
        """The sizes that a manifest may not exaggerate: what is counted, the count, the most."""

    @abstractmethod
    def _zarr_array(self) -> "ZarrArray": ...

    def path(self, shard: int) -> Path:
        return self.folder / "c" / str(shard) / "0"

    def key(self, shard: int) -> str:
        """A shard's path within the store."""
        return f"{LAYERS}/{self.spec.folder}/c/{shard}/0"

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

    def stamp(self, shard: int, rows: int = 0) -> bytes:
        """A shard's first bytes. Checksums alone would accept a sound shard in the wrong place,
        or one from before an append, whose padding would pass for rows. 0 `rows` says nothing."""
        return STAMP.pack(MAGIC, bytes.fromhex(self.spec.id), shard, rows, self.mark(shard))

    def mark(self, shard: int) -> int:
        """The random number of the last append that wrote to this shard, or 0."""
        end = (shard + 1) * self.shard_rows
        return next((mark for first, mark in reversed(self.spec.appends) if first < end), 0)

    def index_of(self, starts: Any, sizes: Any) -> bytes:
        entries = np.full((self.spec.tile_rows_per_shard * self.strips, 2), 2**64 - 1, "<u8")
        entries[: len(starts), 0] = starts
        entries[: len(starts), 1] = sizes
        content = entries.tobytes()
        return content + CHECKSUM.pack(crc32c.crc32c(content))

    def zarr_json(self, rows: int) -> bytes:
        return json.dumps(self.zarr_metadata(rows), indent=2).encode()

    def zarr_metadata(self, rows: int) -> dict[str, Any]:
        array = self._zarr_array()
        zstd = {"name": "zstd", "configuration": {"level": ZSTD_LEVEL, "checksum": False}}
        sharding = {
            "chunk_shape": array.tile_shape,
            "codecs": [array.codec, *([zstd] if self.spec.compression else []), _CRC32C],
            "index_codecs": [_BYTES, _CRC32C],
            "index_location": "end",
        }
        height, width = array.tile_shape
        if self._is_partial:  # so that xarray pairs its rows with no other array's
            array.dimensions[0] += f"_{self.spec.id[:12]}"
        shard_shape = [height * self.spec.tile_rows_per_shard, width * self.strips]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [ceil_div(rows, self.tokens_per_zarr_row), array.width],
            "data_type": array.data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": array.fill_value,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": array.dimensions,
            "attributes": {},
        }


class ZarrArray(NamedTuple):
    """What differs between the Zarr arrays of two kinds of layer."""

    width: int
    tile_shape: list[int]
    data_type: str
    fill_value: str | int
    codec: dict[str, Any]
    dimensions: list[str]  # xarray wants those of different lengths to have different names


class DenseLayout(Layout):
    """Tiles of every value, which lie in row-major order at a fixed stride."""

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        super().__init__(root, spec)
        size, extra = self.encoding.cell.itemsize, self.encoding.extra_cells
        self.row_cells = spec.tile_units + extra  # in a row of a tile
        self.row_bytes = self.row_cells * size
        self.width = self.strips * self.row_cells if extra else spec.units  # of the Zarr array
        self.tile_bytes = spec.tile_rows * self.row_bytes
        self.stride = ceil_div(self.tile_bytes + CHECKSUM.size, ALIGNMENT) * ALIGNMENT
        self.nbytes = self.spec.rows * self.width * size

    @staticmethod
    def plan(units: int, dtype: Any) -> tuple[int, int]:
        """The units of a new layer's tiles, and the bands of its shards."""
        # Equal strips leave almost no padding: 200 units make two of 100, not 128 and 72.
        tile_units = ceil_div(units, ceil_div(units, settings.sizes.tile_units))
        band_bytes = settings.sizes.tile_rows * units * ENCODINGS[dtype].cell.itemsize
        return tile_units, SHARD_BYTES // band_bytes

    def offset(self, band: int, strip: int) -> int:
        return ALIGNMENT + (band * self.strips + strip) * self.stride

    def bands_held(self, size: int) -> int:
        """The bands in a shard file of `size` bytes, or 0 if no shard has that size.

        They may be more than a manifest lists: a writer can replace a partial shard with a longer.
        """
        bands, rest = divmod(size - ALIGNMENT - self.index_bytes, self.strips * self.stride)
        return bands if not rest and 0 < bands <= self.spec.tile_rows_per_shard else 0

    def index(self, bands: int) -> bytes:
        """The last bytes of an uncompressed shard that holds `bands` rows of tiles."""
        starts = ALIGNMENT + np.arange(bands * self.strips) * self.stride
        return self.index_of(starts, self.tile_bytes + CHECKSUM.size)

    def limits(self) -> list[tuple[str, int, int]]:
        return [
            ("units in a tile", self.spec.tile_units, self.encoding.most_units),
            ("bytes in a tile", self.tile_bytes, 1 << 26),
            ("bytes in a shard", self.offset(self.spec.tile_rows_per_shard, 0), 1 << 37),
        ]

    def _zarr_array(self) -> ZarrArray:
        spec, encoding = self.spec, self.encoding
        columns = f"{spec.dtype}_cell" if spec.is_encoded else "unit"
        tile, dimensions = [spec.tile_rows, self.row_cells], ["token", f"{columns}_{self.width}"]
        cell = encoding.cell.name
        return ZarrArray(self.width, tile, cell, encoding.fill_value, _BYTES, dimensions)


class SparseLayout(Layout):
    """Tiles that span all units and hold only their non-zeros, each as four strings of bytes."""

    has_index = True  # by unit
    unit_dtype: np.dtype[Any]

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        super().__init__(root, spec)
        spec = self.spec
        self.tokens_per_zarr_row = spec.tile_rows
        self.unit_dtype = np.dtype("<u2" if spec.units <= 1 << 16 else "<u4")
        self.entry_bytes = self.unit_dtype.itemsize + self.dtype.itemsize
        self.row_entries = spec.units  # at most
        by_row = (spec.nonzeros or 0) * self.entry_bytes + 4 * spec.rows
        by_unit = (spec.nonzeros or 0) * (2 + self.dtype.itemsize)
        self.nbytes = 0 if spec.nonzeros is None else by_row + by_unit
        self.tile_bytes = max(by_row * spec.tile_rows // max(spec.rows, spec.tile_rows), 1)

    @staticmethod
    def plan(units: int, dtype: Any) -> tuple[int, int]:
        """The units of a new layer's tiles, and the bands of its shards."""
        return units, SPARSE_BANDS

    def limits(self) -> list[tuple[str, int, int]]:
        spec = self.spec
        return [
            ("strips", self.strips, 1),
            ("rows in a shard", self.shard_rows, 1 << 24),
            ("non-zeros", spec.nonzeros or 0, spec.rows * self.row_entries),
        ]

    def _zarr_array(self) -> ZarrArray:
        codec = {"name": "vlen-bytes", "configuration": {}}
        dimensions = [f"tile_{self.spec.tile_rows}", "field"]
        return ZarrArray(4, [1, 4], "variable_length_bytes", "", codec, dimensions)


class AttentionLayout(SparseLayout):
    """Its entries are pairs of a token and a key, each with a weight for each head."""

    has_index = False

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        super().__init__(root, spec)
        spec = self.spec
        self.unit_dtype, self.row_entries = np.dtype("<i4"), 1 << 24
        self.entry_bytes = 4 + ceil_div(spec.units, 8) + spec.units * self.dtype.itemsize
        self.nbytes = spec.size or 0
        self.tile_bytes = max(self.nbytes * spec.tile_rows // max(spec.rows, spec.tile_rows), 1)
