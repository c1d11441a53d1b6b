"""manifest.json: the list of what a store holds, and its one commit point."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from actstore.common.errors import ActstoreError

FORMAT_VERSION = 2  # the newest; a store has the oldest that can describe it
MANIFEST = "manifest.json"
CARD = "README.md"
LAYERS = "layers.zarr"
TABLES = "tables"
UNITS = "units"  # a table in SQL; the folders of its stored columns in TABLES begin with this
ATTENTION = "attention"  # a table in SQL, and the kind of the layers behind it
ATTENTION_SUFFIX = "_attention"  # ends their names; the table calls them by the rest
UNFINISHED = "unfinished"  # in TABLES: the columns of an unfinished capture

MAX_MANIFEST_BYTES = 64 << 20
MAX_UNITS = 1 << 22
MAX_NESTING = 100
MAX_PROVENANCE_NESTING = MAX_NESTING - 4  # the deepest lies in capture.layers.<name>

IDENTIFIER = r"\A[A-Za-z_][A-Za-z0-9_]{0,127}\Z"

Name = Annotated[str, msgspec.Meta(pattern=IDENTIFIER)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]
TableName = Literal["tokens", "sentences", "spans"]


class Held(msgspec.Struct, frozen=True, kw_only=True):
    """The tokens of a partial layer: how many there are, and the checksum of their ids."""

    rows: Count
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Rounding(msgspec.Struct, frozen=True, kw_only=True):
    """How far some values were moved by storing them as int8."""

    values: Count = 0
    rms: Annotated[float, msgspec.Meta(ge=0)] = 0  # the root mean square of the errors
    largest: Annotated[float, msgspec.Meta(ge=0)] = 0

    def beside(self, other: "Rounding") -> "Rounding":
        """That of these values and other ones together."""
        values = self.values + other.values
        sizes = (each.rms * math.sqrt(each.values / max(values, 1)) for each in (self, other))
        largest = max(self.largest, other.largest)
        return Rounding(values=values, rms=math.hypot(*sizes), largest=largest)

    def then(self, again: "Rounding") -> "Rounding":
        """That of values which were rounded a second time, taken to be independent."""
        rms, largest = math.hypot(self.rms, again.rms), self.largest + again.largest
        return Rounding(values=again.values or self.values, rms=rms, largest=largest)


class LayerSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A layer's shape and how it is cut up. A shard spans all units."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    folder: Name
    kind: Literal["dense", "sparse", "attention"] = "dense"
    rows: Count
    held: Held | msgspec.UnsetType = msgspec.UNSET  # if it has values for only some of the rows
    units: Size
    nonzeros: Count | None = None  # of a sparse layer, or attention's pairs, once it is written
    size: Count | msgspec.UnsetType = msgspec.UNSET  # attention's bytes; until then a guess
    dtype: Literal["float32", "float16", "bfloat16", "int8"]
    rounding: Rounding | msgspec.UnsetType = msgspec.UNSET  # if it is or was stored as int8
    tile_rows: Size
    tile_units: Size
    tile_rows_per_shard: Size
    compression: Literal["zstd"] | None = None  # only `copy` writes such layers
    # The first row of each append, and a random mark that tells it from an append to a copy.
    appends: tuple[tuple[Count, Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]], ...] = ()
    provenance: dict[str, Any] = {}
    unit_columns: "list[ColumnGroup] | msgspec.UnsetType" = msgspec.UNSET

    @property
    def is_partial(self) -> bool:
        return self.held is not msgspec.UNSET

    @property
    def is_attention(self) -> bool:
        return self.kind == ATTENTION

    @property
    def is_encoded(self) -> bool:
        """Whether its type is none of Zarr's floats. Only a dense layer's may be."""
        return self.dtype in ("bfloat16", "int8")

    @property
    def error(self) -> Rounding:
        return Rounding() if self.rounding is msgspec.UNSET else self.rounding

    def with_error(self, rounding: Rounding) -> "LayerSpec":
        return msgspec.structs.replace(self, rounding=rounding) if rounding.values else self

    @property
    def stored(self) -> "LayerSpec":
        """The layer that its shards make up, which has a row for each token that it holds."""
        if self.held is msgspec.UNSET:
            return self
        return msgspec.structs.replace(self, rows=self.held.rows, held=msgspec.UNSET)

    @property
    def unit_groups(self) -> "list[ColumnGroup]":
        """The groups of columns that were stored for its units, such as their labels."""
        return [] if self.unit_columns is msgspec.UNSET else self.unit_columns


class Part(msgspec.Struct, frozen=True, kw_only=True):
    """One Parquet file of a table."""

    file: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]+\.parquet\Z")]
    rows: Count
    crc32c: Count


Parts = Annotated[list[Part], msgspec.Meta(min_length=1)]


class ColumnGroup(msgspec.Struct, frozen=True, kw_only=True):
    """Columns added to `tokens` or to a layer's units. Their files also hold that key."""

    folder: Name
    names: list[str]
    parts: Parts
    provenance: dict[str, Any] = {}


