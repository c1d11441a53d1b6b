"""Making a new store, or adding rows to one, batch by batch."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, Self

import pyarrow as pa

from actstore.store.columns import number_tokens, to_table
from actstore.store.destination import Destination, committed
from actstore.store.disk import write_errors
from actstore.store.errors import ActstoreError, warn
from actstore.store.files import PathLike, local_path, replace_file, sync
from actstore.store.interrupts import uninterrupted
from actstore.store.layer_group import LayerGroup, storage_dtype
from actstore.store.layout import ZARR_GROUP
from actstore.store.manifest import FORMAT_VERSION, LAYERS, Manifest, TableName, as_json
from actstore.store.names import check_token_names
from actstore.store.reader import Store
from actstore.store.table_group import TableGroup
from actstore.store.validation import commit

COMMIT_SECONDS = 30
# The next write after a commit copies each layer's partial shard, so wide stores commit less often.
WORK_PER_COMMIT = 20


def create(
    path: PathLike,
    *,
    dtype: Any = "float32",
    overwrite: bool = False,
    append: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> "Writer":
    """Start a new store at `path`, to be used in a `with` block.

    `dtype` is "float32" or "float16". `overwrite` replaces a store at `path` once the new one
    is finished; other files and folders are never replaced. `append` adds rows to the store at
    `path` if there is one. `provenance` is any JSON that says where the data came from.
    """
    root, dtype, notes = local_path(path), storage_dtype(dtype), as_json(provenance)
    if overwrite and append:
        raise ActstoreError("A store is either replaced or appended to. Choose one of the two.")
    with write_errors(root):
        again = not (overwrite or append) and _was_cut_short(root, notes)
        writer = Writer(Destination(root, overwrite or again, append=append), dtype, notes)
    if again:
        old = Store(root)
        writer._repeats = {*old.schema("tokens").names, *old.layers}
        warn(
            f"{root} holds the rows of an unfinished run, which this one will replace when it "
            "ends. To go on from them instead, pass append=True and start at writer.rows."
        )
    return writer


def _was_cut_short(root: Path, notes: dict[str, Any]) -> bool:
    """Whether all that `root` holds is an earlier attempt at the same store."""
    old = committed(root)
    if old is None or old.finished or not old.rows or old.columns or old.capture:
        return False
    is_same = {**old.provenance, "actstore": None} == {**notes, "actstore": None}
    return is_same and not any(spec.provenance for spec in old.layers.values())


class Writer:
    """A store being written; see `create`. Its rows become visible when they are committed.

    If an exception leaves the `with` block, the batches appended so far are kept and the store
    is marked as unfinished.
    """

    def __init__(
        self, destination: Destination, dtype: str, provenance: dict[str, Any], whole: bool = False
    ) -> None:
        """A store that is of use only as a `whole` is not committed on the way."""
        self._destination, self._dtype = destination, dtype
        self._provenance = {**provenance, "actstore": version("actstore")}
        self._state: Literal["open", "closed", "failed"] = "open"
        self._due = math.inf if whole or destination.replaces else time.monotonic() + COMMIT_SECONDS
        self._earlier: Manifest | None = None
        self._repeats: set[str] | None = None  # the names in a run that this one replaces unasked
        self._begin()
        with self._all_or_nothing():
            if destination.is_new or destination.replaces:
                self._lay_out()
            else:
                self._earlier = self._go_on()

    @property
    def rows(self) -> int:
        """How many tokens the store has, with those that are not committed yet."""
        return self._rows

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
        self._check_open()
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
            if not self._tables.has_tokens:
                check_token_names(tables["tokens"].column_names, activations)
                self._check_repeat({*tables["tokens"].column_names, *activations})
        tables = self._tables.check(tables)

        with self._all_or_nothing():
            self._tables.write(tables)
            if activations is not None:
                self._layers.write(activations)
            self._rows += rows
            self._is_changed = True
        if time.monotonic() >= self._due:
            self.commit()

    def commit(self) -> None:
        """Make the batches so far safe from a crash, and visible to readers.

        This also happens by itself, about every 30 seconds. With `overwrite` it does not, since
        the first commit replaces the old store.
        """
        self._check_open()
        start, replaces = time.monotonic(), self._destination.replaces
        with self._all_or_nothing():
            if self._is_changed:
                self._commit(finished=False)
                if replaces:
                    self._begin()
                    self._go_on()
        end = time.monotonic()
        if not self._destination.replaces:
            self._due = end + max(COMMIT_SECONDS, WORK_PER_COMMIT * (end - start))

    def close(self) -> None:
        """Commit the store as finished. Leaving the `with` block does this."""
        if self._state == "failed":
            raise ActstoreError(
                f"The last batches were not written to {self._destination.path}, because a write "
                "failed. Remove the cause, and go on from what was committed with append=True."
            )
        if self._state == "open":
            with self._all_or_nothing():
                if not self._tables.has_tokens:
                    self._check_repeat(set())
                    self._tables.write({"tokens": number_tokens(pa.table({}), 0, 0)})
                self._commit(finished=True)
                self._state = "closed"
                self._destination.release()

    def discard(self) -> None:
        """Give up, and drop the batches that are not committed."""
        if self._state == "open":
            self._state = "closed"
            self._layers.close()
            self._tables.close()
            self._destination.abandon()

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
            return
        try:
            if self._state == "open" and self._rows and not self._destination.replaces:
                self.commit()
        finally:
            self.discard()

    def _begin(self) -> None:
        self._root = self._destination.folder
        self._layers = LayerGroup(self._root, self._dtype, {})
        self._tables = TableGroup(self._root)
        self._rows, self._is_changed = 0, False

    def _lay_out(self) -> None:
        """The manifest comes first, so that whatever a kill leaves is a store."""
        commit(self._root, self._manifest(finished=False))
        (self._root / LAYERS).mkdir(exist_ok=True)
        replace_file(self._root / LAYERS / "zarr.json", json.dumps(ZARR_GROUP).encode())

    def _go_on(self) -> Manifest:
        store = Store(self._root)
        if store.manifest.capture:
            raise ActstoreError(
                f"{self._root} has an unfinished capture of {', '.join(store.manifest.unfinished)}"
                ", so no rows can be added. Run it again to finish it, or drop it."
            )
        self._tables.go_on(store)
        if self._tables.has_tokens:
            self._layers.go_on(store.manifest)
        self._rows = store.manifest.rows
        return store.manifest

    def _check_repeat(self, names: set[str]) -> None:
        if self._repeats not in (None, names):
            raise ActstoreError(
                f"{self._destination.path} holds an unfinished store with other columns or layers. "
                "Choose another path, or replace it with overwrite=True."
            )

    def _check_open(self) -> None:
        if self._state != "open":
            raise ActstoreError(
                f"The writer of {self._destination.path} is closed. Append inside its `with` block."
            )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """After half a write, tables and layers no longer align, so only commits can be kept."""
        with uninterrupted(), write_errors(self._destination.path):
            try:
                yield
            except BaseException:
                self.discard()
                self._state = "failed"
                raise

    def _commit(self, finished: bool) -> None:
        manifest = self._manifest(finished)
        sync(self._root)
        commit(self._root, manifest)
        self._is_changed = False
        self._destination.publish()

    def _manifest(self, finished: bool) -> Manifest:
        tables, columns = self._tables.finish(last=finished)
        provenance = self._earlier.provenance if self._earlier else self._provenance
        if self._earlier and self._rows > self._earlier.rows:
            note = {**self._provenance, "from": self._earlier.rows}
            provenance = {**provenance, "appended": [*provenance.get("appended", []), note]}
        return Manifest(
            format="actstore",
            version=FORMAT_VERSION,
            finished=finished,
            rows=self._rows,
            tables=tables,
            columns=columns,
            layers=self._layers.finish(),
            provenance=provenance,
        )
