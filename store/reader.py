"""One committed state of a store."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from actstore.store.errors import damaged, unknown
from actstore.store.files import checksum, fingerprint
from actstore.store.layer import Layer
from actstore.store.manifest import TABLES, Part, TableName, read_manifest

# For each part that passed its checksum in this process: that checksum and its fingerprint.
_checked: dict[Path, tuple[int, ...]] = {}


_NO_TOKENS = pa.schema({"token_id": pa.int64()}).empty_table()  # before the first commit


class Store:
    """What the manifest listed when this object was made. Making one reads nothing else."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest = read_manifest(root)
        self.layers = {name: Layer(root, name, spec) for name, spec in self.manifest.layers.items()}

    def layer(self, name: str) -> Layer:
        """Like SQL, this ignores case."""
        for layer in self.layers.values():
            if layer.name.lower() == str(name).lower():
                return layer
        raise unknown("layer", name, self.layers)

    def schema(self, table: TableName) -> pa.Schema:
        parts = self.manifest.tables.get(table)
        return pq.read_schema(self._checked_path(table, parts[0])) if parts else _NO_TOKENS.schema

    def table(self, table: TableName) -> pyarrow.dataset.Dataset:
        """A lazy table that can be scanned any number of times."""
        parts = self.manifest.tables.get(table, [])
        paths = [str(self._checked_path(table, part)) for part in parts]
        return pyarrow.dataset.dataset(paths or _NO_TOKENS, format="parquet" if paths else None)

    def batches(self, table: TableName, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns in row order, with no reading ahead."""
        for part in self.manifest.tables[table]:
            with pq.ParquetFile(self._checked_path(table, part)) as file:
                yield from file.iter_batches(columns=list(columns))

    def _checked_path(self, table: TableName, part: Part) -> Path:
        path = self.root / TABLES / table / part.file
        try:
            state = (part.crc32c, *fingerprint(path.stat()))
            if _checked.get(path) != state and checksum(path) != part.crc32c:
                raise damaged(path, "fails its checksum")
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        except OSError as error:
            raise damaged(path, f"cannot be read ({error.strerror})") from None
        _checked[path] = state
        return path
