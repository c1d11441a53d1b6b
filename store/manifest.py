"""manifest.json: the list of what a store holds, and its one commit point."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from actstore.store.errors import ActstoreError
from actstore.store.files import replace_file

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LAYERS = "layers.zarr"
TABLES = "tables"

IDENTIFIER = r"\A[A-Za-z_][A-Za-z0-9_]{0,127}\Z"

Name = Annotated[str, msgspec.Meta(pattern=IDENTIFIER)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]
TableName = Literal["tokens", "sentences", "spans"]


class LayerSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A layer's shape and how it is cut up. A shard spans all units."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    folder: Name
    rows: Count
    units: Size
    dtype: Literal["float32", "float16"]
    tile_rows: Size
    tile_units: Size
    tile_rows_per_shard: Size
    compression: Literal["zstd"] | None = None  # only `copy` writes such layers
    provenance: dict[str, Any] = {}


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """One Parquet file of a table."""

    file: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\.parquet\Z")]
    rows: Count
    crc32c: Count


Parts = Annotated[list[Part], msgspec.Meta(min_length=1)]


class ColumnGroup(msgspec.Struct, frozen=True, kw_only=True):
    """Columns that were added to `tokens` later. Their files also hold `token_id`."""

    folder: Name
    names: list[str]
    parts: Parts
    provenance: dict[str, Any] = {}


class Header(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["actstore"]
    version: int


class Manifest(Header, frozen=True, kw_only=True):
    finished: bool
    rows: Count
    tables: dict[TableName, Parts]
    columns: list[ColumnGroup] = []
    layers: dict[Name, LayerSpec]
    provenance: dict[str, Any]


def as_json(provenance: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(provenance or {}), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ActstoreError(f"`provenance` must be a dict of JSON values: {error}.") from None


def is_store(root: Path) -> bool:
    try:
        msgspec.json.decode((root / MANIFEST).read_bytes(), type=Header)
    except (OSError, msgspec.DecodeError):
        return False
    return True


def commit(root: Path, manifest: Manifest) -> None:
    """Make visible all that `manifest` lists, which must be on the disk already."""
    replace_file(root / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
