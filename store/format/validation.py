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
from actstore.store.format.layout import Layout
from actstore.store.format.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    MAX_NESTING,
    Header,
    LayerSpec,
    Manifest,
    TableName,
    nesting,
)
from actstore.store.format.names import RESERVED
from actstore.store.format.zarr_group import unconsolidate
from actstore.store.io.folder import Folder
from actstore.store.io.place import MISSING, Place


def read_manifest(where: Path | Place) -> Manifest:
    place = where if isinstance(where, Place) else Folder(where)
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
    """The content of the manifest file for `store`, unless `read_manifest` would refuse it."""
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
    is_empty = isinstance(place, Folder) and not place.root.exists()
    cause = "nothing is there" if is_empty else f"it has no {MANIFEST}"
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
    """Readers would differ on which of two equal keys counts."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return [value for _, value in pairs]


def _faults(manifest: Manifest) -> Iterator[str]:
    if manifest.version < 1:
        yield f"has the format version {manifest.version}, which never was"
    counts = {layer.rows for layer in manifest.layers.values()}
    for parts in (manifest.tables.get("tokens", []), *(group.parts for group in manifest.columns)):
        counts.add(sum(part.rows for part in parts))
    if counts != {manifest.rows}:
        yield "gives its tokens, columns and layers different numbers of rows"
    begun = manifest.capture.layers if manifest.capture else {}
    added = [name for group in manifest.columns for name in group.names]
    tables = [
        *manifest.tables.items(),
        *((group.folder, group.parts) for group in manifest.columns),
    ]
    for kind, names in {
        "name": ["token_id", *RESERVED, *manifest.layers, *added],
        "folder": [layer.folder for layer in (*manifest.layers.values(), *begun.values())],
        "table": [*get_args(TableName), *(group.folder for group in manifest.columns)],
        "file": [f"{folder}/{part.file}" for folder, parts in tables for part in parts],
    }.items():
        if (name := repeated(names)) is not None:
            yield f"uses the {kind} {name!r} for two things"
    for name, spec in (*manifest.layers.items(), *begun.items()):
        yield from (f"gives the layer {name} {excess}" for excess in _excesses(spec))
    if len(manifest.layers) > 100_000 or manifest.rows > 1 << 36:
        yield "lists an absurd number of layers or tokens"


def _excesses(spec: LayerSpec) -> Iterator[str]:
    """The bounds are far beyond what the writer makes, and keep what is allocated small."""
    layout = Layout(Path(), spec)
    for what, count, most in [
        ("units", spec.units, 1 << 22),
        ("units in a tile", spec.tile_units, spec.units),
        ("bytes in a tile", layout.tile_bytes, 1 << 26),
        ("rows in a tile", spec.tile_rows, 1 << 16),
        ("tiles in a shard", layout.strips * spec.tile_rows_per_shard, 1 << 20),
        ("bytes in a shard", layout.offset(spec.tile_rows_per_shard, 0), 1 << 37),
        ("rows of tiles", ceil_div(spec.rows, spec.tile_rows), 1 << 24),
    ]:
        if count > most:
            yield f"{count:,} {what}, and the most is {most:,}"


def repeated(names: Iterable[str]) -> str | None:
    """SQL ignores case, and so do some file systems."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            return name
        seen.add(name.lower())
    return None
