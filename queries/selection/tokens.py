"""The tokens that an analysis selected, which it reads a block at a time."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.spill import Scratch
from actstore.queries.selection.evaluate import GROUP
from actstore.queries.selection.range_query import Coverage, RangeQuery
from actstore.queries.selection.rows import (
    DescribedRows,
    Description,
    Rows,
    SelectedRows,
    SpilledRows,
    ranges_of,
)
from actstore.queries.selection.stored import StoredQuery
from actstore.store.tables.columns import without_decimals

BYTES_PER_VALUE = 24  # about, in a block


class Block(NamedTuple):
    """Some selected tokens, in memory."""

    rows: Array  # the token ids, ascending
    values: dict[Any, pa.Array]  # a value for each token
    groups: Array  # the group of each token

    def part(self, index: Array) -> Self:
        """The tokens at these positions, or where this mask is true."""
        if index.dtype == bool:
            if index.all():
                return self
            index = np.flatnonzero(index)
        values = {name: column.take(index) for name, column in self.values.items()}
        return type(self)(self.rows[index], values, self.groups[index])

    def is_known(self, name: Any) -> Array:
        """Which tokens have a value in this column."""
        return np.asarray(self.values[name].is_valid())


def _grouped(block: Block) -> SelectedRows:
    return SelectedRows.of(block.rows, block.groups)


def ungrouped(block: Block) -> SelectedRows:
    return SelectedRows.of(block.rows)


@dataclass(frozen=True, eq=False)
class Tokens:
    """Iterating gives the blocks in order, none empty. A function that it is given may be called
    for any block, again and again, and in another process."""

    query: RangeQuery | StoredQuery  # token_id, then a column for each of `names`, perhaps GROUP
    coverage: Coverage
    names: Sequence[Any]
    keys: dict[str, pa.Array]  # a value for each group
    block_rows: int
    scratch: Scratch
    tests: tuple[Callable[[Block], Array], ...] = ()
    parent: "Tokens | None" = None  # the tokens before the last test
    most: float = math.inf  # that can pass the tests, as far as is known

    @functools.cached_property
    def size(self) -> int:
        return sum(len(block.rows) for block in self) if self.tests else self.coverage.size

    @property
    def groups(self) -> int:
        return max(map(len, self.keys.values()), default=1)

    @functools.cached_property
    def empty(self) -> Block:
        """A block without tokens, which shows the type of each column."""
        return self.between(0, 0)

    def __iter__(self) -> Iterator[Block]:
        return self._blocks() if self._held is None else iter(self._held)

    @functools.cached_property
    def _held(self) -> list[Block] | None:
        """The blocks, if there is room for them. Most analyses go through them several times."""
        size = int(min(self.coverage.size, self.most)) * BYTES_PER_VALUE * (len(self.names) + 1)
        return list(self._blocks()) if self.scratch.reserve(size) else None

    def _blocks(self) -> Iterator[Block]:
        if self.parent is None:
            ranges = ranges_of(self.coverage.bands(self.block_rows), self.block_rows)
            blocks = (self.between(rows.start, rows.stop) for rows in ranges)
        else:
            blocks = (block.part(self.tests[-1](block)) for block in self.parent)
        return (block for block in blocks if len(block.rows))

    def between(self, first: int, stop: int) -> Block:
        return _read(self.query, self.names, self.tests, first, stop)

    def where(self, test: Callable[[Block], Array], most: float = math.inf) -> Self:
        """Those for which `test` is true, which it is for no more than `most`."""
        return replace(self, tests=(*self.tests, test), parent=self, most=min(most, self.most))

    def rows(self, convert: Callable[[Block], SelectedRows] = _grouped) -> Rows:
        """What a job reads: for each block, what `convert` makes of it, or else its groups."""
        if isinstance(self.query, StoredQuery):
            return SpilledRows.of(map(convert, self), self.scratch)
        read = functools.partial(_converted, convert, self.query, self.names, self.tests)
        rows = DescribedRows(Description(read, self.block_rows), self.coverage, self.scratch)
        if vars(self).get("_held"):
            rows.keep(map(convert, self))
        return rows

    def take(self, positions: Array) -> Block:
        """The tokens at these ascending positions among the selected."""
        parts, start = [self.empty], 0
        for block in self:
            first, stop = positions.searchsorted([start, start + len(block.rows)])
            parts.append(block.part(positions[first:stop] - start))
            start += len(block.rows)
            if stop == len(positions):
                break
        return _joined(parts, self.names)

    def first(self, count: int) -> Array:
        """The ids of the first tokens. Few more than those are evaluated."""
        step, found = min(self.block_rows, count), [np.empty(0, np.int64)]
        bands, most = self.coverage.bands(step), step
        while len(bands) and sum(map(len, found)) < count:
            start = int(bands[0]) * step
            found.append(self.between(start, start + most).rows)
            bands = bands[bands.searchsorted((start + most) // step) :]
            most = min(8 * most, self.block_rows // step * step)
        return np.concatenate(found)[:count]

    def all(self) -> Block:
        """Every token at once, for an answer that has a row for each."""
        return _joined([self.empty, *self], self.names)


def _read(
    query: RangeQuery | StoredQuery,
    names: Sequence[Any],
    tests: Sequence[Callable[[Block], Array]],
    first: int,
    stop: int,
) -> Block:
    table = query.between(first, stop)
    rows = np.asarray(table[0], np.int64)
    if (rows[1:] == rows[:-1]).any():
        raise ActstoreError("An expression gives a token several values. Use no unnest.")
    columns = (without_decimals(column).combine_chunks() for column in table.columns[1:])
    groups = table[GROUP] if GROUP in table.schema.names else np.zeros(len(rows), np.int64)
    block = Block(rows, dict(zip(names, columns, strict=False)), np.asarray(groups))
    for test in tests:
        block = block.part(test(block))
    return block


def _converted(convert: Callable[[Block], SelectedRows], *arguments: Any) -> SelectedRows:
    return convert(_read(*arguments))


def _joined(blocks: list[Block], names: Sequence[Any]) -> Block:
    rows, values, groups = zip(*blocks, strict=True)
    columns = {name: pa.concat_arrays([part[name] for part in values]) for name in names}
    return Block(np.concatenate(rows), columns, np.concatenate(groups))
