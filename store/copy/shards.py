"""Making the shards of a layer's copy, one by one, so that a copy can resume at any."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from actstore.common.aliases import Advance
from actstore.common.arrays import Array
from actstore.common.disk import check_room
from actstore.common.errors import ActstoreError, DamageError
from actstore.store.format.encodings import ENCODINGS
from actstore.store.format.layout import held_of, layout_of, plan_layer, plan_partial
from actstore.store.format.manifest import LayerSpec, Rounding
from actstore.store.format.privacy import scrubbed
from actstore.store.io.place import Place
from actstore.store.layers.activations import OVERFLOW, Activations
from actstore.store.layers.attention import Weights
from actstore.store.layers.dense.writer import take_rounding
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import Layer


def digest(*values: Any) -> str:
    found = hashlib.sha256()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        found.update(np.ascontiguousarray(value).data if is_array else json.dumps(value).encode())
    return found.hexdigest()[:32]


def _values_bytes(spec: LayerSpec) -> int:
    return spec.stored.rows * spec.units * np.dtype(spec.dtype).itemsize


class LayerCopy:
    """Some ascending `rows` (None for all) and `units` of a layer, perhaps stored another way."""

    def __init__(
        self, source: Layer, rows: Array | None, units: Array, dtype: str | None, compress: bool
    ) -> None:
        self.source, self._units, self._chosen = source, units, rows
        self.loses_keys = False  # of attention, in the shards that were written
        self.token_ids = source.held() if source.is_partial else None  # as the copy numbers them
        self._tokens = source.spec.rows if rows is None else len(rows)
        if source.is_partial and rows is not None:
            is_held, rows = source.locate(rows)
            self.token_ids = np.flatnonzero(is_held)
        self._rows = rows  # of those that are stored
        if dtype and source.spec.kind != "dense" and ENCODINGS[dtype].floats.name != dtype:
            dtype = None  # bfloat16 and int8 are for dense layers
        self.spec = self._plan(dtype or source.spec.dtype, compress)
        self._rounding = Rounding()
        self.layout = layout_of(Path(), self.spec)

    def _plan(self, dtype: str, compress: bool) -> LayerSpec:
        old, units = replace(self.source.spec, unit_columns=UNSET), self._units
        spec = replace(old, folder=self.source.name, provenance=scrubbed(old.provenance))
        if len(units) < old.units:
            earlier = old.provenance.get("original_units")
            if not isinstance(earlier, list) or len(earlier) != old.units:
                earlier = range(old.units)
            numbers = [earlier[unit] for unit in units]
            spec = replace(spec, provenance={**spec.provenance, "original_units": numbers})
        if old.is_attention:
            spec = replace(spec, units=len(units), tile_units=len(units), dtype=dtype)
        elif len(units) < old.units or dtype != old.dtype:
            spec = plan_layer(
                spec.folder, len(units), dtype, spec.provenance, self.source.is_sparse
            )
        if self.token_ids is not None and spec.held != held_of(self.token_ids):
            spec = plan_partial(spec, self.token_ids, self._tokens)
        spec = replace(spec, id=old.id, rows=self._tokens, compression="zstd" if compress else None)
        if old.is_attention:
            share = _values_bytes(spec) / max(_values_bytes(old), 1)
            pairs = (old.nonzeros or 0) * spec.stored.rows // max(old.stored.rows, 1)
            spec = replace(spec, nonzeros=pairs, size=round((old.size or 0) * share))
        elif old.nonzeros:  # a guess at the copy's size, until it is measured
            entries = old.nonzeros * spec.stored.rows * len(units)
            spec = replace(spec, nonzeros=entries // old.stored.rows // old.units)
        if replace(spec, folder=old.folder, provenance=old.provenance) == old:
            return spec
        # The same for the same request, so that a second run knows its shards by their stamps.
        shape = dtype, compress, spec.tile_rows, spec.tile_units, spec.tile_rows_per_shard
        rows = self._chosen if old.is_attention else self._rows
        return replace(
            spec, appends=(), id=digest(old.id, old.appends, old.rows, shape, units, rows)
        )

    @property
    def is_rounded(self) -> bool:
        """Whether it makes new int8 values, whose error is measured as the shards are written."""
        old, new = self.source.spec, self.spec
        return new.dtype == "int8" and (old.dtype, old.units) != (new.dtype, new.units)

    @property
    def error(self) -> Rounding:
        """That of the source, and of the shards that were written."""
        return self.source.spec.error.then(self._rounding if self.is_rounded else Rounding())

    def is_at(self, place: Place, number: int) -> bool:
        try:
            open_layer(place, self.source.name, self.spec).check_shard(number)
        except DamageError:
            return False
        return True

    def write(self, number: int, draft: Path, advance: Advance) -> None:
        tokens, step = self.layout.tokens(number), self.source.batch_rows(self.spec.units)
        check_room(draft, self.layout.nbytes * len(tokens) // self.layout.spec.rows)
        writer = open_layer(draft.parent, self.source.name, self.spec).draft_shard(number, draft)
        for start in tokens[::step]:
            rows = np.arange(start, min(start + step, tokens.stop))
            writer.write(self._batch(rows if self._rows is None else self._rows[rows]))
            advance(len(rows) * self.spec.units)
        self._rounding = self._rounding.beside(take_rounding(writer))
        writer.finish()

    def _batch(self, rows: Array) -> Activations:
        batch = self.source.stored.batch(rows, self._units)
        if isinstance(batch, Weights) and self._chosen is not None:
            tokens = self.source.held()[rows] if self.source.is_partial else rows
            renumbered = batch.among(tokens, self._chosen)
            self.loses_keys |= len(renumbered.tile.units) < len(batch.tile.units)
            return renumbered
        dtype = self.spec.dtype
        if OVERFLOW[dtype] < OVERFLOW[self.source.spec.dtype] and (found := batch.overflow(dtype)):
            row, unit, value = found
            token = self.source.held()[rows[row]] if self.source.is_partial else rows[row]
            most = "65504" if dtype == "float16" else "3.39e+38"
            raise ActstoreError(
                f"Layer {self.source.name} has the value {value:g} at token "
                f"{token}, unit {self._units[unit]}, and {dtype} holds only up to {most}. "
                "Delete the unfinished copy, and leave out --dtype or that unit."
            )
        return batch
