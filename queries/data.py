"""What every analysis starts from: layers by name, and expressions evaluated over tokens."""

import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names, UnitNumbers, UnitsArgument
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown, warn, whole_number
from actstore.common.resources import Resources
from actstore.common.spill import Scratch
from actstore.queries.engine import executor
from actstore.queries.engine.row_job import Arrays, RowJob, Units, are_held, blocks
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.rows import Rows, SelectedRows, joined, pieces, ranges_of
from actstore.queries.selection.selection import Selection
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import expression, listed
from actstore.queries.sql.parse.dialect import quote, words
from actstore.queries.sql.run.query import run, select
from actstore.store.format.stale import warn_of_stale
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tables.columns import without_decimals

SAMPLE_VALUES = 1 << 24
HEAD_ROWS = 4096
COLLECTED_RANGES = 8


@dataclass(frozen=True)
class Data:
    """One state of a store, and the resources to analyse it with."""

    store: Store
    resources: Resources

    def layers(self, names: Names) -> list[Layer]:
        """The layers with these names, which may hold globs, and commas between names."""
        store, found = self.store, []
        for name in listed(names.split(",") if isinstance(names, str) else names) or [""]:
            name = str(name).strip()
            if "[" in name and name.partition("[")[0].lower() in map(str.lower, store.layers):
                raise ActstoreError(
                    f"{name} names units, and a layer is needed here. Leave the brackets out, "
                    "and choose units with units= (--units)."
                )
            matches = _matching(store.layers, name)
            if not matches:
                store.refuse_unfinished(name)
                raise unknown("layer", name, store.layers)
            self._warn_of_unfinished(name)
            found += matches
        warn_of_stale(store.manifest, found)
        return [store.layers[name] for name in dict.fromkeys(found)]

    def any_layers(self, names: Names | None) -> list[Layer]:
        """Like `layers`, but None means all, and there may be none."""
        if names is not None:
            return self.layers(names) if any(listed(names)) else []
        self._warn_of_unfinished("*")
        warn_of_stale(self.store.manifest, self.store.layers)
        return list(self.store.layers.values())

    def _warn_of_unfinished(self, pattern: str) -> None:
        if begun := _matching(self.store.manifest.unfinished, pattern):
            warn(f"Left out, since their capture is unfinished: {', '.join(begun)}.")

    def units(self, layer: Layer | str, units: UnitNumbers = None) -> Units:
        layer = layer if isinstance(layer, Layer) else self.store.layer(layer)
        warn_of_stale(self.store.manifest, [layer.name])
        width = layer.spec.units
        if units is None:
            return Units.every(layer)
        given = listed(range(width)[units] if isinstance(units, slice) else units)
        numbers = [whole_number(f"A unit of {layer.name}", unit, 0, width - 1) for unit in given]
        if not numbers:
            raise ActstoreError(f"`units` is empty. Name some of the {width:,} of {layer.name}.")
        return Units(layer, np.unique(numbers))

    def sources(self, layers: Names, units: UnitNumbers = None) -> list[Units]:
        return [self.units(layer, units) for layer in self.layers(layers)]

    def units_by_layer(self, layers: Names | None, units: UnitsArgument) -> dict[str, Array]:
        """The ascending units of each of `any_layers`."""
        names = [layer.name for layer in self.any_layers(layers)]
        if isinstance(units, Mapping):
            by_name = {self.store.layer(name).name: numbers for name, numbers in units.items()}
            if others := by_name.keys() - set(names):
                raise unknown("layer in `units`", min(others), names)
        else:
            by_name = dict.fromkeys(names, list(units) if isinstance(units, Iterator) else units)
        return {name: self.units(name, by_name.get(name)).units for name in names}

    def has(self, column: str) -> bool:
        return column in map(str.lower, self.store.schema("tokens").names)

    def word(self) -> str | None:
        """SQL for the text to show for each token, if the store has any."""
        names = [quote(name) for name in ("word", "symbol") if self.has(name)]
        return f"coalesce({', '.join(names)})" if names[1:] else next(iter(names), None)

    def symbol(self) -> str | None:
        """SQL for what the model read at each token."""
        return "symbol" if self.has("symbol") else self.word()

    def expression(self, text: Any, argument: str) -> tuple[str, str]:
        return expression(self.store, text, argument)

    def sql(self, query: str, tables: Mapping[str, Any] | None = None) -> pa.Table:
        return pa.Table.from_batches(run(self.store, query, self.resources, tables=tables))

    def selection(
        self, where: str | None, columns: Mapping[str, str], keys: Mapping[str, str]
    ) -> Selection:
        """Describe a selection from the user's `where`, and SQL `columns` and `keys` by name."""
        condition = None if where is None else self.expression(where, "where")[1]
        for sql in [condition or "", *columns.values(), *keys.values()]:
            if "columns(" in words(sql) and len(self.sql(f"DESCRIBE SELECT {sql} FROM tokens")) > 1:
                raise ActstoreError(f"{sql} stands for several expressions. Write each one out.")
        return Selection(condition, columns, keys)

    def select(
        self,
        where: str | None,
        values: Mapping[Any, str] | None = None,
        keys: Mapping[str, str] | None = None,
    ) -> Tokens:
        """The tokens that fit `where`, with these SQL `values`, grouped by these SQL `keys`."""
        values, keys = values or {}, keys or {}
        columns = {f"__value{n}": sql for n, sql in enumerate(values.values())}
        by = {f"__by{n}": sql for n, sql in enumerate(keys.values())}
        selection = self.selection(where, {"token_id": "token_id", **columns}, by)
        if "collate" in words(selection.query()):
            spelt = {name: _collated(name, sql) for name, sql in selection.columns.items()}
            selection = replace(selection.stored_in(f"({selection.query()})"), columns=spelt)
        query, coverage, groups = select(self.store, selection, self.resources)
        labels = [without_decimals(column).combine_chunks() for column in groups.columns]
        room = self.resources.range_rows, Scratch(self.resources.scratch_room)
        tokens = Tokens(query, coverage, list(values), dict(zip(keys, labels, strict=True)), *room)
        arrays = [*tokens.empty.values.values(), *labels]
        for sql, array in zip([*values.values(), *keys.values()], arrays, strict=True):
            if pa.types.is_nested(array.type) or pa.types.is_interval(array.type):
                raise ActstoreError(
                    f"{sql} is a vector, a list or an interval. Give one plain value for each "
                    "token, such as c[17]."
                )
        if not tokens.size:
            cause = "The store has no tokens" if where is None else f"No token fits {where!r}"
            raise ActstoreError(f"{cause}, so there is nothing to work on.")
        return tokens

    def subset(self, where: str | None) -> Array | None:
        """The ascending ids of the tokens that fit `where`, or None if all do."""
        tokens = None if where is None else self.select(where)
        return None if not tokens or tokens.size == self.store.manifest.rows else tokens.all().rows

    def run(self, *jobs: UnitJob | RowJob) -> None:
        executor.run(jobs, self.resources)

    def check_products(self, a: Units, b: Units) -> None:
        """Refuse now, rather than after other passes, a table of unit by unit that cannot fit."""
        executor.check_state([a, b], 8 * len(a.units) * len(b.units), self.resources)

    def complete(self, sources: Sequence[Units], tokens: Tokens) -> Tokens:
        """Those of the tokens that lack no value. It is an error if all do."""
        held, whole = only_held(sources, tokens), without_gaps(sources, tokens)
        if any(map(_is_all_of_sparse, sources)):  # which a job would make dense
            used = whole.size
        else:
            self.run(job := RowJob(sources, held.rows(), _nothing))
            used = job.used
        require_some(sources, used, tokens.size)
        return held if used == held.size else whole

    def collect(
        self, source: Units, rows: Rows, step: Callable[[Any, SelectedRows], Arrays]
    ) -> Iterator[Arrays]:
        """The arrays that `step` makes of each block of values, for some tokens at a time.

        The blocks of a sparse layer are SciPy's `csr_array`s.
        """
        size, used = self.resources.range_rows, 0
        for within in ranges_of(rows.bands(size), size, COLLECTED_RANGES * size):
            job = RowJob([source], rows, step, collect=True, within=within, takes_sparse=True)
            self.run(job)
            used += job.used
            yield job.results
        require_some([source], used, rows.size)

    def head(self, rows: Rows) -> SelectedRows:
        """The first few thousand tokens of a selection."""
        found = [SelectedRows.of(np.empty(0, np.int64))]
        for piece in pieces(rows, min(self.resources.range_rows, 4 * HEAD_ROWS)):
            found = [*(part for part in found if part.size), piece]
            if sum(part.size for part in found) >= HEAD_ROWS:
                break
        return joined(found).part(slice(HEAD_ROWS))


