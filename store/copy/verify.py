"""Checking every file of a store, and going on after each fault."""

import functools
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from actstore.common.aliases import Advance
from actstore.common.arrays import Array
from actstore.common.errors import DamageError, damaged
from actstore.store.format.manifest import LAYERS, TABLES, UNITS
from actstore.store.format.zarr_group import (
    GROUP,
    MAX_GROUP_BYTES,
    ZARR_GROUP,
    Json,
    listed_nodes,
    parse,
)
from actstore.store.layers.dense.extremes import index_fault, index_key, list_length
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import Layer
from actstore.store.layers.partial import PartialLayer
from actstore.store.layers.shards import runs
from actstore.store.reader import Store
from actstore.store.tables.unit_columns import shared_schema
from actstore.store.tokens.sentence_ids import stored_conflicts

MAX_METADATA_BYTES = 1 << 20

_FOLDER = re.compile(r"\w+")  # as a layer has


class Damage(NamedTuple):
    """A file, by its path within the store. The range is of tokens, if it holds any."""

    file: str
    first_token: int | None
    last_token: int | None
    problem: str


def _damage(file: str, tokens: range, problem: str) -> Damage:
    first, last = (tokens[0], tokens[-1]) if tokens else (None, None)
    return Damage(file, first, last, problem)


def find_damage(store: Store, advance: Advance) -> list[Damage]:
    """Check every file anew, trusting no cache. `advance` gets the bytes of layers done."""
    found = [*_tables(store), *_metadata(GROUP, functools.partial(_group_agrees, store))]
    for layer in store.all_layers.values():
        found += _metadata(layer.layout.metadata_key, functools.partial(_array_agrees, layer))
        token_ids = None
        try:
            token_ids = layer.read_token_ids() if isinstance(layer, PartialLayer) else None
        except DamageError as error:
            found.append(_damage(layer.layout.token_ids_key, range(layer.spec.rows), error.cause))
        for number in range(layer.layout.shards):
            faults = _shard(layer, number)
            found += (_in_tokens(f, token_ids) for f in faults) if layer.is_partial else faults
            advance(layer.nbytes * len(layer.layout.tokens(number)) / layer.layout.spec.rows)
        if list_length(layer.layout) and (fault := index_fault(layer.place, layer.stored.spec)):
            found.append(_damage(index_key(layer.spec), range(0), fault))
    return found


def _in_tokens(fault: Damage, token_ids: Array | None) -> Damage:
    """A fault in the stored rows of a partial layer, with their tokens if those are known."""
    rows = fault.first_token, fault.last_token
    first, last = (None if token_ids is None else int(token_ids[row]) for row in rows)
    return fault._replace(first_token=first, last_token=last)


def _tables(store: Store) -> Iterator[Damage]:
    manifest, is_sound = store.manifest, True
    for folder, parts in manifest.table_parts:
        schema = None
        for part in store.parts(folder, parts):
            try:
                part.forget()
                expected = part.schema if schema is None else schema
                part.check_schema(expected)
                deque(part.tables(), maxlen=0)
                schema = expected
            except DamageError as error:
                is_sound, rows = False, part.rows
                where = f", in rows {rows[0]} to {rows[-1]}" if rows and not part.of_tokens else ""
                yield _damage(part.key, rows if part.of_tokens else range(0), error.cause + where)
    try:
        if is_sound:
            store.table("tokens")
            shared_schema(store.unit_files(group).schema for group in manifest.unit_groups)
            yield from _ids(store)
    except DamageError as error:  # the names of columns, which depend on several files
        key = error.file[error.file.rindex(f"/{TABLES}/") + 1 :]
        yield _damage(key, range(0 if f"/{UNITS}_" in key else manifest.rows), error.cause)


def _ids(store: Store) -> Iterator[Damage]:
    """Report sentence ids that were used twice, which make joins repeat or mix up rows."""
    for table, row, problem, _ in stored_conflicts(store):
        parts = store.parts(table, store.manifest.tables[table])
        key = next(part.key for part in parts if row in part.rows)
        yield _damage(key, range(row, row + 1) if table == "tokens" else range(0), problem)


def _metadata(key: str, agrees: Callable[[], bool]) -> Iterator[Damage]:
    """Check a zarr.json. No query reads it, but other programs rely on it."""
    try:
        if not agrees():
            raise damaged(key, "disagrees with the manifest, and would mislead Zarr readers")
    except DamageError as error:
        yield _damage(key, range(0), error.cause)


def _group_agrees(store: Store) -> bool:
    """Whether any consolidated metadata lists all the layers, and only arrays that exist."""
    group = parse(store.place.read(GROUP, MAX_GROUP_BYTES))
    if not _includes(group, ZARR_GROUP):
        return False
    if (nodes := listed_nodes(group)) is None:
        return True
    layers = {layer.spec.folder: layer for layer in store.all_layers.values()}
    for name in filter(_FOLDER.fullmatch, nodes.keys() - layers.keys()):
        try:
            store.place.read(f"{LAYERS}/{name}/zarr.json", MAX_GROUP_BYTES)
        except DamageError:
            return False
    return all(_describes(nodes.get(folder), layer) for folder, layer in layers.items())


def _array_agrees(layer: Layer) -> bool:
    return _describes(parse(layer.place.read(layer.layout.metadata_key, MAX_METADATA_BYTES)), layer)


def _describes(found: Any, layer: Layer) -> bool:
    return isinstance(found, dict) and _includes(found, _array_metadata(layer, found))


def _includes(found: Json, expected: Json) -> bool:
    return all(found.get(name) == value for name, value in expected.items() if name != "attributes")


def _array_metadata(layer: Layer, found: Json) -> Json:
    """The expected zarr.json. It has more rows if an append is about to commit its shards."""
    rows = layer.layout.spec.rows
    with suppress(LookupError, TypeError, DamageError):
        if isinstance(length := found["shape"][0], int):
            least = (length - 1) * layer.layout.tokens_per_zarr_row + 1
            if least > rows:
                longer = open_layer(layer.place, layer.name, replace(layer.layout.spec, rows=least))
                longer.check_shard(longer.layout.shards - 1)
                rows = least
    return layer.layout.zarr_metadata(rows)


def _shard(layer: Layer, number: int) -> Iterator[Damage]:
    layout = layer.layout
    try:
        faults = layer.damage(number)
    except DamageError as error:
        yield _damage(layout.key(number), layout.tokens(number), error.cause)
        return
    for problem, alike in itertools.groupby(faults, lambda fault: fault[1]):
        for run in runs((band for band, _ in alike), len(faults)):
            first, last = layout.tokens(number, run[0]), layout.tokens(number, run[-1])
            yield _damage(layout.key(number), range(first.start, last.stop), problem)
