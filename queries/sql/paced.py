"""A store's table in the guise of an Arrow dataset, which DuckDB scans with pushdown."""

from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import InMemoryDataset

from actstore.store.table import Table


class Paced(InMemoryDataset):  # type: ignore[misc]
    """It is read only as fast as DuckDB asks."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.schema.empty_table())
        self._table = table

    def scanner(self, columns: list[str] | None, filter: pc.Expression | None) -> SimpleNamespace:
        names = self.schema.names if columns is None else columns
        schema = self._table.schema_of(names)
        return SimpleNamespace(
            to_reader=lambda: pa.RecordBatchReader.from_batches(
                schema, self._table.batches(names, filter)
            )
        )
