"""One committed state of a store."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from actstore.store.errors import damaged, unknown
from actstore.store.files import checksum, fingerprint
from actstore.store.layer import Layer
from actstore.store.manifest import TABLES, Part, TableName
from actstore.store.table import Files, Table
from actstore.store.validation import read_manifest

# For each part that passed its checksum in this process: that checksum and its fingerprint.
_checked: dict[Path, tuple[int, ...]] = {}


_NO_TOKENS = pa.schema({"token_id": pa.int64()})  # before the first commit


class Store:
    """What the manifest listed when this object was made. Making one reads nothing else."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.manifest = read_manifest(root)
        self.layers = {name: Layer(root, name, spec) for name, spec in self.manifest.layers.items()}
        self._tables: dict[TableName, Table] = {}

    def layer(self, name: str) -> Layer:
        """Like SQL, this ignores case."""
        for layer in self.layers.values():
            if layer.name.lower() == str(name).lower():
                return layer
        raise unknown("layer", name, self.layers)

    def schema(self, table: TableName) -> pa.Schema:
        return self.table(table).schema

    def table(self, name: TableName) -> Table:
        """A lazy table that can be scanned any number of times."""
        if name not in self._tables:
            groups = self.manifest.columns if name == "tokens" else []
            self._tables[name] = Table(
                self._files(name, self.manifest.tables.get(name, [])),
                [self._files(group.folder, group.parts, group.names) for group in groups],
            )
        return self._tables[name]

    def batches(self, table: TableName, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Some columns in row order, with no reading ahead."""
        return self.table(table).batches(columns)

    def _files(self, folder: str, parts: list[Part], names: list[str] | None = None) -> Files:
        if not parts:
            return Files(_NO_TOKENS, [])
        paths = [str(self._checked_path(folder, part)) for part in parts]
        files = pyarrow.dataset.dataset(paths, format="parquet")
        if missing := set(names or []) - set(files.schema.names):
            raise damaged(Path(paths[0]), f"lacks the column {min(missing)!r}")
        schema = pa.schema(map(files.schema.field, names or files.schema.names))
        return Files(schema, list(files.get_fragments()))

    def _checked_path(self, folder: str, part: Part) -> Path:
        path = self.root / TABLES / folder / part.file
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
