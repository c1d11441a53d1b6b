"""Copying a store, or a part of it: its plan first, then layers and tables, the manifest last."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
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
from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, warn
from actstore.common.files import LOCK, sync
from actstore.store.copy.card import card
from actstore.store.copy.shards import LayerCopy, digest
from actstore.store.copy.subset import Subset
from actstore.store.format.manifest import CARD, FORMAT_VERSION, MANIFEST, LayerSpec, Manifest, Part
from actstore.store.format.privacy import scrubbed
from actstore.store.format.validation import encode
from actstore.store.format.zarr_group import GROUP, group_metadata, parse
from actstore.store.io.place import Place
from actstore.store.layers.dense.extremes import index_key, list_length, open_index
from actstore.store.layers.dense.indexing import draft_index
from actstore.store.layers.kinds import open_layer
from actstore.store.reader import Store
from actstore.store.tables.table import Table
from actstore.store.tables.table_writer import TableWriter
from actstore.store.write.lock import lock
from actstore.store.write.target import Target
from actstore.store.write.unit_columns import write_group

MAX_CARD_BYTES = 16 << 20
PLAN = ".copying.json"  # there while a copy is unfinished, and says what of
WORK = ".copying"

_HARMLESS = {LOCK, WORK, ".gitattributes", ".git", ".DS_Store"}
_LOSSES = {
    "sentences": "{:,} sentences keep only some of their tokens, but all of their text",
    "spans": "{:,} spans that would lack tokens are left out",
    "heads": "{:,} tokens lose their head, which becomes NULL as at a root (see original_head)",
    "guess": "`head` is taken to hold token ids, and is renumbered",
}


@dataclass
class Request:
    """What to copy: the `units` of each layer, and the `rows` that `where` chose or None."""

    units: Mapping[str, Array]
    rows: Array | None
    where: str | None
    dtype: str | None
    compress: bool
    licence: str | None


class Copy:
    def __init__(self, store: Store, request: Request) -> None:
        store = store.with_attention()
        self._store, self._request = store, request
        self._layers = {
            name: LayerCopy(
                store.layers[name], request.rows, units, request.dtype, request.compress
            )
            for name, units in request.units.items()
        }
        self.values = sum(c.spec.stored.rows * c.spec.units for c in self._layers.values())

    def to(self, place: Place, advance: Advance) -> None:
        """Write the copy, or resume it. `advance` gets the number of `values` that are done."""
        plan, layouts = self._plan(), [layer.layout for layer in self._layers.values()]
        size = sum(layout.nbytes for layout in layouts)
        arrays = {layout.spec.folder: layout.zarr_metadata(layout.spec.rows) for layout in layouts}
        with _claimed(place, plan) as target:
            names = _check_destination(place, plan)
            if MANIFEST not in names:  # or else only the last step was left
                manifest, columns = self._stage_tables(target.work)
                if PLAN not in names:
                    place.check_room(0 if self._request.compress else size)
                    target.write(PLAN, json.dumps(plan).encode())
                for layer in self._layers.values():
                    _put_layer(layer, target, PLAN in names, advance)
                self._warn_of_lost_keys()
                layers = {
                    name: open_layer(place, name, spec)
                    .measured()
                    .with_error(self._layers[name].error)
                    for name, spec in manifest.layers.items()
                }
                manifest = replace(manifest, layers=layers)
                target.write(GROUP, group_metadata(arrays))
                target.put_tables()
                target.write(CARD, self._card(manifest, columns, place))
                _check_destination(place, plan)  # a bucket has no lock
                target.write(MANIFEST, encode(manifest, place))
            place.remove(PLAN)

    def _warn_of_lost_keys(self) -> None:
        if any(layer.loses_keys for layer in self._layers.values()):
            warn(
                "In the copy, some tokens attended to others that are left out. Those weights are "
                "gone, so the rest add up to less than 1. Choose whole sentences or documents."
            )

    def _plan(self) -> dict[str, Any]:
        source, request = self._store.manifest, self._request
        ids = sorted(spec.id for spec in source.layers.values())
        tables = [source.tables, source.columns, *source.unit_groups]
        return {
            "source": digest(msgspec.to_builtins(tables), ids),
            "layers": sorted(request.units),
            "units": digest(*(request.units[name] for name in sorted(request.units))),
            "tokens": digest(request.rows),
            "dtype": request.dtype,
            "compression": request.compress,
        }

    def _stage_tables(self, work: Path) -> tuple[Manifest, dict[str, list[str]]]:
        """Write the tables in `work`. Return the copy's manifest, and each table's columns."""
        store, source = self._store, self._store.manifest
        subset = Subset(store, self._request.rows)
        columns: dict[str, list[str]] = {}

        def staged(folder: str, tables: Iterable[pa.Table]) -> list[Part]:
            writer = TableWriter(work, folder)
            for table in tables:
                writer.write(table)
            columns[folder] = table.column_names
            return writer.finish()

        base = [name for name in store.schema("tokens").names if name not in source.added_columns]
        tables = {
            name: staged(name, subset.tokens(base) if name == "tokens" else subset.others(name))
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
            layers={name: self._stage_units(name, work) for name in self._layers},
            provenance=self._provenance(subset.losses["sentences"]),
        ), columns

    def _stage_units(self, name: str, work: Path) -> LayerSpec:
        """Write in `work` the columns of a layer's copied units. Return the copy's spec."""
        groups = []
        for group in self._store.layers[name].spec.unit_groups:
            table = Table(self._store.unit_files(group)).read(group.names)
            groups.append(write_group(work, group.folder, table.take(self._request.units[name])))
        return replace(self._layers[name].spec, unit_columns=groups or msgspec.UNSET)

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
        """The dataset card. A whole download keeps the source's, which may have been edited."""
        if not self._store.place.is_local and not self._changes() and self._request.licence is None:
            with suppress(ActstoreError):  # a bucket may answer 403 for a missing file
                return self._store.place.read(CARD, MAX_CARD_BYTES)
        is_bucket = str(place).startswith(("s3://", "gs://", "az://"))  # others may be paths
        return card(manifest, columns, str(place) if is_bucket else ".").encode()


