"""Layers that grow together, in a new store or an existing one."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from actstore.store.arrays import Activations
from actstore.store.destination import lock, write_errors
from actstore.store.errors import ActstoreError, unknown
from actstore.store.layer_writer import LayerWriter
from actstore.store.layout import plan_layer
from actstore.store.manifest import LAYERS, LayerSpec, commit
from actstore.store.names import check_token_names
from actstore.store.reader import Store

DTYPES = ("float32", "float16")


def storage_dtype(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    with suppress(TypeError):
        name = np.dtype(dtype).name
    if name not in DTYPES:
        raise unknown("dtype", name, DTYPES)
    return name


class LayerGroup:
    """The first batch fixes the layers and their widths."""

    def __init__(self, root: Path, dtype: Any, provenance: dict[str, Any]) -> None:
        self.rows = 0
        self._root = root
        self._dtype = storage_dtype(dtype)
        self._provenance = provenance
        self._writers: dict[str, LayerWriter] | None = None

    def check(self, layers: Mapping[str, Any], rows: int | None) -> dict[str, Activations]:
        """Refuse a batch that does not fit, before any of it is written."""
        if not isinstance(layers, Mapping):
            raise ActstoreError(
                f"`layers` is a {type(layers).__name__}. Pass a dict such as {{'h': array}}."
            )
        if self._writers is not None and set(layers) != set(self._writers):
            raise ActstoreError(
                f"This batch has the layers {list(layers)}, but earlier ones had "
                f"{list(self._writers)}. Give every batch the same layers."
            )
        batch = {name: Activations(name, values) for name, values in layers.items()}
        for name, values in batch.items():
            rows = values.rows if rows is None else rows
            if values.rows != rows:
                raise ActstoreError(
                    f"Layer {name!r} has {values.rows} rows, but the batch has {rows} tokens. "
                    "Give it one row per token, without padding or special tokens."
                )
            units = self._writers[name].layout.spec.units if self._writers else values.units
            if values.units != units:
                raise ActstoreError(
                    f"Layer {name!r} has {values.units} units in this batch, but had {units} in "
                    "earlier ones. Store arrays of another width under another name."
                )
            values.check_range(self._dtype, self.rows)
        return batch

    def write(self, batch: Mapping[str, Activations]) -> None:
        if self._writers is None:
            self._writers = {}
            for name, values in batch.items():
                spec = plan_layer(name, values.units, self._dtype, self._provenance)
                self._writers[name] = LayerWriter(self._root, spec)
        for name, values in batch.items():
            for chunk in values.chunks():
                self._writers[name].write(chunk)
        self.rows += next((values.rows for values in batch.values()), 0)

    def finish(self) -> dict[str, LayerSpec]:
        return {name: writer.finish() for name, writer in (self._writers or {}).items()}

    def close(self) -> None:
        for writer in (self._writers or {}).values():
            with suppress(OSError):
                writer.close()


def add_layers(
    store: Store,
    names: list[str],
    batches: Iterable[Mapping[str, Any]],
    dtype: Any,
    provenance: dict[str, Any],
) -> None:
    """Write new layers from batches that cover all tokens in order. All are committed, or none."""
    root = store.root
    group = LayerGroup(root, dtype, provenance)
    with write_errors(root), _new_folders(store, names) as current:
        try:
            for batch in batches:
                group.write(group.check(batch, None))
            if group.rows != store.manifest.rows:
                raise ActstoreError(
                    f"The new layers have {group.rows} rows, but {root} has "
                    f"{store.manifest.rows} tokens. Give them one row per token."
                )
            layers = {**current.manifest.layers, **group.finish()}
        finally:
            group.close()
        commit(root, msgspec.structs.replace(current.manifest, layers=layers))


@contextmanager
def _new_folders(store: Store, names: list[str]) -> Iterator[Store]:
    """Hold the lock, and leave no folder behind for those of `names` that are not committed."""

    def sweep() -> None:
        listed = {layer.spec.folder.lower() for layer in Store(store.root).layers.values()}
        for name in names:
            if name.lower() not in listed:
                shutil.rmtree(store.root / LAYERS / name, ignore_errors=True)

    held = lock(store.root)
    try:
        current = Store(store.root)
        if current.manifest.tables != store.manifest.tables:
            raise ActstoreError(f"{store.root} was replaced a moment ago. Run this again.")
        if taken := [name for name in names if name in current.layers]:
            raise ActstoreError(
                f"{store.root} already has the layers {', '.join(taken)}. Choose other layers, "
                "or give these new names with --prefix (prefix= in Python)."
            )
        check_token_names(current.schema("tokens").names, [*current.layers, *names])
        sweep()  # a killed writer may have left some
        try:
            yield current
        finally:
            sweep()
    finally:
        held.release()
