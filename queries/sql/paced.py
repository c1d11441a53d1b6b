"""Parquet tables that are read only as fast as DuckDB asks for them."""

from collections.abc import Iterator
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import Dataset, FileSystemDataset


class _Paced(FileSystemDataset):  # type: ignore[misc]
    def scanner(self, columns: list[str] | None, filter: pc.Expression | None) -> SimpleNamespace:
        def batches() -> Iterator[pa.RecordBatch]:
            for part in self.get_fragments():
                for group in part.split_by_row_group(filter, self.schema):
                    table = group.to_table(self.schema, columns, filter, use_threads=False)
                    yield from table.to_batches()

        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        return SimpleNamespace(
            to_reader=lambda: pa.RecordBatchReader.from_batches(schema, batches())
        )


def paced(table: Dataset) -> Dataset:
    """Arrow's own scanner runs ahead of a slow query until the whole table is in memory."""
    if not isinstance(table, FileSystemDataset) or table.format.default_extname != "parquet":
        return table
    return _Paced(list(table.get_fragments()), table.schema, table.format, table.filesystem)
