"""Layers that grow together, in a new store or an existing one."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from actstore.common.errors import ActstoreError, unknown
from actstore.store.format.encodings import ENCODINGS
from actstore.store.format.layout import plan_layer
from actstore.store.format.manifest import LayerSpec, Manifest
from actstore.store.layers.activations import Activations, as_activations
from actstore.store.layers.layer_writer import LayerWriter, appending


def storage_dtype(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    with suppress(TypeError):
        name = np.dtype(dtype).name
    if name not in ENCODINGS:
        raise unknown("dtype", name, ENCODINGS)
    return name


class LayerGroup:
    """Writes several layers side by side. The first batch fixes their names, widths and kinds."""

    def __init__(self, root: Path, dtype: Any, provenance: dict[str, Any]) -> None:
        self.rows = 0
        self._root = root
        self._dtype = storage_dtype(dtype)
        self._provenance = provenance
        self._writers: dict[str, LayerWriter] | None = None

    def reopen(self, manifest: Manifest) -> None:
        """Add to the committed layers, which keep their types."""
        for name, spec in manifest.layers.items():
            if spec.compression:
                raise ActstoreError(
                    f"The layer {name!r} of {self._root} is compressed, so no rows can be added. "
                    "Append to an uncompressed copy, which `actstore copy` makes."
                )
            if spec.is_attention:
                raise ActstoreError(
                    f"{self._root} has the attention {name}, which only a capture can continue. "
                    "Add text with from_corpus(append=True), or drop it first."
                )
        self.rows = manifest.rows
        self._writers = {
            name: appending(self._root, spec) for name, spec in manifest.layers.items()
        }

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
        batch = {name: as_activations(name, values) for name, values in layers.items()}
        for name, values in batch.items():
            rows = values.rows if rows is None else rows
            if values.rows != rows:
                raise ActstoreError(
                    f"Layer {name!r} has {values.rows} rows, but the batch has {rows} tokens. "
                    "Give it one row per token, without padding or special tokens."
                )
            spec = self._writers[name].spec if self._writers else None
            if spec and values.units != spec.units:
                raise ActstoreError(
                    f"Layer {name!r} has {values.units} units in this batch, but had {spec.units} "
                    "in earlier ones. Store arrays of another width under another name."
                )
            values.check_range(spec.dtype if spec else self._dtype, self.rows)
        return batch

    def write(self, batch: Mapping[str, Activations]) -> None:
        if self._writers is None:
            self._writers = {}
            for name, values in batch.items():
                spec = plan_layer(
                    name, values.units, self._dtype, self._provenance, values.is_sparse
                )
                self._writers[name] = LayerWriter(self._root, spec)
        for name, values in batch.items():
            self._writers[name].write(values)
        self.rows += next((values.rows for values in batch.values()), 0)

    def finish(self) -> dict[str, LayerSpec]:
        return {name: writer.finish() for name, writer in (self._writers or {}).items()}
