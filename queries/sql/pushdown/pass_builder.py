"""Building the pass that computes the pushed-down aggregates of a SELECT."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from actstore.queries.selection.evaluate import GROUP, declare_groups
from actstore.queries.selection.inputs import Inputs
from actstore.queries.selection.selection import Selection
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, clauses, columns_in, raw
from actstore.queries.sql.plan import Aggregate, Pass
from actstore.queries.sql.pushdown.aggregate_calls import Request
from actstore.queries.sql.pushdown.group_by import NotPushed
from actstore.queries.sql.pushdown.per_token import PerToken
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.rewrite.zeros import firing_tokens
from actstore.queries.sql.session import METADATA
from actstore.queries.vectors.sources import ResultSource
from actstore.store.format.names import RESERVED


class PassBuilder:
    """Collects the selection's columns and the aggregates. Any method may raise NotPushed."""

    def __init__(
        self, select: exp.Select, per_token: PerToken, skipped: Sequence[Node] = ()
    ) -> None:
        """`skipped` are the conditions of WHERE that the aggregates apply themselves."""
        if not per_token.scope.detachable:
            raise NotPushed("it is in a recursive query, or shares a random CTE")
        self._scope, self._choice = per_token.scope, per_token.choice
        self._session, self._per_token = self._scope.session, per_token
        self._columns: dict[tuple[str, str], str] = {}  # (expression, draw): name
        self._aggregates: list[Aggregate] = []
        choice, tokens = self._choice, METADATA
        self._skips_zeros = choice is not None and choice.reads_entries(self._session)
        if choice is not None and self._skips_zeros and len(choice.units) == 1:
            tokens = firing_tokens(self._scope, *next(iter(choice.units.items())))
        self._selection = self._from_and_where(select, skipped, tokens)

    def add(self, request: Request, type: str, text: str = "") -> Stored:
        """Add an aggregate of this DuckDB type, and return its results for the row `__group`."""
        source, inputs = request.input, self._inputs(request, text)
        width = sum(map(len, source.units.values()))
        results = ResultSource(width, type, request.as_list, request.label is not None)
        result = self._session.add_source(results)
        how = source.program, request.reduction, request.statistic
        self._aggregates.append(Aggregate(source.units, *how, inputs, result))
        return Stored(self._session, result, GROUP, range(width))

    def _inputs(self, request: Request, aggregate: str) -> Inputs:
        """As in DuckDB, only aggregates that are written alike share their random numbers."""

        def column(node: Node | None, cast: str) -> str | None:
            if node is None:
                return None
            draw = aggregate if functions.is_volatile(node) else ""
            name = self._column(f"({self._per_token.sql(node)}){cast}", draw)
            self._session.shown[name] = dialect.sql(node)
            return name

        return Inputs(
            self._column(request.input.row),
            column(request.filter, "::BOOLEAN"),
            column(request.target, "::DOUBLE"),
            column(request.label, ""),
            "" if request.target is None else dialect.sql(request.target),
            tuple(map(self._column, request.input.columns)),
        )

    def carry(self, aggregate: Node) -> str:
        """An aggregate that DuckDB keeps, rewritten to read from the selection."""
        self._per_token.check(aggregate)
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
        probe = request.probe
        query = replace(self._selection, columns={"result": self._per_token.sql(probe)}).query()
        if not (described := self._session.binds(query)):
            raise NotPushed(f"{dialect.sql(aggregate)} depends on an alias or an outer query")
        if request.label and not self._scope.draft.survives_copy(described[0].type):
            raise NotPushed(f"{dialect.sql(aggregate)} may give text that has a collation")
        return described[0].type

    def build(
        self,
        description: str,
        keys: Sequence[Node] = (),
        carried: Sequence[str] = (),
        needs_token: bool = False,
        rewrite: Callable[[str], str] = str,
    ) -> Pass:
        """`carried` are further items for the table of groups, which `rewrite` gets to see."""
        session = self._session
        named = {f"__by{number}": self._per_token.sql(key) for number, key in enumerate(keys)}
        columns = {name: sql for (sql, _), name in self._columns.items()}
        selection = replace(self._selection, columns=columns, keys=named)
        if not session.binds(selection.query()):
            raise NotPushed("it depends on an alias or an outer query")
        if keys or carried:
            tables = declare_groups(session, selection, carried, needs_token, rewrite)
            name = tables.groups
        else:
            tables, name = None, session.add_table(pa.table({GROUP: [0]}))
        unit_filter = self._choice.unit_filter if self._choice else None
        return Pass(
            name,
            selection,
            tables,
            needs_token,
            self._aggregates,
            unit_filter,
            description,
            self._skips_zeros,
        )

    def _from_and_where(
        self, select: exp.Select, skipped: Sequence[Node], tokens: str
    ) -> Selection:
        """In these, the table of metadata `tokens` stands in for `activations`."""
        choice = self._choice
        conditions = dialect.conjuncts(select.args.get("where"))
        tables = [clause.copy() for clause in clauses(select, ("from_", "joins"))]
        if choice is not None:
            if not choice.filtered_first:
                raise NotPushed("activations is sampled, or not in an inner join")
            for join in tables:
                using = {name.name.lower() for name in join.args.get("using") or []}
                if join.text("method").upper() == "NATURAL" or using & set(RESERVED):
                    raise NotPushed("a join is on layer, unit or value")
            conditions = [c for c in choice.other_conditions if id(c) not in map(id, skipped)]
            originals = clauses(select, ("from_", "joins"))
            place = next(n for n, t in enumerate(originals) if t.this is choice.relation.node)
            tables[place].set("this", raw(f"{tokens} AS {dialect.quote(choice.relation.name)}"))
        for table in tables:
            for node in list(table.walk(prune=lambda node: node.arg_key == "on")):
                if node.arg_key == "on":
                    node.replace(raw(self._per_token.sql(node)))
        where = " AND ".join(f"({self._per_token.sql(condition)})" for condition in conditions)
        sample = "".join(dialect.sql(clause) for clause in clauses(select, ("sample",)))
        source = " ".join([dialect.sql(tables[0].this), *map(dialect.sql, tables[1:])])
        ctes = self._scope.with_clauses()
        return Selection(where or None, {}, {}, source, sample, ctes, allows_windows=False)

    def _column(self, sql: str, draw: str = "") -> str:
        return self._columns.setdefault((sql, draw), f"__column{len(self._columns)}")
