"""Finding out whether a selection treats each token alone, so that tasks can evaluate it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.common import settings
from actstore.common.arrays import ceil_div
from actstore.queries.engine.dask_graph import shares_memory
from actstore.queries.selection.coded import CodedGroups, CodedTexts
from actstore.queries.selection.evaluate import GROUP, GroupTables, group_keys
from actstore.queries.selection.labels import GroupNumbers
from actstore.queries.selection.range_query import Coverage, RangeQuery
from actstore.queries.selection.selection import Selection
from actstore.queries.selection.targets import EvaluationError
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.rewrite.vectors import MARK
from actstore.queries.sql.run.catalog import tokens_view
from actstore.queries.sql.session import METADATA, Session
from actstore.store.tables.table import TableRange

# What may differ from task to task: the clock, the time zone, and text under a collation.
UNSTABLE = functions.VOLATILE | {
    *("age", "collate", "current_date", "current_time", "current_timestamp", "get_current_time"),
    *("get_current_timestamp", "localtime", "localtimestamp", "now", "timestamptz", "today"),
    *("to_timestamp", "transaction_timestamp", "zone"),
}


class _FewerRepeats(TableRange):
    """For finding the values that occur: a lone dictionary gives each only once in a batch."""

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        for batch in super().batches(columns, where):
            if batch.num_columns == 1 and pa.types.is_dictionary((keys := batch[0]).type):
                used = np.flatnonzero(np.bincount(keys.indices.fill_null(-1).to_numpy() + 1))
                indices = pa.array(used - 1, keys.indices.type, mask=used == 0)
                keys = pa.DictionaryArray.from_arrays(indices, keys.dictionary, safe=False)
                batch = pa.record_batch([keys], batch.schema)
            yield batch


class Description:
    """A selection as a `query` for any range of tokens."""

    def __init__(self, session: Session, query: RangeQuery, has_filter: bool) -> None:
        self._session, self.query, self._has_filter = session, query, has_filter

    def find_groups(self, selection: Selection, tables: GroupTables) -> None:
        """Fill the table of groups, and have the query give each token the number of its own."""
        session, query, coded = self._session, self.query, self._coded_key()
        if coded is None:
            self._fill_groups(selection, tables)
            if query.keys:
                query.groups = GroupNumbers(group_keys(session, selection, tables).columns)
            return
        (key,), texts = query.keys, coded.texts.filter(coded.is_used)
        used = session.add_table(pa.table({key: texts, "code": np.flatnonzero(coded.is_used)}))
        if tables.has_aggregates:
            self._fill_groups(selection, tables)
        else:
            tokens = f"WITH {tables.tokens} AS (FROM {used})"
            session.execute(f"INSERT INTO {tables.groups} {tokens} FROM ({tables.query})")
        codes, groups = session.fetch(
            f"SELECT code, {GROUP} FROM {used} JOIN {tables.groups} "
            f"ON {key} IS NOT DISTINCT FROM __key0"
        ).columns
        numbers = np.zeros(len(coded.texts), np.int64)
        numbers[np.asarray(codes)] = groups
        query.groups = CodedGroups(coded.codes, numbers)

    def _coded_key(self) -> CodedTexts | None:
        """The one key, if it is a stored column of text, and no worker would have to be sent it."""
        session, query = self._session, self.query
        if query.renames is None or len(query.keys) != 1 or not shares_memory():
            return None
        column, rows = query.renames[query.keys[0]], session.store.manifest.rows
        is_text = query.table.schema.field(column).type == pa.string()
        return CodedTexts.of(query.table, column, rows, session.scratch) if is_text else None

    def _fill_groups(self, selection: Selection, tables: GroupTables) -> None:
        """In one scan, which stores no token."""
        session, query = self._session, self.query
        kind = TableRange if tables.has_aggregates else _FewerRepeats
        every = kind(query.table, range(session.store.manifest.rows), query.encoded)
        tokens = f"WITH {tables.tokens} AS NOT MATERIALIZED ({selection.query()})"
        session.add_tokens(every if query.encoded else query.table, METADATA)
        session.execute(f"INSERT INTO {tables.groups} {tokens} FROM ({tables.query})")
        session.add_tokens(query.table, METADATA)

    def is_empty(self) -> bool:
        if not self._has_filter:
            return not self._session.store.manifest.rows
        return not self._session.scalar(f"EXISTS ({self.query.sql})")

    def coverage(self, row: str, condition: str | None = None) -> Coverage:
        """Where the tokens in the column `row` lie. With no filter at all, it counts every one."""
        rows, step = self._session.store.manifest.rows, settings.sizes.tile_rows
        if not self._has_filter and condition is None:
            return Coverage.whole(rows)
        bands, found = self._session.fetch(
            f"SELECT {row} // {step}, count(*) FROM ({self.query.sql}) "
            f"WHERE {row} IS NOT NULL AND {condition or 'true'} GROUP BY 1"
        ).columns
        counts = np.zeros(ceil_div(rows, step), np.int64)
        counts[np.asarray(bands)] = found
        return Coverage(rows, step, counts)


def describe(session: Session, selection: Selection, columns: Sequence[str]) -> Description | None:
    """Describe these columns and the keys. None if the selection must be evaluated as a whole,
    or if the store is so small that this is quicker."""
    table, names = session.store.table("tokens"), [*columns, *selection.keys]
    if session.store.manifest.rows < settings.sizes.described_rows:
        return None
    sql = f"SELECT {', '.join(names)} FROM ({selection.query()})"
    fields = [*table.schema, *session.extras.fields]
    zoned = {field.name.lower() for field in fields if getattr(field.type, "tz", None)}
    if dialect.words(sql) & (UNSTABLE | zoned):
        return None
    views, params = tokens_view(session), session.params_of(sql)
    query = RangeQuery(table, session.extras, METADATA, views, sql, params, session.resources)
    try:  # it cannot bind if it reads another table, or calls a function of the session
        with query.connected(TableRange(table, range(0)), enable_optimizer=False) as connection:
            schema = connection.sql(sql, params=params).to_arrow_table().schema
            plan = connection.execute(f"EXPLAIN (FORMAT json) {sql}", params).fetchall()[0][1]
    except EvaluationError:
        return None
    operators = [name for name in _operators(json.loads(plan)) if name != "PROJECTION"]
    if [name for name in operators if name != "FILTER"] != ["PYTHON_ARROW_SCAN"]:
        return None
    if any(map(pa.types.is_nested, schema.types)):
        return None
    if not all(GroupNumbers.can_compare(schema.field(key).type) for key in selection.keys):
        return None
    query.keys = list(selection.keys)
    if "FILTER" not in operators:
        query.renames = _renames(session, sql, schema)
        query.doubles = [field.name for field in schema if field.type == pa.float64()]
    return Description(session, query, "FILTER" in operators)


def _operators(nodes: list[dict[str, Any]]) -> Iterator[str]:
    for node in nodes:
        yield node["name"].strip()
        yield from _operators(node["children"])


def _renames(session: Session, sql: str, schema: pa.Schema) -> dict[str, str] | None:
    """The stored column for each that `sql` selects, if at most it casts numbers to DOUBLE."""
    fields = {field.name.lower(): field for field in session.store.schema("tokens")}
    fields |= dict.fromkeys(map(str.lower, session.store.layers), fields["token_id"])
    with suppress(SqlglotError):
        select = dialect.parse(sql)
        origins = (_origin(item, select) for item in select.expressions)
        found = [fields[name] for name in origins if name in fields]
        if len(found) == len(schema) and all(map(_converts, found, schema)):
            return {name: field.name for name, field in zip(schema.names, found, strict=True)}
    return None


def _converts(stored: pa.Field, selected: pa.Field) -> bool:
    is_number = pa.types.is_integer(stored.type) or pa.types.is_floating(stored.type)
    return bool(stored.type == selected.type or (is_number and selected.type == pa.float64()))


def _origin(node: Node, select: Node) -> str | None:
    """The column of `tokens` that an expression is. A stored vector is the same as its row."""
    node = node.unalias().unnest()
    if isinstance(node, exp.Cast) and dialect.sql(node.to) == "DOUBLE":
        return _origin(node.this, select)
    if dialect.function_name(node) == "struct_extract" and node.expressions[1].name.startswith(
        MARK
    ):
        return _origin(node.expressions[0], select)
    if isinstance(node, exp.Struct) and node.expressions[0].name.startswith(MARK):
        return _origin(node.expressions[0].expression, select)
    if not isinstance(node, exp.Column) or node.db or select.args.get("with_"):
        return None
    source, name = select.args["from_"].this, node.name.lower()
    if source.alias_column_names or node.table.lower() not in ("", source.alias_or_name.lower()):
        return None
    if isinstance(source, exp.Table):
        return name
    if not isinstance(inner := source.this, exp.Select):
        return None
    if inner.expressions == [exp.Star()]:
        return _origin(exp.column(name), inner)
    items = [item for item in inner.expressions if item.alias_or_name.lower() == name]
    is_plain = not any(item.find(exp.Star, exp.Columns) for item in inner.expressions)
    return _origin(items[0], inner) if items and is_plain else None
