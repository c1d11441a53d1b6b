"""Writing a store's data in formats that need no actstore, a block of rows at a time."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actstore.common import settings
from actstore.common.aliases import Advance, Names, UnitsArgument
from actstore.common.arrays import Array
from actstore.common.disk import format_size, write_errors
from actstore.common.errors import ActstoreError, unknown, warn
from actstore.common.files import sync
from actstore.common.progress import progress_bar
from actstore.queries.data import Data
from actstore.queries.export.sparse import CSR_NAMES, csr_header, csr_members, entry_lists
from actstore.queries.export.token_ids import TokenIds
from actstore.queries.sql.parse.arguments import listed
from actstore.queries.vectors.sources import LayerSource
from actstore.store.format.stale import warn_of_stale
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.layers.sparse_tile import SparseTile
from actstore.store.tables.table import TableRange

BLOCK_VALUES = 1 << 22
MOST_DENSE_BYTES = (
    4 * 10**9
)  # of a sparse layer in a .npy file, unless it is hardly smaller as it is


def write_file(
    data: Data,
    path: Path,
    layers: Names | None,
    units: UnitsArgument,
    where: str | None,
    overwrite: bool,
    progress: bool,
) -> None:
    """Write the file whole or not at all, in the format that its suffix names."""
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise unknown("kind of file", path.suffix, _WRITERS)
    if path.is_dir() or (path.exists() and not overwrite):
        raise ActstoreError(
            f"{path} already exists. Choose another path, or replace a file with --overwrite "
            "(overwrite=True in Python)."
        )
    if write is _duckdb and (layers or units is not None):
        raise ActstoreError("A .duckdb file holds only tables. For layers, export to .parquet.")
    chosen = {} if write is _duckdb else data.units_by_layer(layers, units)
    if write is _npy and len(chosen) != 1:
        raise ActstoreError(
            f"A .npy file holds one layer, not {len(chosen)}. Name it with --layers (layers= in "
            "Python), or export to .npz."
        )
    for given in units.values() if isinstance(units, Mapping) else [units]:
        if not isinstance(given, slice) and listed(given) != sorted(set(listed(given))):
            warn("The units are written in ascending order, each once.")
    if path.suffix.lower() in (".parquet", ".duckdb"):
        warn_of_stale(data.store.manifest, data.store.manifest.added_columns)
    rows = None if where is None else TokenIds(data.select(where))
    with write_errors(path), progress_bar("Exporting", 1, progress) as advance:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
            draft = Path(folder, f"draft{path.suffix}")
            write(_Export(data, chosen, rows, advance), draft)
            sync(draft)
            draft.replace(path)


@dataclass
class _Export:
    data: Data
    units: dict[str, Array]
    rows: TokenIds | None
    advance: Advance  # by a fraction of the whole

    @property
    def count(self) -> int:
        return self.data.store.manifest.rows if self.rows is None else len(self.rows)

    @property
    def width(self) -> int:
        """About how many numbers the layers have for a token."""
        layers = self.data.store.layers
        return sum(layers[name].row_values(len(units)) for name, units in self.units.items())

    @property
    def sparse(self) -> dict[str, SparseLayer]:
        layers = (self.data.store.layers[name] for name in self.units)
        return {layer.name: layer for layer in layers if isinstance(layer, SparseLayer)}

    def tokens(self) -> Iterator[pa.Table]:
        """The chosen tokens in blocks, after an empty table that gives the schema."""
        table, step = self.data.store.table("tokens"), self._block_rows(self.width)
        yield table.schema.empty_table()
        for rows in self.ids(1):
            for some in np.split(
                rows, np.flatnonzero(np.diff(rows // settings.sizes.row_group_rows)) + 1
            ):
                found = TableRange(table, range(some[0], some[-1] + 1)).read(table.schema.names)
                found = found.take(some - some[0]) if len(some) < len(found) else found
                yield from (found.slice(start, step) for start in range(0, len(found), step))
            self.advance(len(rows) / self.count)

    def ids(self, width: int) -> Iterator[Array]:
        """The chosen tokens in blocks, for rows of this width."""
        step = self._block_rows(width)
        for start in range(0, self.count, step):
            positions = np.arange(start, min(start + step, self.count))
            yield positions if self.rows is None else self.rows.take(positions)

    def _block_rows(self, width: int) -> int:
        values = min(BLOCK_VALUES, self.data.resources.memory // 32)
        return max(min(values // max(width, 1), self.data.resources.range_rows), 1)

    def write_layer(self, file: IO[bytes], name: str) -> None:
        layer, units = self.data.store.layers[name], self.units[name]
        _header(file, layer.layout.dtype, self.count, len(units))
        for rows in self.ids(len(units)):
            block = layer.read(rows, units).astype(layer.layout.dtype, copy=False)
            file.write(block.reshape(-1).view(np.uint8).data)
            self.advance(len(rows) * layer.row_values(len(units)) / (self.count * self.width))

    def sparse_tiles(self, layer: SparseLayer) -> Iterator[SparseTile]:
        units, missing = self.units[layer.name], 0
        for rows in self.ids(width := layer.row_values(len(units))):
            yield (tile := layer.read_sparse(rows, units))
            missing += int(tile.missing.sum())
            self.advance(len(rows) * width / (self.count * self.width))
        if missing:
            warn(
                f"{missing:,} tokens have no values in {layer.name}. SciPy reads their rows as "
                "zeros, so leave them out by the file's array `missing`."
            )


def _header(file: IO[bytes], dtype: np.dtype, *shape: int) -> None:
    described = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, described)


def _parquet(export: _Export, draft: Path) -> None:
    sources = {name: LayerSource(export.data.store.layers[name], 0) for name in export.units}
    sparse = export.sparse

    def with_layers(table: pa.Table) -> pa.Table:
        ids = table["token_id"].combine_chunks()
        for name, units in export.units.items():
            if name in sparse:
                lists = entry_lists(sparse[name].read_sparse(np.asarray(ids), units), units)
            else:
                lists = sources[name].lists(ids, units)
            table = table.append_column(name, lists)
        return table

    tables = export.tokens()
    metadata = next(tables)
    schema = with_layers(metadata).schema
    with pq.ParquetWriter(draft, schema, use_dictionary=metadata.column_names) as writer:
        for table in tables:
            writer.write_table(with_layers(table))


def _duckdb(export: _Export, draft: Path) -> None:
    store = export.data.store
    config = {"memory_limit": f"{export.data.resources.memory}B", "threads": "1"}
    try:
        with duckdb.connect(draft, config={**config}) as database:
            for name in store.manifest.tables:
                schema = store.schema(name)
                blocks = export.tokens() if name == "tokens" else store.batches(name, schema.names)
                database.from_arrow(schema.empty_table()).create(name)
                database.begin()
                for block in blocks:
                    database.from_arrow(pa.table(block)).insert_into(name)
                database.commit()
            database.execute("CHECKPOINT")
    except duckdb.Error as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _npy(export: _Export, draft: Path) -> None:
    for name, layer in export.sparse.items():
        size = export.count * len(export.units[name]) * layer.layout.dtype.itemsize
        if size > max(MOST_DENSE_BYTES, 2 * layer.nbytes):
            raise ActstoreError(
                f"{name} is sparse, and with all its zeros the .npy file would take "
                f"{format_size(size)}. Export to .npz or .parquet, which keep only the non-zeros, "
                "or choose fewer units or tokens."
            )
    with draft.open("wb") as file:
        export.write_layer(file, *export.units)


def _npz(export: _Export, draft: Path) -> None:
    sparse = export.sparse
    dense = [name for name in export.units if name not in sparse]
    if sparse and (others := [*list(sparse)[1:], *(name for name in dense if name in CSR_NAMES)]):
        raise ActstoreError(
            f"A .npz file holds a sparse layer under SciPy's names, so {next(iter(sparse))} and "
            f"{others[0]} cannot share one. Choose with --layers (layers= in Python), or export "
            "to .parquet."
        )
    with zipfile.ZipFile(draft, "w") as archive:
        with archive.open("token_id.npy", "w", force_zip64=True) as file:
            _header(file, np.dtype(np.int64), export.count)
            for rows in export.ids(1):
                file.write(rows.tobytes())
        for name in dense:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                export.write_layer(file, name)
        for layer in sparse.values():
            for name, array in csr_header(export.count, len(export.units[layer.name])).items():
                with archive.open(f"{name}.npy", "w") as file:
                    np.save(file, array)
            for member in csr_members(export.sparse_tiles(layer), draft.parent):
                with archive.open(f"{member.name}.npy", "w", force_zip64=True) as file:
                    _header(file, member.dtype, member.length)
                    shutil.copyfileobj(member.content, file)


_WRITERS = {".parquet": _parquet, ".duckdb": _duckdb, ".npy": _npy, ".npz": _npz}
