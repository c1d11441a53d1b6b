"""The *selection* of a SELECT: a row per token that passes WHERE, with its keys and targets."""

from collections.abc import Callable

from sqlglot import exp

from actstore.queries.selection.evaluate import Inputs, Selected
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, raw
from actstore.queries.sql.pushdown.aggregate_calls import Request
from actstore.queries.sql.pushdown.group_by import NotPushed, clauses
from actstore.queries.sql.rewrite.activations import (
    Cells,
    columns_in,
    reads_whole_row,
    reserved_columns,
)
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.run.catalog import METADATA
from actstore.store.format.names import RESERVED


class SelectionQuery:
    """Collects columns, then runs. Any method may raise NotPushed."""

    def __init__(
        self, select: exp.Select, scope: Scope, rewriter: Rewriter, cells: Cells | None
    ) -> None:
        if not scope.detachable:
            raise NotPushed("it is in a recursive query, or shares a random CTE")
        self._scope = scope
        self._session = scope.session
        self._rewriter = rewriter
        self._cells = cells
        self._aliases = {item.alias.lower() for item in select.expressions}
        self._columns: dict[tuple[str, str], str] = {}  # (expression, draw): name
        self._inputs: dict[Inputs, None] = {}
        self._source = self._from_and_where(select)

    def inputs(self, request: Request, aggregate: str = "") -> Inputs:
        """As in DuckDB, only aggregates that are written alike share their random numbers."""

        def column(node: Node | None, cast: str) -> str | None:
            if node is None:
                return None
            draw = aggregate if functions.is_volatile(node) else ""
            name = self._column(f"({self._plain(node)}){cast}", draw)
            self._session.shown[name] = dialect.sql(node)
            return name

        inputs = Inputs(
            self._column(request.operand.row),
            column(request.filter, "::BOOLEAN"),
            column(request.target, "::DOUBLE"),
            column(request.label, ""),
            "" if request.target is None else dialect.sql(request.target),
        )
        self._inputs[inputs] = None
        return inputs

    def key(self, node: Node) -> str:
        return self._column(self._plain(node))

    def carry(self, aggregate: Node) -> str:
        """An aggregate that DuckDB keeps, rewritten to read from the selection."""
        self._check_per_token(aggregate)
        if aggregate.find(exp.Query, exp.Comprehension, exp.Lambda):
            raise NotPushed(f"{dialect.sql(aggregate)} holds a subquery or a lambda")
        aggregate = aggregate.copy()
        for column in columns_in(aggregate):
            name = self._column(dialect.sql(column))
            self._session.shown[name] = dialect.sql(column)
            column.replace(exp.column(name))
        return dialect.sql(aggregate)

    def result_type(self, aggregate: Node, request: Request) -> str:
        """What DuckDB would make of one unit. This is also its check of the arguments."""
        probe = aggregate.copy()
        for node, twin in zip(aggregate.walk(), list(probe.walk()), strict=True):
            if node is request.operand.node:
                twin.replace(raw("NULL::FLOAT"))
        query = self._scope.enclose(f"SELECT {self._plain(probe)} {self._source}")
        if not (described := self._session.binds(query)):
            raise NotPushed(f"{dialect.sql(aggregate)} depends on an alias or an outer query")
        if request.label and not self._session.survives_copy(described[0].type):
            raise NotPushed(f"{dialect.sql(aggregate)} may give text that has a collation")
        return described[0].type

    def run(self) -> Selected:
        """All tokens as one group."""
        query, known = self._query()
        return Selected(self._session, query, self._inputs, 1, known)

    def run_grouped(
        self, keys: list[str], carried: list[str], needs_token: bool, plan: Callable[[str], str]
    ) -> tuple[Selected, str]:
        """Also make a table with `__group`, `__key0`, ... and `carried`, and return that.

        `needs_token` leaves that table empty if no token is selected, even without keys.
        """
        session = self._session
        if not keys and not carried:
            selected = self.run()
            count = 1 if selected.size or not needs_token else 0
            return selected, f"range({count}) AS __groups(__group)"
        query, known = self._query()
        tokens, groups = session.fresh_name("selection"), session.fresh_name("groups")
        # Stored, so that a random filter or key is the same in both of its uses.
        session.execute(f"CREATE TEMP TABLE {tokens} AS {query}")
        listed = ", ".join(keys)
        columns = [f"row_number() OVER ({listed and 'ORDER BY '}{listed}) - 1 AS __group"]
        columns += [f"{key} AS __key{number}" for number, key in enumerate(keys)]
        ending = f"GROUP BY {listed}" if keys else "HAVING count(*) > 0" * needs_token
        query = plan(f"SELECT {', '.join(columns + carried)} FROM {tokens} {ending}")
        session.execute(f"CREATE TEMP TABLE {groups} AS {query}{' LIMIT 0' * session.dry_run}")
        read = dict.fromkeys(name for inputs in self._inputs for name in inputs.columns)
        query = f"{', '.join(read)} FROM {tokens}"
        if keys and not session.dry_run:
            same = (f"{key} IS NOT DISTINCT FROM __key{n}" for n, key in enumerate(keys))
            query = f"__group, {query} JOIN {groups} ON {' AND '.join(same)}"
        count = max(session.scalar(f"count(*) FROM {groups}"), 1)
        selected = Selected(session, f"SELECT {query}", self._inputs, count, known)
        session.execute(f"DROP TABLE {tokens}")
        return selected, groups

    def _query(self) -> tuple[str, bool]:
        session = self._session
        columns = ", ".join(f"{sql} AS {name}" for (sql, _), name in self._columns.items())
        query = self._scope.enclose(f"SELECT {columns} {self._source}")
        if not session.binds(query):
            raise NotPushed("it depends on an alias or an outer query")
        if session.dry_run and (session.steps or session.reads_activations(query)):
            return f"SELECT * FROM ({query}) LIMIT 0", False
        return query, True

    def _from_and_where(self, select: exp.Select) -> str:
        """In these, the metadata of `tokens` stands in for `activations`."""
        cells = self._cells
        conditions = dialect.conjuncts(select.args.get("where"))
        tables = [clause.copy() for clause in clauses(select, ("from_", "joins"))]
        if cells is not None:
            if not cells.filtered_first:
                raise NotPushed("activations is sampled, or not in an inner join")
            for join in tables:
                using = {name.name.lower() for name in join.args.get("using") or []}
                if join.text("method").upper() == "NATURAL" or using & set(RESERVED):
                    raise NotPushed("a join is on layer, unit or value")
            conditions = cells.other_conditions
            originals = clauses(select, ("from_", "joins"))
            place = next(n for n, t in enumerate(originals) if t.this is cells.relation.node)
            tables[place].set("this", raw(f"{METADATA} AS {dialect.quote(cells.relation.name)}"))
        for table in tables:
            for node in list(table.walk(prune=lambda node: node.arg_key == "on")):
                if node.arg_key == "on":
                    node.replace(raw(self._plain(node)))
        where = " AND ".join(f"({self._plain(condition)})" for condition in conditions)
        sample = "".join(dialect.sql(clause) for clause in clauses(select, ("sample",)))
        return f"{' '.join(map(dialect.sql, tables))} {where and 'WHERE '}{where} {sample}"

    def _plain(self, node: Node) -> str:
        """SQL for one value per token."""
        self._check_per_token(node)
        holder = exp.Paren(this=node.copy())
        if self._rewriter.visit(holder.this) is not None:
            raise NotPushed(f"{dialect.sql(node)} is a vector")
        return dialect.sql(holder.this)

    def _check_per_token(self, node: Node) -> None:
        cells = self._cells
        if cells is not None and (
            reserved_columns(node, cells.relation, self._scope)
            or reads_whole_row(node, cells.relation)
        ):
            raise NotPushed(f"{dialect.sql(node)} depends on layer, unit or value")
        for column in columns_in(node):
            if column.name.lower() in self._aliases and not self._scope.owner(column):
                raise NotPushed(f"{dialect.sql(node)} depends on an alias or an outer query")
        if cells is not None and functions.is_volatile(node):
            raise NotPushed(f"{dialect.sql(node)} would differ from unit to unit")
        if functions.expands(node) or any(isinstance(n, exp.Window) for n in dialect.walk(node)):
            raise NotPushed(f"{dialect.sql(node)} is not one value per token")

    def _column(self, sql: str, draw: str = "") -> str:
        return self._columns.setdefault((sql, draw), f"__column{len(self._columns)}")
