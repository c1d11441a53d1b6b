"""What each of DuckDB's functions means for a vector. Any function not listed here is refused."""

import functools
import re
from typing import Any

from sqlglot import exp

from actstore.common.resources import Resources
from actstore.queries.connection import Connection, connect
from actstore.queries.sql.parse.dialect import Chain, Node, function_name, sql, walk


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


OPERATORS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Pow, exp.Neg, exp.Abs)
CONDITIONS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between, exp.And, exp.Or, exp.Not)
EQUALITIES = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ)

# Applied to each element.
ELEMENTWISE = _names("""
    abs acos add asin atan atan2 cbrt ceil ceiling cos cosh divide exp floor greatest isfinite isinf
    isnan least ln log log10 log2 multiply nullif pow power round round_even sign sin sinh sqrt
    subtract tan tanh trunc
""")

# They hand on one of their arguments whole: name to the positions that may be vectors.
CHOOSERS = {
    **dict.fromkeys(
        _names("any_value arbitrary first first_value last last_value nth_value"), (0,)
    ),
    **dict.fromkeys(_names("lag lead"), (0, 2)),
    "if": (1, 2),
    "ifnull": (0, 1),
    "coalesce": tuple(range(1000)),
}
ARG_EXTREMES = {
    **dict.fromkeys(_names("arg_max argmax max_by"), True),
    **dict.fromkeys(_names("arg_min argmin min_by"), False),
}

# They neither take nor return an index, so they get the vector as a list.
DISTANCES = _names("""
    cosine_distance cosine_similarity distance dot_product inner_product negative_dot_product
    negative_inner_product
""")
INDEX_FREE = _names("""
    array_length len length list_avg list_bool_and list_bool_or list_contains array_contains
    list_count list_has array_has list_kurtosis list_mad list_max list_median list_min list_product
    list_skewness list_stddev_pop list_stddev_samp list_sum list_var_pop list_var_samp to_json
    unnest array_to_string
""")

# They would collect whole vectors into something that has subscripts of its own.
COLLECTORS = _names("""
    approx_top_k array_agg group_concat histogram histogram_exact list listagg string_agg
""")

# DuckDB gives NaN where these are undefined.
SOMETIMES_NAN = _names("corr kurtosis kurtosis_pop regr_intercept regr_r2 regr_slope skewness")

# They change the number of rows or columns.
EXPANDERS = _names("columns generate_subscripts regexp_split_to_table unlist unnest")

# `query` runs SQL from a string, which may call any of the others.
VOLATILE = _names("gen_random_uuid nextval query random uuid uuidv4 uuidv7")

# Table functions that read a table which their arguments name.
TABLE_READERS = _names("histogram histogram_values query query_table")


@functools.cache
def aggregates() -> frozenset[str]:
    """DuckDB's aggregate functions, and its macros that call one, such as geomean."""
    query = "SELECT function_name, function_type, macro_definition FROM duckdb_functions()"
    with connect(Resources.parse(None)) as connection:
        rows = connection.execute(
            f"{query} WHERE function_type IN ('aggregate', 'macro')"
        ).fetchall()
    names = {name for name, kind, _ in rows if kind == "aggregate"}
    macros = {
        name: set(re.findall(r'(\w+)"?\(', b)) for name, _, b in rows if b and "SELECT" not in b
    }
    for _ in range(2):  # a macro may be another's synonym
        names |= {name for name, calls in macros.items() if calls & names}
    return frozenset(names)


def _is_aggregate(name: str | None) -> bool:
    """DuckDB takes a twentieth of a second to list its functions. Most queries can do without."""
    return name in ("avg", "corr", "count", "max", "min", "sum") or name in aggregates()


def is_operator(node: Node) -> bool:
    """Whether a node is an operator that applies to each element of a vector."""
    if isinstance(node, Chain):
        return "||" not in node.operators
    return isinstance(node, OPERATORS + CONDITIONS + EQUALITIES)


def may_hide_null(node: Node) -> bool:
    """Whether an element-wise operation can have a value where an operand is NULL."""
    if isinstance(node, Chain):
        return not {"AND", "OR"}.isdisjoint(node.operators)
    lenient = exp.And | exp.Or | exp.Between | exp.NullSafeEQ | exp.NullSafeNEQ
    return isinstance(node, lenient) or function_name(node) in ("greatest", "least", "nullif")


def called_function(node: Node) -> Node:
    """The call inside any FILTER, WITHIN GROUP or OVER."""
    while isinstance(node, exp.Window | exp.Filter | exp.WithinGroup) and node.this is not None:
        node = node.this
    return node


def group_aggregates(node: Node) -> list[Node]:
    """The aggregate calls in an expression that are no window functions, with their FILTERs."""
    found = []
    for call in walk(node):
        if isinstance(call, exp.Anonymous) and _is_aggregate(function_name(call)):
            whole: Node = call
            while whole.arg_key == "this" and isinstance(
                whole.parent, exp.Filter | exp.WithinGroup
            ):
                whole = whole.parent
            if not (whole.arg_key == "this" and isinstance(whole.parent, exp.Window)):
                found.append(whole)
    return found


def is_constant(node: Node) -> bool:
    return not node.find(exp.Column, exp.Query, exp.Anonymous, exp.Star, exp.Var, exp.Identifier)


def constant(session: Connection, node: Node) -> Any:
    """The value of an expression of literals and parameters; None for any other."""
    if isinstance(node, exp.Literal) and node.is_int:
        return int(node.name)
    if isinstance(node, exp.Literal) and node.is_string:
        return node.name
    return session.scalar(sql(node)) if is_constant(node) else None


def hides_columns(node: Node) -> bool:
    """Whether a node stands for columns that it does not name: *, COLUMNS(...) or #n."""
    if isinstance(node, exp.Star):
        return function_name(node.parent) != "count"
    return isinstance(node, exp.PositionalColumn) or function_name(node) == "columns"


def expands(node: Node) -> bool:
    """Whether an expression is not simply one value per row, of columns that it names."""
    return any(
        isinstance(part, exp.PositionalColumn) or function_name(part) in EXPANDERS
        for part in walk(node)
    )


def readers(cte: exp.CTE) -> list[exp.Table]:
    """The tables that may read a CTE: those of its name, and calls such as query_table(...)."""
    assert cte.parent is not None and cte.parent.parent is not None
    return [
        table
        for table in cte.parent.parent.find_all(exp.Table)
        if table.name.lower() == cte.alias.lower() or function_name(table.this) in TABLE_READERS
    ]


def is_volatile(node: Node) -> bool:
    """Whether evaluating it twice may give two answers."""
    return any(
        isinstance(part, exp.TableSample) or function_name(part) in VOLATILE for part in node.walk()
    )


def may_join_on_range(query: Node) -> bool:
    """Whether a query bounds columns by others at least twice, as `a BETWEEN b AND c` does."""
    bounds = 0
    for node in query.find_all(exp.Between, exp.LT, exp.LTE, exp.GT, exp.GTE):
        sides = [side for side in node.iter_expressions() if not side.find(exp.Query)]
        bounds += max(sum(bool(side.find(exp.Column)) for side in sides) - 1, 0)
    return bounds > 1