def only_held(sources: Sequence[Units], tokens: Tokens) -> Tokens:
    """Leave out the tokens that any of these layers does not hold, which reads no values."""
    sizes = [layer.stored.spec.rows for layer, _ in sources if layer.is_partial]
    return tokens.where(functools.partial(_are_held, sources), min(sizes)) if sizes else tokens


def _are_held(sources: Sequence[Units], block: Block) -> Array:
    return are_held(sources, block.rows)


def without_gaps(sources: Sequence[Units], tokens: Tokens) -> Tokens:
    """Leave out the tokens that lack a value, which is found by reading them each time."""
    return only_held(sources, tokens).where(functools.partial(_is_whole, sources))


def _is_whole(sources: Sequence[Units], block: Block) -> Array:
    return executor.on_worker(functools.partial(_are_whole, sources, block.rows))


def _are_whole(sources: Sequence[Units], ids: Array) -> Array:
    found = np.ones(len(ids), bool)
    for source in sources:
        if _is_all_of_sparse(source):
            _, rows = source.layer.locate(ids)
            gaps = [np.empty(0, np.int64), *_sparse_gaps(source.layer.stored, rows)]
            found &= ~np.isin(rows, np.concatenate(gaps))
        else:
            found &= np.concatenate([whole for _, whole, _ in blocks([source], ids)])
    return found


