"""A store's table in the guise of an Arrow dataset, which DuckDB scans with pushdown."""

from collections.abc import Iterator
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import InMemoryDataset

from actstore.common.errors import ActstoreError
from actstore.store.tables.table import Readable


class TableScan(InMemoryDataset):  # type: ignore[misc]
    """It is read only as fast as DuckDB asks, which keeps only the text of `failures`."""

    def __init__(self, table: Readable, failures: list[BaseException]) -> None:
        super().__init__(table.schema.empty_table())
        self._table, self._failures = table, failures

    def scanner(self, columns: list[str] | None, filter: pc.Expression | None) -> SimpleNamespace:
        names = self.schema.names if columns is None else columns
        schema = pa.schema(map(self.schema.field, names))
        return SimpleNamespace(
            to_reader=lambda: pa.RecordBatchReader.from_batches(
                schema, self._batches(names, filter)
            )
        )

    def _batches(self, names: list[str], where: pc.Expression | None) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._table.batches(names, where)
        except ActstoreError as error:
            self._failures.append(error)
            raise
