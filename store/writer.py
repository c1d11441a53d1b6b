"""Making a new store, batch by batch."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from types import TracebackType
from typing import Any, Literal, Self

import pyarrow as pa

from actstore.store.columns import conform, number_tokens, to_table
from actstore.store.destination import Destination, write_errors
from actstore.store.errors import ActstoreError
from actstore.store.files import PathLike, local_path, replace_file, sync
from actstore.store.interrupts import uninterrupted
from actstore.store.layer_group import LayerGroup, storage_dtype
from actstore.store.layout import ZARR_GROUP
from actstore.store.manifest import FORMAT_VERSION, LAYERS, Manifest, TableName, as_json, commit
from actstore.store.names import check_token_names
from actstore.store.table_writer import TableWriter


def create(
    path: PathLike,
    *,
    dtype: Any = "float32",
    overwrite: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> "Writer":
    """Start a new store at `path`, to be used in a `with` block.

    `dtype` is "float32" or "float16". `overwrite` replaces a store at `path` once the new one
    is finished; other files and folders are never replaced. `provenance` is any JSON that says
    where the data came from.
    """
    root, dtype, notes = local_path(path), storage_dtype(dtype), as_json(provenance)
    with write_errors(root):
        return Writer(Destination(root, overwrite), dtype, notes)


class Writer:
    """A store being written; see `create`. Its rows become visible when it is closed.

    If an exception leaves the `with` block, the batches appended so far are kept and the store
    is marked as unfinished.
    """

    def __init__(self, destination: Destination, dtype: str, provenance: dict[str, Any]) -> None:
        self._destination = destination
        self._root = destination.folder
        self._provenance = {**provenance, "actstore": version("actstore")}
        self._layers = LayerGroup(self._root, dtype, {})
        self._tables: dict[TableName, TableWriter] = {}
        self._rows = 0
        self._state: Literal["open", "closed", "failed"] = "open"
        (self._root / LAYERS).mkdir()
        replace_file(self._root / LAYERS / "zarr.json", json.dumps(ZARR_GROUP).encode())
        self._commit(finished=False)

    def append(
        self,
        tokens: Any = None,
        layers: Mapping[str, Any] | None = None,
        *,
        sentences: Any = None,
        spans: Any = None,
    ) -> None:
        """Add a batch of tokens, with one array [rows, units] per layer.

        `tokens`, `sentences` and `spans` are dicts of columns, pandas frames or Arrow tables.
        Arrays are NumPy or torch, with NaN for a missing activation. The first batch fixes the
        columns, layers and widths. A refused batch changes nothing, and the writer goes on.
        """
        if self._state != "open":
            raise ActstoreError(
                f"The writer of {self._destination.path} is closed. Append inside its `with` block."
            )
        given: dict[TableName, Any] = {"tokens": tokens, "sentences": sentences, "spans": spans}
        tables = {name: to_table(data, name) for name, data in given.items() if data is not None}
        tables = {name: table for name, table in tables.items() if table.num_columns}
        activations, rows = None, 0
        if "tokens" in tables or layers is not None:
            columns = tables.get("tokens", pa.table({}))
            counted = len(columns) if columns.num_columns else None
            activations = self._layers.check({} if layers is None else layers, counted)
            rows = next((values.rows for values in activations.values()), len(columns))
            tables["tokens"] = number_tokens(columns, self._rows, rows)
            if "tokens" not in self._tables:
                check_token_names(tables["tokens"].column_names, activations)
        for name in tables.keys() & self._tables.keys():
            tables[name] = conform(tables[name], self._tables[name].schema, name)

        with self._all_or_nothing():
            self._write(tables)
            if activations is not None:
                self._layers.write(activations)
            self._rows += rows

    def close(self) -> None:
        """Commit the store. Leaving the `with` block does this."""
        self._close(finished=True)

    def discard(self) -> None:
        """Give up on a store that is not yet closed, and leave its path as it was found."""
        if self._state != "open":
            return
        self._state = "closed"
        self._layers.close()
        for table in self._tables.values():
            with suppress(OSError):
                table.close()
        self._destination.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        elif self._rows and not self._destination.replaces:
            self._close(finished=False)
        else:
            self.discard()

    def _write(self, tables: Mapping[TableName, pa.Table]) -> None:
        for name, table in tables.items():
            if name not in self._tables:
                self._tables[name] = TableWriter(self._root, name)
            self._tables[name].write(table)

    def _close(self, finished: bool) -> None:
        if finished and self._state == "failed":
            raise ActstoreError(
                f"{self._destination.path} was not written, because an earlier write failed. "
                "Remove the cause and create it again."
            )
        if self._state != "open":
            return
        with self._all_or_nothing():
            if "tokens" not in self._tables:
                self._write({"tokens": number_tokens(pa.table({}), 0, 0)})
            self._commit(finished)
            self._state = "closed"
            self._destination.publish()

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """After half a write, tables and layers no longer align, so nothing can be kept."""
        with uninterrupted(), write_errors(self._root):
            try:
                yield
            except BaseException:
                self.discard()
                self._state = "failed"
                raise

    def _commit(self, finished: bool) -> None:
        manifest = Manifest(
            format="actstore",
            version=FORMAT_VERSION,
            finished=finished,
            rows=self._rows,
            tables={name: table.finish() for name, table in self._tables.items()},
            layers=self._layers.finish(),
            provenance=self._provenance,
        )
        sync(self._root)
        commit(self._root, manifest)
