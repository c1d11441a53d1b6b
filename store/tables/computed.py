"""A table with more columns, which are worked out from its own as it is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from actstore.store.tables.table import Readable, tested_columns


class WithColumns(ABC):
    """Some rows, with `fields` after their columns. Those are found from the columns `inputs`."""

    def __init__(self, rows: Readable, fields: Sequence[pa.Field], inputs: Sequence[str]) -> None:
        self._rows, self._added, self._inputs = rows, pa.schema(fields), inputs
        self.schema = pa.schema([*rows.schema, *fields])

    @abstractmethod
    def _extended(self, batch: pa.RecordBatch, names: list[str]) -> Iterator[pa.Table]:
        """The batch with these of the added columns, whole or in pieces."""

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        needed = dict.fromkeys([*columns, *tested_columns(self.schema, where)])
        if not (names := [name for name in needed if name in self._added.names]):
            yield from self._rows.batches(columns, where)
            return
        stored = [name for name in {*needed, *self._inputs} if name not in names]
        early, late = (None, where) if tested_columns(self._added, where) else (where, None)
        for batch in filter(len, self._rows.batches(stored, early)):
            for table in self._extended(batch, names):
                kept = table if late is None else table.filter(late)
                yield from kept.select(columns).to_batches()
