"""One committed state of a store."""

import copy
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError, damaged, unknown
from actstore.store.format.manifest import ATTENTION_SUFFIX, ColumnGroup, Manifest, Part, TableName
from actstore.store.format.names import RESERVED
from actstore.store.format.validation import read_manifest, repeated
from actstore.store.io import locate
from actstore.store.io.place import Place
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import Layer
from actstore.store.tables.part import PartFile, part_files
from actstore.store.tables.table import Files, Table
from actstore.store.tables.unit_columns import shared_schema

_NO_TOKENS = pa.schema({"token_id": pa.int64()})  # before the first commit


class Store:
    """What the manifest listed when this object was made. Making one reads nothing else."""

    def __init__(self, where: Path | Place, draft: Manifest | None = None) -> None:
        """A writer gives a `draft` to read what it has written and not yet committed."""
        self.place = place = locate(where)
        self.root: Any = place.root  # a Path, or for a remote store only a text for messages
        self.manifest = manifest = draft or read_manifest(place)
        self.all_layers = {
            name: open_layer(place, name, spec) for name, spec in manifest.layers.items()
        }
        # Those with a vector for each token, and the others by their names in the table `attention`
        self.layers = {
            n: layer for n, layer in self.all_layers.items() if not layer.spec.is_attention
        }
        self.attention = {
            name.removesuffix(ATTENTION_SUFFIX): layer
            for name, layer in self.all_layers.items()
            if layer.spec.is_attention
        }
        self._tables: dict[TableName, Table] = {}

    def with_attention(self) -> "Store":
        """The same store whose `layers` are all of them, for work on files and not on values."""
        store = copy.copy(self)
        store.layers = self.all_layers
        return store

    def layer(self, name: str) -> Layer:
        """Find a layer by its name, ignoring case as SQL does."""
        for layer in self.layers.values():
            if layer.name.lower() == str(name).lower():
                return layer
        self.refuse_unfinished(name)
        raise unknown("layer", name, self.layers)

    def refuse_unfinished(self, name: str) -> None:
        if str(name).lower() in map(str.lower, self.manifest.unfinished):
            raise ActstoreError(
                f"{name!r} belongs to an unfinished capture in {self.root}. Wait for it to end, or "
                "run it again to resume it."
            )

    def schema(self, table: TableName) -> pa.Schema:
        return self.table(table).schema

    def table(self, name: TableName) -> Table:
        """A lazy table that can be scanned any number of times."""
        if name not in self._tables:
            groups = self.manifest.columns if name == "tokens" else []
            self._tables[name] = Table(
                self._files(name, self.manifest.tables.get(name, [])),
                [self._files(group.folder, group.parts, group.names) for group in groups],
            )
        return self._tables[name]

    def batches(self, table: TableName, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns in row order, with no reading ahead."""
        return self.table(table).batches(columns)

    @functools.cached_property
    def unit_schema(self) -> pa.Schema:
        """The columns that were stored for the units of any layer. It always has `label`."""
        return shared_schema(self.unit_files(group).schema for group in self.manifest.unit_groups)

    def unit_files(self, group: ColumnGroup) -> Files:
        return self._files(group.folder, group.parts, group.names)

    def unit_column(self, layer: str, name: str) -> pa.ChunkedArray | None:
        """A stored column with a value for each unit of a layer, or None if the layer lacks it."""
        for group in self.layer(layer).spec.unit_groups:
            for stored in group.names:
                if stored.lower() == name.lower():
                    return Table(self.unit_files(group)).read([stored])[0]
        return None

    def parts(self, folder: str, parts: list[Part]) -> list[PartFile]:
        return part_files(self.place, folder, parts)

    def _files(self, folder: str, parts: list[Part], names: list[str] | None = None) -> Files:
        if not parts:
            return Files(_NO_TOKENS, [], _NO_TOKENS)
        files = self.parts(folder, parts)
        schema = files[0].schema
        if missing := set(names or []) - set(schema.names):
            raise damaged(files[0].name, f"lacks the column {min(missing)!r}")
        if folder == "tokens":
            self._check_tokens(files[0].name, schema)
        for file in files[1:] if self.place.is_local else []:  # remote ones, when they are read
            file.check_schema(schema)
        chosen = schema if names is None else pa.schema(map(schema.field, names))
        return Files(chosen, files, schema)

    def _check_tokens(self, file: str, schema: pa.Schema) -> None:
        if list(schema)[:1] != list(_NO_TOKENS):
            raise damaged(file, "does not start with the column token_id")
        if name := repeated(
            [*schema.names, *self.manifest.added_columns, *self.all_layers, *RESERVED]
        ):
            raise damaged(file, f"has a column whose name, {name!r}, is taken")
