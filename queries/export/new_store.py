"""A query's answer as a store: each row becomes a token, and each column of vectors a layer."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, warn
from actstore.queries.export.groups import TOKEN_IDS, GroupColumns
from actstore.store.format.manifest import IDENTIFIER, as_json
from actstore.store.format.names import RESERVED, SENTENCE_KEYS
from actstore.store.layers.activations import SparseActivations
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.layers.sparse_tile import SparseTile
from actstore.store.reader import Store
from actstore.store.tables.columns import without_decimals
from actstore.store.tokens.sentence_columns import shared_keys
from actstore.store.write.destination import Destination
from actstore.store.write.writer import Writer

ORIGINAL = "original_"  # before a name that would mean something else in the new store
_PLACES = r"(?i)\b(token_id|sentence_id|document_id|head|spans)\b"


class Source(NamedTuple):
    """Where an answer came from."""

    store: Store
    query: str
    params: Any

    @property
    def is_of_types(self) -> bool:
        """Whether the query pools tokens by something other than their place, such as the word."""
        return bool(re.search(r"(?i)\bgroup\s+by\b", self.query)) and not re.search(
            _PLACES, self.query
        )

    def provenance(self) -> dict[str, Any]:
        notes = self.store.manifest.provenance
        layers = {name: layer.spec.provenance for name, layer in self.store.layers.items()}
        made = {"store": str(self.store.root), "sql": self.query, "provenance": notes}
        made |= {"layers": layers} | ({"params": repr(self.params)} if self.params else {})
        return {"query": made} | ({"licence": notes["licence"]} if "licence" in notes else {})


def write_store(
    path: Path,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    source: Source | None,
    group: list[str],
    dtype: Any,
    overwrite: bool,
) -> None:
    """Write the store whole or not at all, a batch at a time."""
    store, dtype = source and source.store, storage_dtype(dtype)
    if store and store.place.is_local and path.resolve() == Path(store.root).resolve():
        raise ActstoreError(f"{path} is the store that the query reads. Choose another path.")
    layers = _layer_names(schema)
    sparse = {n.lower() for n, layer in store.layers.items() if layer.is_sparse} if store else ()
    metadata = pa.schema(field for field in schema if field.name not in layers)
    groups = GroupColumns(metadata, store, group)
    names = _column_names(metadata, layers, is_regrouped=bool(group))
    keys = {key for key, _ in shared_keys(store)} if store else set()
    has_sentences, used = bool(keys) and keys <= groups.of_source, list[pa.Array]()
    provenance = as_json(source.provenance() if source else {})
    with write_errors(path):
        writer = Writer(Destination(path, overwrite), dtype, provenance, whole=True)
    try:
        for batch in filter(len, batches):
            columns = {new: without_decimals(batch[old]) for old, new in names.items()}
            values = {name: _values(name, batch[name], name.lower() in sparse) for name in layers}
            columns = groups.of(batch, writer.rows) | columns
            writer.append(columns, values)
            if has_sentences:
                used.append(columns["sentence_id"].unique())
        if not writer.rows:
            raise ActstoreError("The result has no rows, so there is nothing to store.")
        for sentences in _sentences(store, used) if store and used else ():
            writer.append(sentences=sentences)
        writer.close()
    finally:
        writer.discard()
    if groups.are_single_rows and source and not source.is_of_types:
        warn(
            f"Analyses of {path} will take its rows for independent, since the result does not say "
            "where they are from. If some share a sentence, their scores may be too good: select "
            "sentence_id or token_id too, or name the columns that link them (group=, --group)."
        )


def _sentences(store: Store, used: list[pa.Array]) -> Iterator[pa.RecordBatch]:
    """The source's sentences with these ids. Analyses know pairs and conversations by them."""
    names = [name for name in store.schema("sentences").names if name.lower() not in TOKEN_IDS]
    key = shared_keys(store)[-1][1]
    try:
        ids = pa.chunked_array(used).unique().cast(store.schema("sentences").field(key).type)
    except pa.ArrowException:  # they are the user's own ids
        return
    for batch in store.batches("sentences", names):
        if len(found := batch.filter(pc.is_in(batch[key], ids))):
            yield found


def _layer_names(schema: pa.Schema) -> list[str]:
    lower = [name.lower() for name in schema.names]
    if repeated := [name for name in schema.names if lower.count(name.lower()) > 1]:
        raise ActstoreError(
            f"The result has several columns named {repeated[0]!r:.60}. Rename them with AS."
        )
    names = [field.name for field in schema if _is_vector(field.type)]
    if not names:
        raise ActstoreError(
            "The result has no vectors, so it would make a store without layers. Select one, as in "
            "avg(c) AS v, or cast a list to its width: x::FLOAT[768]."
        )
    if unnamed := [name for name in names if not re.match(IDENTIFIER, name)]:
        raise ActstoreError(f"The vector {unnamed[0]:.80} needs a name as a layer. Add one: AS v.")
    return names


def _is_vector(type: pa.DataType) -> bool:
    kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    return pa.types.is_fixed_size_list(type) and any(is_(type.value_type) for is_ in kinds)


def _column_names(schema: pa.Schema, layers: list[str], is_regrouped: bool) -> Mapping[str, str]:
    """The name in the store of each column of the result."""
    taken = {"token_id", *RESERVED, *(SENTENCE_KEYS if is_regrouped else ())}
    given, names = {name.lower() for name in (*schema.names, *layers)}, {}
    for field in schema:
        lower = field.name.lower()
        if lower in taken or (lower == "head" and pa.types.is_integer(field.type)):
            name = ORIGINAL + lower
            while name in given:
                name = ORIGINAL + name
            names[field.name] = name
        else:
            names[field.name] = lower if lower in (*SENTENCE_KEYS, "split") else field.name
    return names


def _values(name: str, vectors: pa.FixedSizeListArray, is_sparse: bool) -> Any:
    """[row, unit], with NaN for NULL."""
    width, elements = vectors.type.list_size, vectors.flatten()
    if elements.type != pa.float32():
        elements = elements.cast(pa.float64(), safe=False)
    values = known = elements.to_numpy(zero_copy_only=False).reshape(-1, width)
    if vectors.null_count:
        values = np.full((len(vectors), width), np.nan, known.dtype)
        values[np.asarray(vectors.is_valid())] = known
    return SparseActivations(name, SparseTile.of_array(values), width) if is_sparse else values
