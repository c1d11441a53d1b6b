"""A result as a LaTeX table, in which text stays text."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa

from actstore._display import MAX_ITEMS, SHOWN_UNITS, format_value, python_rows
from actstore.common.errors import inert
from actstore.queries.selection.targets import is_number

_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # which the \\ before them would take
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # the default text font has none
    }
)
_LIGATURE = re.compile(r"([-',])(?=\1)")


def lines(schema: pa.Schema, batches: Iterable[pa.RecordBatch], digits: int) -> Iterator[str]:
    """A `tabular` with the rules of the package booktabs."""
    sides = "".join("r" if is_number(field) else "l" for field in schema)
    yield f"\\begin{{tabular}}{{{sides}}}\n\\toprule\n{_row(schema.names, digits)}\\midrule\n"
    for batch in batches:
        yield "".join(_row(row, digits) for row in python_rows(batch))
    yield "\\bottomrule\n\\end{tabular}\n"


def _row(values: Iterable[Any], digits: int) -> str:
    return " & ".join(_cell(value, digits) for value in values) + " \\\\\n"


def _cell(value: Any, digits: int) -> str:
    if value is None:
        return "--"
    if isinstance(value, list):
        shown = value if len(value) <= MAX_ITEMS else value[:SHOWN_UNITS]
        items = [_cell(item, digits) for item in shown] + [r"\ldots"] * (len(shown) < len(value))
        return f"{{[}}{', '.join(items)}{{]}}"
    if isinstance(value, Decimal):
        value = int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(value, digits)
    return _LIGATURE.sub(r"\1{}", inert(format_value(value)).translate(_ESCAPES))


def _number(value: float, digits: int) -> str:
    """With so many decimals, or with a power of ten where those would show nothing or too much."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"${'-' * (value < 0)}\\infty$"
    if isinstance(value, float) and value and not 10**-digits <= abs(value) < 1e15:
        mantissa, power = f"{value:.1e}".split("e")
        return f"${mantissa} \\times 10^{{{int(power)}}}$"
    shown = str(abs(value)) if isinstance(value, int) else f"{abs(value):.{digits}f}"
    return f"$-${shown}" if value < 0 else shown
