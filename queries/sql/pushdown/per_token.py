"""Checking that an expression of a SELECT has one value for each token, and rewriting it."""

from sqlglot import exp

from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in
from actstore.queries.sql.pushdown.group_by import NotPushed
from actstore.queries.sql.rewrite.activations import UnitChoice, reads_whole_row, reserved_columns
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Vector


class PerToken:
    """Its methods leave the nodes as they are, and may raise NotPushed."""

    def __init__(
        self, select: exp.Select, scope: Scope, rewriter: Rewriter, choice: UnitChoice | None
    ) -> None:
        self.scope, self.choice, self._rewriter = scope, choice, rewriter
        self._aliases = {item.alias.lower() for item in select.expressions}

    def sql(self, node: Node) -> str:
        """SQL for an expression that is no vector."""
        if not isinstance(found := self.rewrite(node), str):
            raise NotPushed(f"{dialect.sql(node)} is a vector")
        return found

    def rewrite(self, node: Node) -> Vector | str:
        self.check(node)
        holder = exp.Paren(this=node.copy())
        return self._rewriter.visit(holder.this) or dialect.sql(holder.this)

    def reads_value(self, node: Node) -> bool:
        """Whether an expression reads the column `value` of `activations`."""
        choice = self.choice
        return choice is not None and "value" in reserved_columns(node, choice.relation, self.scope)

    def check(self, node: Node) -> None:
        choice = self.choice
        if choice is not None and (
            reserved_columns(node, choice.relation, self.scope)
            or reads_whole_row(node, choice.relation)
        ):
            raise NotPushed(f"{dialect.sql(node)} depends on layer, unit or value")
        for column in columns_in(node):
            if column.name.lower() in self._aliases and not self.scope.owner(column):
                raise NotPushed(f"{dialect.sql(node)} depends on an alias or an outer query")
        if choice is not None and functions.is_volatile(node):
            raise NotPushed(f"{dialect.sql(node)} would differ from unit to unit")
        if functions.expands(node) or any(isinstance(n, exp.Window) for n in dialect.walk(node)):
            raise NotPushed(f"{dialect.sql(node)} is not one value per token")
