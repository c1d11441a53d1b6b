"""Having DuckDB evaluate a selection, and number its groups."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import pyarrow as pa

from actstore.common import settings
from actstore.queries.connection import Connection
from actstore.queries.selection.selection import Selection

GROUP = "__group"


class GroupTables(NamedTuple):
    """The temporary tables of a grouped selection."""

    tokens: str  # a row for each token, stored so that a random key or filter is drawn only once
    groups: str  # a row for each group: GROUP, `__key0`, `__key1`, ... and any aggregates
    query: str  # which makes `groups` from `tokens`
    has_aggregates: bool


def declare_groups(
    connection: Connection,
    selection: Selection,
    aggregates: Sequence[str] = (),
    needs_token: bool = True,
    rewrite: Callable[[str], str] = str,
) -> GroupTables:
    """Create the tables, empty, so that other SQL can name them before `evaluate` fills them.

    Groups count from 0 in the order of their keys, with NULL last. `aggregates` are further items
    for their SELECT. Without keys there is one group, unless it `needs_token` and has none.
    """
    tokens, groups = connection.fresh_name("selection"), connection.fresh_name("groups")
    connection.execute(f"CREATE TEMP TABLE {tokens} AS FROM ({selection.query()}) LIMIT 0")
    keys = ", ".join(selection.keys)
    items = [f"row_number() OVER ({keys and 'ORDER BY '}{keys}) - 1 AS {GROUP}"]
    items += [f"{key} AS __key{number}" for number, key in enumerate(selection.keys)]
    ending = f"GROUP BY {keys}" if keys else "HAVING count(*) > 0" if needs_token else ""
    query = rewrite(f"SELECT {', '.join([*items, *aggregates])} FROM {tokens} {ending}")
    connection.execute(f"CREATE TEMP TABLE {groups} AS {query} LIMIT 0")
    return GroupTables(tokens, groups, query, bool(aggregates))


def group_keys(connection: Connection, selection: Selection, tables: GroupTables) -> pa.Table:
    """The keys of each group, in order, once the table of groups is filled."""
    keys = ", ".join(f"__key{number}" for number in range(len(selection.keys)))
    return connection.fetch(f"SELECT {keys} FROM {tables.groups} ORDER BY {GROUP}")


def evaluate(
    connection: Connection, selection: Selection, tables: GroupTables | None, columns: Sequence[str]
) -> Generator[pa.RecordBatch]:
    """These columns of the selected tokens, in any order, with GROUP if `tables` has keys."""
    rows = min(connection.resources.rows_per_task, settings.sizes.selection_batch_rows)
    items = ", ".join(columns)
    if tables is None:
        yield from connection.stream(f"SELECT {items} FROM ({selection.query()})", rows)
        return
    connection.execute(f"INSERT INTO {tables.tokens} FROM ({selection.query()})")
    connection.execute(f"INSERT INTO {tables.groups} {tables.query}")
    query = f"SELECT {items} FROM {tables.tokens}"
    if selection.keys:
        same = (f"{key} IS NOT DISTINCT FROM __key{n}" for n, key in enumerate(selection.keys))
        join = f"JOIN {tables.groups} ON {' AND '.join(same)}"
        query = f"SELECT {items}, {GROUP} FROM {tables.tokens} {join}"
    yield from connection.stream(query, rows)
    connection.execute(f"DROP TABLE {tables.tokens}")