@contextmanager
def _claimed(place: Place, plan: dict[str, Any]) -> Iterator[Target]:
    """Give the target of a copy, whose `plan` says everything that decides its values."""
    if not place.is_local:
        with write_errors(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as work:
            yield Target(place, Path(work))
        return
    target = Target(place, place.root / WORK)
    with write_errors(place.root):
        _check_destination(place, plan)  # before the lock's file is left there
        place.root.mkdir(parents=True, exist_ok=True)
        held = lock(place.root)
        try:
            shutil.rmtree(target.work, ignore_errors=True)
            target.work.mkdir()
            yield target
            sync(place.root.parent)
        finally:
            shutil.rmtree(target.work, ignore_errors=True)
            held.release()


def _check_destination(place: Place, plan: dict[str, Any]) -> set[str]:
    """Refuse a place that holds anything but a beginning of this copy. Return its names."""
    names = place.names() - _HARMLESS
    if PLAN in names:
        begun = parse(place.read(PLAN, 1 << 20))
        if differences := [name for name in plan if begun.get(name) != plan[name]]:
            raise ActstoreError(
                f"{place} holds part of a copy that differs in its "
                f"{' and '.join(differences)}. Run that copy again, or delete it first."
            )
    elif names:
        what = "a store" if MANIFEST in names else repr(min(names))
        raise ActstoreError(
            f"{place} already holds {what}, and a copy never overwrites anything. Choose "
            "a new or empty folder."
        )
    return names


def _put_layer(layer: LayerCopy, target: Target, is_resumed: bool, advance: Advance) -> None:
    """Copy a layer. One shard is sent while the next is made."""
    layout, spec = layer.layout, layer.spec
    with Background() as sender:
        for number in range(layout.shards):
            is_there = is_resumed and layer.is_at(target.place, number)
            if is_there and not layer.is_rounded:
                advance(len(layout.tokens(number)) * spec.units)
                continue
            layer.write(number, draft := target.work / f"shard-{number}", advance)
            if is_there:  # it was made again only to measure its error
                draft.unlink()
            else:
                sender.then(target.put, layout.key(number), draft)
        sender.wait()
    target.describe(layout, layout.spec.rows, layer.token_ids)
    if list_length(layout):  # the source's index serves if the copy has the same id and values
        earlier = open_index(
            layer.source.place, replace(layout.spec, folder=layer.source.spec.folder)
        )
        draft_index(open_layer(target.place, spec.folder, spec), target.work / "index", earlier)
        target.put(index_key(spec), target.work / "index")