def _is_all_of_sparse(source: Units) -> bool:
    return source.layer.is_sparse and len(source.units) == source.layer.spec.units


def _sparse_gaps(layer: Any, rows: Array) -> Iterator[Array]:
    """The rows that lack a value, in each tile of a sparse layer that holds any of `rows`."""
    bands = SelectedRows.of(rows).bands(layer.spec.tile_rows)
    for band, tile in zip(bands, layer.sparse_tiles(bands), strict=True):
        yield np.flatnonzero(tile.has_gaps()) + band * layer.spec.tile_rows


def _collated(name: str, sql: str) -> str:
    """Spell all values that a collation makes equal like the first, since Arrow has none."""
    if "collate" not in words(sql):
        return name
    return f"first({name}) OVER (PARTITION BY {name} ORDER BY token_id)"


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]


def sample_of(source: Units, count: int, size: int) -> Array:
    """A fixed sample of up to `size` of the positions below `count`, ascending."""
    size = min(size, count, max(SAMPLE_VALUES // len(source.units), 256))
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def typical(source: Units, head: Array) -> Array:
    """A value that each unit takes, near its middle. Sums around it lose little to rounding."""
    return executor.on_rows(source, head[sample_of(source, len(head), 255)], _middle)


def _middle(sample: Array) -> Array:
    places = (~np.isnan(sample)).sum(axis=0, keepdims=True) // 2
    ordered = np.sort(sample, axis=0) if len(sample) else np.zeros(places.shape, sample.dtype)
    return np.nan_to_num(np.take_along_axis(ordered, places, axis=0)[0])


def require_some(sources: Sequence[Units], used: int, selected: int) -> None:
    if not used:
        names = ", ".join(source.layer.name for source in sources)
        raise ActstoreError(
            f"Each of the {selected:,} selected tokens lacks a value in {names}, and this "
            "analysis needs whole vectors. Choose other tokens or units."
        )


def _nothing(block: Array, selected: SelectedRows) -> Arrays:
    return ()
