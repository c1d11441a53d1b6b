"""Calls of the public API. The code that the page shows is written from the call that was made."""

import math
from decimal import Decimal
from typing import Any, NamedTuple, Self

import pyarrow as pa

import actstore
from actstore._display import python_rows
from actstore._explorer.handlers.shape import Shape

MAX_ROWS = 10_000
MAX_CHARACTERS = 1000
EXACT_INTEGERS = 2**53  # in JavaScript


class Step(NamedTuple):
    table: pa.Table
    python: str
    sql: str | None = None

    def keep(self, rows: Any, pandas: str = "") -> Self:
        """The page gets only these rows. `pandas` picks them, unless they are just the best."""
        python = f"{self.python}.to_pandas().{pandas}" if pandas else self.python
        return self._replace(table=self.table.take(pa.array(rows, pa.int64())), python=python)

    def json(self) -> dict[str, Any]:
        if len(self.table) > MAX_ROWS:
            raise actstore.ActstoreError(
                f"This would show {len(self.table):,} rows, and a view takes {MAX_ROWS:,}. Ask for "
                "less, or use the SQL view."
            )
        names, found = self.table.column_names, python_rows(self.table)
        rows = [dict(zip(names, map(_plain, row), strict=True)) for row in found]
        return {"rows": rows, "python": self.python, "sql": self.sql}


def call(shape: Shape, method: str, /, *arguments: Any, **options: Any) -> Step:
    options = {name: value for name, value in options.items() if value is not None}
    result = getattr(shape.dataset, method)(*arguments, **options)
    written = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
    return Step(result.to_arrow(), f"ds.{method}({', '.join(written)})")


def query(shape: Shape, *lines: str | None) -> Step:
    sql = "\n".join(filter(None, lines))
    return Step(shape.dataset.sql(sql).to_arrow(), as_python(sql), sql)


def as_python(sql: str) -> str:
    is_plain = sql.replace("\n", "").isprintable() and "\\" not in sql and '"""' not in sql
    return f'ds.sql("""\n{sql}\n""")' if is_plain else f"ds.sql({sql!r})"


def shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"


def _plain(value: Any) -> Any:
    """What JSON or JavaScript cannot hold as a number becomes text."""
    if isinstance(value, list):
        return [_plain(item) for item in value[:MAX_CHARACTERS]]
    if isinstance(value, Decimal):
        value = int(value) if value == int(value) else float(value)
    is_float = isinstance(value, float) and math.isfinite(value)
    if value is None or is_float or (isinstance(value, int) and abs(value) < EXACT_INTEGERS):
        return value
    return shortened(str(value))
