"""Copying a store, or a part of it: its plan first, then layers and tables, the manifest last."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from actstore.common.aliases import Advance
from actstore.common.arrays import Array
from actstore.common.background import Background
from actstore.common.errors import ActstoreError, warn
from actstore.store.copy.card import card
from actstore.store.copy.shards import LayerCopy, digest
from actstore.store.copy.subset import Subset
from actstore.store.format.manifest import CARD, FORMAT_VERSION, MANIFEST, TABLES, Manifest, Part
from actstore.store.format.privacy import scrubbed
from actstore.store.format.validation import encode
from actstore.store.format.zarr_group import GROUP, group_metadata
from actstore.store.io.folder import Folder
from actstore.store.io.place import Place
from actstore.store.reader import Store
from actstore.store.tables.table_writer import TableWriter
from actstore.store.write.target import PLAN, Target, claimed

MAX_CARD_BYTES = 16 << 20

_LOSSES = {
    "sentences": "{:,} sentences keep only some of their tokens, but all of their text",
    "spans": "{:,} spans that would lack tokens are left out",
    "heads": "{:,} tokens lose their head, which becomes NULL as at a root (see original_head)",
    "guess": "`head` is taken to hold token ids, and is renumbered",
}


@dataclass
class Request:
    """`units` has the layers to copy. `rows` are those that `where` chose, or None for all."""

    units: Mapping[str, Array]
    rows: Array | None
    where: str | None
    dtype: str | None
    compress: bool
    licence: str | None


class Copy:
    def __init__(self, store: Store, request: Request) -> None:
        self._store, self._request = store, request
        self._layers = {
            name: LayerCopy(
                store.layers[name], request.rows, units, request.dtype, request.compress
            )
            for name, units in request.units.items()
        }
        self.values = sum(layer.spec.rows * layer.spec.units for layer in self._layers.values())

    def to(self, place: Place, advance: Advance) -> None:
        """`advance` gets the number of `values` that are done."""
        plan = self._plan()
        with claimed(place, plan) as target:
            names = target.check(plan)
            if MANIFEST not in names:  # or else only the last step was left
                manifest, columns = self._stage_tables(target.work)
                if PLAN not in names:
                    target.check_room(0 if self._request.compress else self._size())
                    target.write(PLAN, json.dumps(plan).encode())
                for layer in self._layers.values():
                    _put_layer(layer, target, PLAN in names, advance)
                target.write(GROUP, group_metadata(self._arrays()))
                for draft in sorted((target.work / TABLES).glob("*/*.parquet")):
                    target.put(draft.relative_to(target.work).as_posix(), draft)
                target.write(CARD, self._card(manifest, columns, place))
                target.check(plan)  # a bucket has no lock
                target.write(MANIFEST, encode(manifest, place))
            target.remove(PLAN)

    def _arrays(self) -> dict[str, Any]:
        layers = self._layers.values()
        return {own.spec.folder: own.layout.zarr_metadata(own.spec.rows) for own in layers}

    def _size(self) -> int:
        layers = self._layers.values()
        return sum(own.spec.rows * own.spec.units * own.layout.dtype.itemsize for own in layers)

    def _plan(self) -> dict[str, Any]:
        source, request = self._store.manifest, self._request
        ids = sorted(spec.id for spec in source.layers.values())
        return {
            "source": digest(msgspec.to_builtins([source.tables, source.columns]), ids),
            "layers": sorted(request.units),
            "units": digest(*(request.units[name] for name in sorted(request.units))),
            "tokens": digest(request.rows),
            "dtype": request.dtype,
            "compression": request.compress,
        }

    def _stage_tables(self, work: Path) -> tuple[Manifest, dict[str, list[str]]]:
        """Write them in `work`. Return the copy's manifest, and the columns of each table."""
        store, source = self._store, self._store.manifest
        subset = Subset(store, self._request.rows)
        columns: dict[str, list[str]] = {}

        def staged(folder: str, tables: Iterable[pa.Table]) -> list[Part]:
            writer = TableWriter(work, folder)
            try:
                for table in tables:
                    writer.write(table)
                columns[folder] = table.column_names
                return writer.finish()
            finally:
                writer.close()

        added = {name for group in source.columns for name in group.names}
        own = [name for name in store.schema("tokens").names if name not in added]
        tables = {
            name: staged(name, subset.tokens(own) if name == "tokens" else subset.others(name))
            for name in source.tables
        }
        groups = []
        for group in source.columns:
            parts = staged(group.folder, subset.tokens(group.names))
            names, notes = columns.pop(group.folder)[1:], scrubbed(group.provenance)
            groups.append(replace(group, names=names, parts=parts, provenance=notes))
            columns["tokens"] += names
        if losses := [
            text.format(n) for kind, text in _LOSSES.items() if (n := subset.losses[kind])
        ]:
            warn(f"In the copy, {'; '.join(losses)}.")
        return Manifest(
            format="actstore",
            version=FORMAT_VERSION,
            finished=source.finished,
            rows=source.rows if self._request.rows is None else len(self._request.rows),
            tables=tables,
            columns=groups,
            layers={name: layer.spec for name, layer in self._layers.items()},
            provenance=self._provenance(subset.losses["sentences"]),
        ), columns

    def _changes(self) -> dict[str, Any]:
        request, source = self._request, self._store.layers
        specs = [(source[name].spec, layer.spec) for name, layer in self._layers.items()]
        changes = {
            "layers_left_out": sorted(source.keys() - self._layers.keys()),
            "fewer_units": any(old.units != new.units for old, new in specs),
            "where": request.rows is not None and request.where,
            "dtype": any(old.dtype != new.dtype for old, new in specs) and request.dtype,
        }
        return {name: value for name, value in changes.items() if value}

    def _provenance(self, cut_sentences: int) -> dict[str, Any]:
        notes, changes = dict(self._store.manifest.provenance), self._changes()
        if changes:
            earlier = notes.get("copies")
            changes |= {"cut_sentences": cut_sentences} if cut_sentences else {}
            changes["actstore"] = version("actstore")
            notes["copies"] = [*(earlier if isinstance(earlier, list) else []), changes]
        licence = self._request.licence
        return scrubbed(notes) | ({} if licence is None else {"licence": licence})

    def _card(self, manifest: Manifest, columns: dict[str, list[str]], place: Place) -> bytes:
        """A published card may have its author's own words, so a whole download keeps it."""
        is_download = not isinstance(self._store.place, Folder)
        if is_download and not self._changes() and self._request.licence is None:
            with suppress(ActstoreError):  # a bucket may answer 403 for a missing file
                return self._store.place.read(CARD, MAX_CARD_BYTES)
        is_bucket = str(place).startswith(("s3://", "gs://", "az://"))  # others may be paths
        return card(manifest, columns, str(place) if is_bucket else ".").encode()


def _put_layer(layer: LayerCopy, target: Target, is_resumed: bool, advance: Advance) -> None:
    """One shard is sent while the next is made."""
    layout, spec = layer.layout, layer.spec
    with Background() as sender:
        for number in range(layout.shards):
            if is_resumed and layer.is_at(target.place, number):
                advance(len(layout.tokens(number)) * spec.units)
                continue
            layer.write(number, draft := target.work / f"shard-{number}", advance)
            sender.then(target.put, layout.key(number), draft)
        sender.wait()
    target.describe(layout, spec.rows)
