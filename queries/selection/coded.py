"""Numbering the texts of a column in one scan, so that grouping by it need not read it again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.spill import Scratch
from actstore.store.tables.table import Table, TableRange

NEW_PER_KNOWN = 4  # Arrow hashes the known texts again with each lot of new ones
ROWS_PER_ENTRY = 8  # in a lot, at most, so that a column with few texts is not held whole


class CodedTexts:
    """Token n has the text `texts[codes[n]]`. The first text is NULL."""

    def __init__(self, rows: int) -> None:
        self.texts = pa.nulls(1, pa.string())
        self.codes: Array = np.empty(rows, np.uint16)
        self.is_used = np.zeros(1, bool)  # a dictionary in a file may have texts of no token
        self._done = 0

    @classmethod
    def of(cls, table: Table, column: str, rows: int, scratch: Scratch) -> "CodedTexts | None":
        """None if there is no room for the codes, which take two bytes each, or else four."""
        if not scratch.reserve(2 * rows):
            return None
        coded, lot, size = cls(rows), [], 0
        for chunk in _chunks(table, column, rows):
            lot.append(chunk)
            size += max(len(_entries(chunk)), len(chunk) // ROWS_PER_ENTRY)
            if size >= max(NEW_PER_KNOWN * len(coded.texts), settings.sizes.range_rows):
                if not coded._add(lot, scratch):
                    return None
                lot, size = [], 0
        return coded if coded._add(lot, scratch) else None

    def _add(self, chunks: list[pa.Array], scratch: Scratch) -> bool:
        known, entries = len(self.texts), list(map(_entries, chunks))
        encoded = pc.dictionary_encode(pa.chunked_array([self.texts, *entries]), "encode").chunks
        self.texts = encoded[-1].dictionary
        self.is_used = np.pad(self.is_used, (0, len(self.texts) - known))
        if len(self.texts) > 1 << 8 * self.codes.itemsize:
            if not scratch.reserve(2 * len(self.codes)):
                return False
            self.codes = self.codes.astype(np.uint32)
        found = np.concatenate([each.indices for each in encoded], dtype=np.int64)[known:]
        for chunk, its in zip(chunks, entries, strict=True):
            codes, found = found[: len(its)], found[len(its) :]
            if pa.types.is_dictionary(chunk.type):
                codes = np.append(codes, 0).take(chunk.indices.fill_null(-1))
            self.is_used[codes] = True
            self.codes[self._done : self._done + len(codes)] = codes
            self._done += len(codes)
        return True


class CodedGroups(NamedTuple):
    """Token n is in the group `numbers[codes[n]]`."""

    codes: Array
    numbers: Array

    def between(self, first: int, stop: int) -> Array:
        return self.numbers.take(self.codes[first:stop])


def _chunks(table: Table, column: str, rows: int) -> Iterator[pa.Array]:
    """As dictionaries, unless most of the first texts differ, which makes those slow to read."""
    head = min(settings.sizes.row_group_rows, rows)
    first = TableRange(table, range(head), [column]).read([column])[0].chunks
    yield from first
    encoded = [column] if 2 * sum(len(_entries(chunk)) for chunk in first) < head else []
    for batch in TableRange(table, range(head, rows), encoded).batches([column]):
        yield batch[0]


def _entries(chunk: pa.Array) -> pa.Array:
    return chunk.dictionary if pa.types.is_dictionary(chunk.type) else chunk
