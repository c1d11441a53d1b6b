"""What the names in one SELECT refer to. DuckDB's binder is asked; nothing is inferred."""

import functools
from dataclasses import dataclass, field, replace

from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.connection import Column
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.plan import Draft
from actstore.queries.sql.rewrite.vectors import MARK, Vector, unpack
from actstore.queries.sql.session import Session


@dataclass
class Relation:
    """One item of a FROM clause."""

    name: str  # in lower case; empty if it has none
    sql: str
    node: Node
    scope: "Scope"  # what the item itself can see
    table: str = ""  # its name in lower case, if it is a table as it stands and no CTE
    only_filters: bool = False  # after SEMI or ANTI JOIN, so that only its ON sees its columns

    @functools.cached_property
    def columns(self) -> dict[str, str]:
        described = self.scope.describe(f"SELECT * FROM {self.sql}")
        return {column.name.lower(): column.type for column in reversed(described)}

    def read_from(self, query: str) -> None:
        """Put a query in the place of a table, under its name."""
        node = self.node
        node.set("alias", exp.TableAlias(this=exp.to_identifier(node.alias_or_name, quoted=True)))
        node.set("catalog", None)
        node.set("db", None)
        node.set("this", dialect.raw(f"({query})"))


@dataclass
class Scope:
    session: Session
    draft: Draft
    has_vectors: bool
    parent: "Scope | None" = None
    ctes: dict[str, str] = field(default_factory=dict)  # name: definition
    recursive: bool = False
    relations: list[Relation] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # name: its type, if it is a vector
    # Whether a query here may be run on its own, ahead of the query around it.
    detachable: bool = True
    sees_random_cte: bool = False

    def child(self) -> "Scope":
        return replace(self, parent=self, ctes={}, recursive=False, relations=[], aliases={})

    def is_cte(self, name: str) -> bool:
        return name in self.ctes or (self.parent is not None and self.parent.is_cte(name))

    def enclose(self, sql: str, lateral: bool = False) -> str:
        """`sql` with the CTEs that it can see, and if `lateral`, the outer tables too."""
        if lateral and (self.relations or self.aliases):
            tables = [relation.sql for relation in self.relations]
            for name, type in self.aliases.items():
                if not self._owners(name, ""):
                    tables.append(f"(SELECT NULL{type and '::'}{type} AS {dialect.quote(name)})")
            sql = f"SELECT __inner.* FROM {', '.join(tables)}, LATERAL ({sql}) AS __inner"
        if self.ctes:
            sql = f"{self._with_clause()} SELECT * FROM ({sql})"
        return self.parent.enclose(sql, lateral) if self.parent else sql

    def with_clauses(self) -> tuple[str, ...]:
        """Those that a query here can see, innermost first."""
        outer = self.parent.with_clauses() if self.parent else ()
        return (self._with_clause(), *outer) if self.ctes else outer

    def _with_clause(self) -> str:
        return f"WITH {'RECURSIVE ' * self.recursive}{', '.join(self.ctes.values())}"

    def describe(self, sql: str) -> list[Column]:
        session = self.session
        return session.binds(self.enclose(sql)) or session.describe(self.enclose(sql, True))

    def owner(self, column: exp.Column) -> Relation | None:
        """The item of this FROM clause that has the column."""
        return next(iter(self.owners(column)), None)

    def owners(self, column: exp.Column) -> list[Relation]:
        return self._owners(column.name.lower(), column.table.lower())

    def is_outer(self, name: str) -> bool:
        """Whether a query around this one has a column or an alias of this name."""
        outer = self.parent
        return outer is not None and (
            bool(outer._owners(name, "")) or name in outer.aliases or outer.is_outer(name)
        )

    def vector(self, column: exp.Column, prefer_alias: bool = False) -> Vector | None:
        """The vector that a name refers to, if it is one. The order is DuckDB's."""
        if not self.has_vectors:
            return None
        name, table = column.name.lower(), column.table.lower()
        is_alias = not table and name in self.aliases
        owner = None if is_alias and prefer_alias else self.owner(column)
        if owner is not None:
            return unpack(self.session, dialect.sql(column), owner.columns[name])
        if is_alias:
            return unpack(self.session, dialect.sql(column), self.aliases[name])
        for relation in self.relations:
            if relation.name == table and table:
                return None
            if relation.name == name and not table and MARK in str(relation.columns):
                raise ActstoreError(
                    f"The table {column.name} holds vectors, so it cannot be used as one value. "
                    "Name the columns you need."
                )
        return self.parent.vector(column) if self.parent else None

    def _owners(self, name: str, table: str) -> list[Relation]:
        found = [r for r in self.relations if table in ("", r.name) and name in r.columns]
        return [relation for relation in found if not relation.only_filters] or found
