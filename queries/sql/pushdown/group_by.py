"""Taking an aggregating SELECT apart: its keys, its aggregates, and what it does with them."""

from sqlglot import exp

from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, clauses, columns_in
from actstore.queries.sql.rewrite.scope import Scope


class NotPushed(Exception):
    """The reason, for EXPLAIN, why a SELECT is left to DuckDB."""


def aggregates_of(select: exp.Select) -> list[Node]:
    return [found for clause in clauses(select) for found in functions.group_aggregates(clause)]


class Grouping:
    """Works on a copy, so that the SELECT is intact if it cannot be pushed down."""

    def __init__(self, select: exp.Select, scope: Scope) -> None:
        self._select = select = select.copy()
        self._scope = scope
        self._aliases = {
            e.alias.lower(): e.this for e in select.expressions if isinstance(e, exp.Alias)
        }
        self.aggregates = aggregates_of(select)

    def keys(self) -> list[Node]:
        """As expressions over FROM."""
        select = self._select
        group = select.args.get("group") or exp.Group()
        if group.find(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple):
            raise NotPushed("it has grouping sets")
        for part in (part for clause in clauses(select) for part in dialect.walk(clause)):
            is_grouping = dialect.function_name(part) in ("grouping", "grouping_id")
            if is_grouping or functions.hides_columns(part):
                raise NotPushed(f"it uses {dialect.sql(part)}")
        keys = group.expressions
        if group.args.get("all"):
            items = [item.unalias() for item in select.expressions]
            plain = [item for item in items if not functions.group_aggregates(item)]
            keys = [item for item in plain if columns_in(item) and not item.find(exp.Window)]
        keys = [self._resolve(key) for key in keys]
        if any(functions.group_aggregates(key) for key in keys):
            raise NotPushed("a key refers to an aggregate")
        if sum(map(functions.is_volatile, keys)) > 1:
            raise NotPushed("several keys are random")
        return keys

    def rest(self, keys: list[tuple[Node, str]]) -> exp.Select:
        """What is left to do, over __aggregate0, __aggregate1, ... and each key's column."""
        select = self._select.copy()
        for number, aggregate in enumerate(aggregates_of(select)):
            aggregate.replace(exp.column(f"__aggregate{number}"))
        names = {self._canonical(key): name for key, name in keys}
        for clause in clauses(select):
            self._substitute(clause, names)
        having = select.args.get("having")
        for name in ("joins", "where", "group", "having", "sample"):
            select.set(name, None)
        select.set("where", having and exp.Where(this=having.this))
        return select

    def _resolve(self, key: Node) -> Node:
        items = self._select.expressions
        if isinstance(key, exp.Literal):
            if not key.is_int or not 1 <= int(key.name) <= len(items):
                raise NotPushed("a key is a constant")
            return items[int(key.name) - 1].unalias().unnest()
        key = key.unnest() if isinstance(key, exp.Paren) else key
        if isinstance(key, exp.Column) and self._is_alias(key) and not self._scope.owner(key):
            return self._aliases[key.name.lower()]
        return key

    def _substitute(self, node: Node, names: dict[str, str]) -> None:
        if isinstance(node, exp.Column) and node.name.startswith("__"):
            return
        if isinstance(node, exp.Column) and self._is_alias(node) and _sorts_output(node):
            return
        if not isinstance(node, exp.Literal) and (name := names.get(self._canonical(node))):
            node.replace(exp.column(name))
        elif isinstance(node, exp.Query | exp.Comprehension | exp.Lambda):
            raise NotPushed("a subquery or lambda is applied to its aggregates")
        elif isinstance(node, exp.Column):
            clause = node.find_ancestor(exp.Having, exp.Order, exp.Qualify)
            if not self._is_alias(node) or (clause is None and self._scope.owner(node)):
                raise NotPushed(f"{dialect.sql(node)} is neither a key nor aggregated")
        else:
            for child in list(node.iter_expressions()):
                self._substitute(child, names)

    def _is_alias(self, column: exp.Column) -> bool:
        return not column.table and column.name.lower() in self._aliases

    def _canonical(self, node: Node) -> str:
        """Equal for expressions that differ only in spacing, case and qualifiers."""

        def spell(part: object) -> object:
            if isinstance(part, list):
                return [spell(item) for item in part]
            if isinstance(part, exp.Paren):
                return spell(part.this)
            if isinstance(part, exp.Column) and (owners := self._scope.owners(part)):
                return list(map(id, owners)), part.name.lower()  # several after USING
            if isinstance(part, exp.Anonymous):
                return part.name.lower(), spell(part.expressions)
            if isinstance(part, Node):
                return part.key, [
                    (key, spell(arg)) for key, arg in sorted(part.args.items()) if arg
                ]
            return part

        return repr(spell(node))


def _sorts_output(column: exp.Column) -> bool:
    """A bare name in ORDER BY or DISTINCT ON means an output column before any other."""
    node: Node = column
    while isinstance(node.parent, exp.Paren | exp.Collate | exp.Ordered | exp.Tuple):
        node = node.parent
    clause = node.parent
    return isinstance(clause, exp.Order | exp.Distinct) and isinstance(clause.parent, exp.Select)
