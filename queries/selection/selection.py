"""The description of a selection, as SQL."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Selection:
    """The rows of `source` that fit `where`, with their group `keys` and other `columns`.

    Both of those map a name, quoted if it needs to be, to an SQL expression. Window functions see
    the rows before `where` does, so lead(pos) is the next token's even if that one is not selected.
    """

    where: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    keys: Mapping[str, str] = field(default_factory=dict)
    source: str = "tokens"  # what follows FROM
    sample: str = ""  # a USING SAMPLE clause
    ctes: tuple[str, ...] = ()  # the WITH clauses that it can see, innermost first
    allows_windows: bool = True  # False where SQL has checked that only subqueries hold any

    @property
    def expressions(self) -> dict[str, str]:
        return {**self.columns, **self.keys}

    @property
    def shown(self) -> dict[str, str]:
        """The SQL that each name in `query` stands for, for errors."""
        return {**self.expressions, "__where": self.where or "true"}

    def query(self) -> str:
        """A SELECT with a row for each selected token."""
        items = ", ".join(f"{sql} AS {name}" for name, sql in self.expressions.items())
        if self._needs_subquery(*self.expressions.values()):
            rows = f"SELECT {items}, {self.where} AS __where FROM {self.source}"
            query = f"SELECT {', '.join(self.expressions)} FROM ({rows}) WHERE __where"
        else:
            query = f"SELECT {items} FROM {self.tokens()}"
        query = f"{query} {self.sample}".rstrip()
        for clause in self.ctes:
            query = f"{clause} SELECT * FROM ({query})"
        return query

    def stored_in(self, source: str) -> "Selection":
        """The same selection, read from a table or subquery that holds the rows of `query`."""
        columns, keys = ({name: name for name in names} for names in (self.columns, self.keys))
        return Selection(None, columns, keys, source)

    def tokens(self) -> str:
        """What follows FROM in any query of the selected tokens that has no window of its own."""
        if self._needs_subquery():
            return f"(SELECT *, {self.where} AS __where FROM {self.source}) WHERE __where"
        return f"{self.source} WHERE {self.where}" if self.where else self.source

    def _needs_subquery(self, *others: str) -> bool:
        """Whether there is a filter, and perhaps a window in it or in these expressions."""
        text = " ".join([self.where or "", *others])
        return bool(self.allows_windows and self.where and re.search(r"(?i)\bover\b", text))
