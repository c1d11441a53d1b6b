"""Giving dense layers their index of extremes. Only committed rows are ever indexed."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from actstore.common.errors import ActstoreError, warn
from actstore.common.progress import progress_bar
from actstore.store.format.manifest import LayerSpec, Manifest
from actstore.store.layers.dense.extremes import IndexFile, index_key, list_length, open_index
from actstore.store.layers.dense.indexing import draft_index
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.write.target import Target

CHEAP_BYTES = 256 << 20  # a change may read so much to index rows that it did not write


def index_layers(layers: Sequence[Layer], progress: bool) -> list[str]:
    """Index these layers of a locked store anew, and return the names of those that have one."""
    chosen = [layer for layer in layers if list_length(layer.layout)]
    size = sum(layer.nbytes for layer in chosen)
    with progress_bar("Indexing", size, progress and size > 0) as advance:
        for layer in chosen:
            _index(layer, None, None)
            advance(layer.nbytes)
    return [layer.name for layer in chosen]


def index_changes(store: Path | Target, before: Manifest | None) -> None:
    """Index the new or longer layers of a locked folder or a target. The change stands anyway."""
    root, target = (store.place, store) if isinstance(store, Target) else (store, None)
    rows = {spec.id: spec.stored.rows for spec in before.layers.values()} if before else {}
    try:
        for layer in Store(root).layers.values():
            _follow(layer, layer.stored.spec, rows.get(layer.spec.id, 0), target)
    except (OSError, ActstoreError) as error:
        remedy = "copy the store" if target else "run `actstore index`"
        warn(
            f"Could not index {root} ({getattr(error, 'strerror', None) or error}). The change "
            f"was made, but top tokens will take a scan until you {remedy}."
        )


def _follow(layer: Layer, spec: LayerSpec, rows_before: int, target: Target | None) -> None:
    if spec.rows > rows_before and list_length(layer.layout):
        earlier = open_index(layer.place, spec)
        unread, added = spec.rows - (earlier.rows if earlier else 0), spec.rows - rows_before
        if unread <= 2 * added or layer.nbytes * unread <= CHEAP_BYTES * spec.rows:
            _index(layer, earlier, target)


def _index(layer: Layer, earlier: IndexFile | None, target: Target | None) -> None:
    draft = (target.work if target else layer.layout.folder / "c") / "draft"
    try:
        draft_index(layer, draft, earlier)
        (target or layer.place).put(index_key(layer.spec), draft)
    finally:
        with suppress(OSError):
            draft.unlink(missing_ok=True)