class Segment(msgspec.Struct, frozen=True, kw_only=True):
    """Rows of an unfinished capture that are done: one shard of each layer, and their columns."""

    number: Count
    input_crc32c: Count  # of all that the model had been given by its end
    columns: Part | None = None


class Unfinished(msgspec.Struct, frozen=True, kw_only=True):
    """A capture that has not covered all tokens yet. No query sees any of it."""

    segment_rows: Size
    layers: dict[Name, LayerSpec]
    columns: dict[str, str]  # the name of each, by what it holds
    provenance: dict[str, Any]
    segments: list[Segment] = []
    # With partial layers, the first token of each segment. `segment_rows` then counts held rows.
    starts: list[Count] | msgspec.UnsetType = msgspec.UNSET

    def span(self, number: int, rows: int) -> range:
        """The tokens of a segment, in a store of `rows`."""
        first, stop, *_ = *self.first_tokens(rows)[number : number + 2], rows, rows
        return range(first, stop)

    def first_tokens(self, rows: int) -> Sequence[int]:
        """Where each segment starts, in a store of `rows`."""
        return range(0, rows, self.segment_rows) if self.starts is msgspec.UNSET else self.starts

    def done(self, rows: int) -> int:
        return sum(len(self.span(segment.number, rows)) for segment in self.segments)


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
    capture: Unfinished | None = None
    writer: str | msgspec.UnsetType = msgspec.UNSET  # on S3, the run that committed last

    @property
    def needed_version(self) -> int:
        """The oldest format version whose readers would understand all that the store holds."""
        is_plain = not any(
            spec.kind != "dense" or spec.is_partial or spec.is_encoded for spec in self.layer_specs
        )
        return 1 if is_plain and not self.unit_groups else 2

    @property
    def unfinished(self) -> list[str]:
        """The layers and columns that a capture has begun."""
        return [*self.capture.layers, *self.capture.columns.values()] if self.capture else []

    @property
    def added_columns(self) -> list[str]:
        return [name for group in self.columns for name in group.names]

    @property
    def layer_specs(self) -> list[LayerSpec]:
        """The layers, with those that a capture has begun."""
        return [*self.layers.values(), *(self.capture.layers.values() if self.capture else [])]

    @property
    def layer_folders(self) -> list[str]:
        return [spec.folder for spec in self.layer_specs]

    @property
    def table_parts(self) -> list[tuple[str, list[Part]]]:
        """The folder and the files of each table and each group of added columns."""
        groups = *self.columns, *self.unit_groups
        return [*self.tables.items(), *((group.folder, group.parts) for group in groups)]

    @property
    def unit_groups(self) -> list[ColumnGroup]:
        return [group for spec in self.layers.values() for group in spec.unit_groups]

    def notes(self, key: str) -> list[dict[str, Any]]:
        """The entries of a list in the provenance, such as "copies" or "appended"."""
        notes = self.provenance.get(key)
        return [note for note in notes if isinstance(note, dict)] if isinstance(notes, list) else []


def without_columns(groups: list[ColumnGroup], names: Sequence[str]) -> list[ColumnGroup]:
    """The groups without these names, and without any group that is left with none."""
    gone = {name.lower() for name in names}
    left = ((group, [name for name in group.names if name.lower() not in gone]) for group in groups)
    return [msgspec.structs.replace(group, names=kept) for group, kept in left if kept]


def as_json(provenance: Mapping[str, Any] | None) -> dict[str, Any]:
    """A copy of `provenance` in plain JSON values. What no manifest could hold is refused."""
    try:
        text = json.dumps(dict(provenance or {}), allow_nan=False, ensure_ascii=False)
        size, notes = len(text.encode()), json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise ActstoreError(f"`provenance` must be a dict of JSON values: {error}.") from None
    if size > MAX_MANIFEST_BYTES or nesting(notes) > MAX_PROVENANCE_NESTING:
        raise ActstoreError(
            f"`provenance` has {size:,} bytes and is nested {nesting(notes)} deep. A store takes "
            f"up to {MAX_MANIFEST_BYTES:,} bytes and {MAX_PROVENANCE_NESTING} levels. Keep the "
            "details in a file of their own."
        )
    return notes


def nesting(value: Any) -> int:
    """How many levels of dicts and lists a JSON value has."""
    depth, level = 0, [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
        depth += 1
    return depth


def is_store(root: Path) -> bool:
    try:
        msgspec.json.decode((root / MANIFEST).read_bytes(), type=Header)
    except (OSError, msgspec.DecodeError):
        return False
    return True
