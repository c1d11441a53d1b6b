"""Reading and committing a manifest. Both apply the same checks, so what is committed opens."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec

from actstore.common.arrays import ceil_div
from actstore.common.errors import ActstoreError, DamageError, damaged
from actstore.common.files import replace_file
from actstore.store.format.layout import layout_of
from actstore.store.format.manifest import (
    ATTENTION_SUFFIX,
    FORMAT_VERSION,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    MAX_NESTING,
    MAX_UNITS,
    UNITS,
    Header,
    LayerSpec,
    Manifest,
    TableName,
    nesting,
)
from actstore.store.format.names import RESERVED, UNIT_RESERVED
from actstore.store.format.zarr_group import unconsolidate
from actstore.store.io import locate
from actstore.store.io.place import MISSING, Place


def read_manifest(where: Path | Place) -> Manifest:
    place = locate(where)
    name, content = place.name(MANIFEST), _content(place)
    try:
        version = msgspec.json.decode(content, type=Header).version
        if version > FORMAT_VERSION:
            raise ActstoreError(
                f"{place} has format version {version}, and this actstore reads up to "
                f"{FORMAT_VERSION}. Please upgrade actstore."
            )
        manifest = msgspec.json.decode(content, type=Manifest)
        fault = _first_fault(content)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise damaged(name, f"is no valid manifest ({error})") from None
    if fault:
        raise damaged(name, fault)
    return manifest


def encode(manifest: Manifest, store: Path | Place) -> bytes:
    """The content of the manifest file for `store`, in the oldest version that can describe it.

    What `read_manifest` would refuse is an error.
    """
    manifest = msgspec.structs.replace(manifest, version=manifest.needed_version)
    try:
        content = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
        too_long = f"has more than {MAX_MANIFEST_BYTES:,} bytes"
        fault = too_long if len(content) > MAX_MANIFEST_BYTES else _first_fault(content)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        fault = f"is not valid ({error})"
    if fault:
        raise ActstoreError(
            f"The change to {store} was not committed, because the store would not open: the new "
            f"manifest {fault}. What was committed before is kept. Give less provenance, or fewer "
            "layers or units."
        )
    return content


def commit(root: Path, manifest: Manifest) -> None:
    """Make visible all that `manifest` lists, which must be on the disk already."""
    content = encode(manifest, root)
    unconsolidate(root)
    replace_file(root / MANIFEST, content)


def _content(place: Place) -> bytes:
    try:
        return place.read(MANIFEST, MAX_MANIFEST_BYTES)
    except DamageError as error:
        if error.cause != MISSING:
            raise
    cause = "nothing is there" if place.is_absent() else f"it has no {MANIFEST}"
    raise ActstoreError(
        f"{place} is not a store: {cause}. Check the path, or make a store with "
        "`actstore ingest` or actstore.create()."
    )


@functools.lru_cache(4)  # each query reads the manifest again
def _first_fault(content: bytes) -> str | None:
    if nesting(json.loads(content, object_pairs_hook=_values)) > MAX_NESTING:
        return f"is nested more than {MAX_NESTING} deep"
    return next(_faults(msgspec.json.decode(content, type=Manifest)), None)


def _values(pairs: list[tuple[str, Any]]) -> list[Any]:
    """The values of a JSON object. A repeated key is refused, as readers would differ on it."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return [value for _, value in pairs]


def _faults(manifest: Manifest) -> Iterator[str]:
    if manifest.version < 1:
        yield f"has the format version {manifest.version}, which never was"
    if manifest.version < manifest.needed_version:
        yield f"has the format version {manifest.version}, but holds what only a later one has"
    counts = {layer.rows for layer in manifest.layers.values()}
    for parts in (manifest.tables.get("tokens", []), *(group.parts for group in manifest.columns)):
        counts.add(sum(part.rows for part in parts))
    if counts != {manifest.rows}:
        yield "gives its tokens, columns and layers different numbers of rows"
    for layer, spec in manifest.layers.items():
        names = [name for group in spec.unit_groups for name in group.names]
        if (name := repeated([*UNIT_RESERVED, *names])) is not None:
            yield f"gives the units of {layer} two columns named {name!r}"
        for group in spec.unit_groups:
            rows = sum(part.rows for part in group.parts)
            if rows != spec.units or not group.folder.startswith(f"{UNITS}_"):
                yield f"lists {group.folder}, which does not fit the units of {layer}"
    groups = *manifest.columns, *manifest.unit_groups
    begun = manifest.capture.layers if manifest.capture else {}
    for kind, names in {
        "name": ["token_id", *RESERVED, *manifest.layers, *manifest.added_columns],
        "folder": manifest.layer_folders,
        "table": [*get_args(TableName), *(group.folder for group in groups)],
        "file": [f"{folder}/{p.file}" for folder, parts in manifest.table_parts for p in parts],
    }.items():
        if (name := repeated(names)) is not None:
            yield f"uses the {kind} {name!r} for two things"
    for name, spec in (*manifest.layers.items(), *begun.items()):
        yield from (f"gives the layer {name} {excess}" for excess in _excesses(spec))
        if spec.is_encoded and spec.kind != "dense":
            yield f"gives the layer {name} the type {spec.dtype}, which only a dense one can have"
        if spec.is_attention and not name.endswith(ATTENTION_SUFFIX):
            yield f"has attention under the name {name}, which does not end in {ATTENTION_SUFFIX}"
    if len(manifest.layers) > 100_000 or manifest.rows > 1 << 36:
        yield "lists an absurd number of layers or tokens"


def _excesses(spec: LayerSpec) -> Iterator[str]:
    """The sizes that are far beyond what the writer makes, and would take too much memory."""
    layout = layout_of(Path(), spec)
    for what, count, most in [
        ("units", spec.units, MAX_UNITS),
        ("units in a tile", spec.tile_units, spec.units),
        ("tiles in a shard", layout.strips * spec.tile_rows_per_shard, 1 << 20),
        ("tokens to hold", spec.stored.rows, spec.rows),
        *layout.limits(),
        ("rows in a tile", spec.tile_rows, 1 << 16),
        ("rows of tiles", ceil_div(spec.stored.rows, spec.tile_rows), 1 << 24),
    ]:
        if count > most:
            yield f"{count:,} {what}, and the most is {most:,}"


def repeated(names: Iterable[str]) -> str | None:
    """The first name that occurs twice, ignoring case as SQL and some file systems do."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            return name
        seen.add(name.lower())
    return None
