"""The state behind a `Writer`: a store's tables and layers, which grow together."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, Literal

import pyarrow as pa

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, warn
from actstore.common.files import replace_file, sync
from actstore.common.interrupts import uninterrupted
from actstore.store.format.manifest import FORMAT_VERSION, LAYERS, Manifest, TableName
from actstore.store.format.names import check_token_names
from actstore.store.format.validation import commit
from actstore.store.format.zarr_group import GROUP, ZARR_GROUP
from actstore.store.layers.layer_group import LayerGroup
from actstore.store.reader import Store
from actstore.store.tables.columns import number_tokens, to_table
from actstore.store.tokens.indexes import check_batch_order
from actstore.store.tokens.sentence_ids import SentenceIds
from actstore.store.write.destination import Destination
from actstore.store.write.indexes import index_changes
from actstore.store.write.lock import sweep_tables
from actstore.store.write.table_group import TableGroup


class Appender:
    """Checks, writes and commits batches. Only one thread may use it at a time."""

    def __init__(
        self, destination: Destination, dtype: str, provenance: dict[str, Any], checks_ids: bool
    ) -> None:
        self.destination, self._dtype = destination, dtype
        self._provenance = {**provenance, "actstore": version("actstore")}
        self.state: Literal["open", "closed", "failed"] = "open"
        self.repeats: set[str] | None = None  # the names in a run that this one replaces unasked
        self._earlier: Manifest | None = None
        self._is_tidied = False
        self._has_warned = False
        self._begin()
        with self._all_or_nothing():
            if destination.is_new or destination.replaces:
                self._lay_out()
            else:
                self._earlier = self._reopen()
        self._ids = SentenceIds(self._earlier) if checks_ids else None
        if self._ids and self._earlier:
            try:
                self._ids.load(Store(self._root))
            except BaseException:
                self.discard()
                raise

    def append(self, given: Mapping[TableName, Any], layers: Mapping[str, Any] | None) -> None:
        self._check_open()
        tables = {name: to_table(data, name) for name, data in given.items() if data is not None}
        tables = {name: table for name, table in tables.items() if table.num_columns}
        activations, rows = None, 0
        if "tokens" in tables or layers is not None:
            columns = tables.get("tokens", pa.table({}))
            counted = len(columns) if columns.num_columns else None
            activations = self._layers.check({} if layers is None else layers, counted)
            rows = next((values.rows for values in activations.values()), len(columns))
            tables["tokens"] = number_tokens(columns, self.rows, rows)
            if not self._tables.has_tokens:
                check_token_names(tables["tokens"].column_names, activations)
                self._check_repeat({*tables["tokens"].column_names, *activations})
        tables = self._tables.check(tables)
        check_batch_order({"tokens": given["tokens"], "layers": layers}, self.rows)
        for name in ("sentences", "spans"):
            check_batch_order({name: given[name]}, self.rows)
        self._check_ids(tables)

        with self._all_or_nothing():
            self._tables.write(tables)
            if activations is not None:
                self._layers.write(activations)
            if self._ids:
                self._ids.add(tables)
            self.rows += rows
            self._is_changed = True

    def commit(self) -> None:
        self._check_open()
        replaces = self.destination.replaces
        with self._all_or_nothing():
            if self._is_changed:
                self._commit(finished=False)
                if replaces:
                    self._begin()
                    self._reopen()

    def close(self) -> None:
        """Commit the store as finished."""
        if self.state == "failed":
            raise ActstoreError(
                f"The last batches were not written to {self.destination.path}, because a write "
                "failed. Remove the cause, and go on from what was committed with append=True."
            )
        if self.state == "open":
            with self._all_or_nothing():
                if not self._tables.has_tokens:
                    self._check_repeat(set())
                    self._tables.write({"tokens": number_tokens(pa.table({}), 0, 0)})
                self._commit(finished=True)
                self.state = "closed"
            try:
                index_changes(self.destination.path, self._earlier)
            finally:
                self.destination.release()

    def discard(self) -> None:
        """Give up, and drop the batches that are not committed."""
        if self.state == "open":
            self.state = "closed"
            del self._layers, self._tables  # which frees their buffers
            self.destination.abandon()

    def stop(self) -> None:
        """Keep the batches as an unfinished store, unless that would replace another store."""
        try:
            if self.state == "open" and self.rows and not self.destination.replaces:
                self.commit()
        finally:
            self.discard()

    def _begin(self) -> None:
        self._root = self.destination.folder
        self._layers = LayerGroup(self._root, self._dtype, {})
        self._tables = TableGroup(self._root)
        self.rows, self._is_changed = 0, False

    def _lay_out(self) -> None:
        """Start an empty store. The manifest is first, so that a kill always leaves a store."""
        commit(self._root, self._manifest(finished=False))
        (self._root / LAYERS).mkdir(exist_ok=True)
        replace_file(self._root / GROUP, json.dumps(ZARR_GROUP).encode())

    def _reopen(self) -> Manifest:
        store = Store(self._root)
        if store.manifest.capture:
            raise ActstoreError(
                f"{self._root} has an unfinished capture of {', '.join(store.manifest.unfinished)}"
                ", so no rows can be added. Run it again to finish it, or drop it."
            )
        self._tables.reopen(store)
        if self._tables.has_tokens:
            self._layers.reopen(store.manifest)
        self.rows = store.manifest.rows
        return store.manifest

    def _check_ids(self, tables: Mapping[TableName, pa.Table]) -> None:
        if self._ids is None:
            return
        if conflict := next(self._ids.conflicts(tables), None):
            raise ActstoreError(
                f"Row {conflict.row} of this batch of `{conflict.table}` {conflict.problem}, so "
                f"the batch was not added to {self.destination.path}. {conflict.remedy}"
            )
        if not self._has_warned and (conflict := self._ids.revisited(tables)):
            self._has_warned = True
            warn(
                f"Row {conflict.row} of this batch of `tokens` {conflict.problem}, so they count "
                f"as one sentence in {self.destination.path}. If they are not: {conflict.remedy}"
            )

    def _check_repeat(self, names: set[str]) -> None:
        if self.repeats not in (None, names):
            raise ActstoreError(
                f"{self.destination.path} holds an unfinished store with other columns or layers. "
                "Choose another path, or replace it with overwrite=True."
            )

    def _check_open(self) -> None:
        if self.state != "open":
            raise ActstoreError(
                f"The writer of {self.destination.path} is closed. Append inside its `with` block."
            )

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Go back to the last commit if a write fails: tables and layers may no longer align."""
        with uninterrupted(), write_errors(self.destination.path):
            try:
                yield
            except BaseException:
                self.discard()
                self.state = "failed"
                raise

    def _commit(self, finished: bool) -> None:
        manifest = self._manifest(finished)
        sync(self._root)
        commit(self._root, manifest)
        self._is_changed = False
        # Tidying goes through every file, so in between only the tables' old parts are removed.
        if finished or self.destination.replaces or not self._is_tidied:
            self.destination.publish()
            self._is_tidied = True
        else:
            with suppress(OSError):
                sweep_tables(self._root, manifest)

    def _manifest(self, finished: bool) -> Manifest:
        tables, columns = self._tables.finish(last=finished)
        earlier, provenance = self._earlier, self._provenance
        if earlier and tables == earlier.tables:  # nothing was added
            provenance, finished = earlier.provenance, finished or earlier.finished
        elif earlier:  # the note also keeps a plain `create` from replacing the store
            notes = earlier.provenance.get("appended", [])
            notes = notes if isinstance(notes, list) else [notes]
            note = {**provenance, "from": earlier.rows}
            provenance = {**earlier.provenance, "appended": [*notes, note]}
        return Manifest(
            format="actstore",
            version=FORMAT_VERSION,
            finished=finished,
            rows=self.rows,
            tables=tables,
            columns=columns,
            layers=self._layers.finish(),
            provenance=provenance,
        )
