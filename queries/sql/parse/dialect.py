"""Reading and writing DuckDB's SQL with sqlglot, changing as little as possible.

sqlglot is a transpiler, and respells what it reads. Here function calls stay as they are
written, and any part of a query that no rule has changed is emitted as its original text.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import duckdb
from duckdb import SQLExpression
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, ParseError
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.parsers.duckdb import DuckDBParser
from sqlglot.tokenizer_core import Token, TokenType

Node = exp.Expr
_SPECIAL_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")
# The binary operators that associate to the left, by level of precedence.
_CHAINED: tuple[dict[type[Node], str], ...] = (
    {exp.Or: "OR"},
    {exp.And: "AND"},
    {exp.DPipe: "||"},
    {exp.Add: "+", exp.Sub: "-"},
    {exp.Mul: "*", exp.Div: "/", exp.IntDiv: "//", exp.Mod: "%"},
)
LONG_CHAIN = 16
# The clauses that are evaluated once per group.
AFTER_GROUPING = ("expressions", "having", "qualify", "windows", "distinct", "order")


class Chain(exp.Expression, exp.Condition):
    """A long `a + b - c ...` as one node. As a tree, it would be too deep for Python to recurse."""

    arg_types: ClassVar = {"expressions": True, "operators": True}

    @property
    def operators(self) -> list[str]:
        return self.args["operators"]


def _flattened(node: Node | None) -> Node | None:
    """`node`, or a Chain if it is a long run of operators of one precedence."""
    level = next((level for level in _CHAINED if type(node) in level), {})
    first, operands, operators = node, [], []
    while first is not None and type(first) in level:
        operands.append(first.expression)
        operators.append(level[type(first)])
        first = first.this
    if len(operands) < LONG_CHAIN:
        return node
    return Chain(expressions=[first, *reversed(operands)], operators=operators[::-1])


def _flattening(parse: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(parse)(lambda *args, **kwargs: _flattened(parse(*args, **kwargs)))


def _remembering_text(parse: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(parse)
    def wrapper(self: DuckDBParser, *args: Any, **kwargs: Any) -> Any:
        first, index = self._curr, self._index
        node = parse(self, *args, **kwargs)
        if isinstance(node, Node) and self._index > index and not isinstance(node, exp.Star):
            node.meta["original"] = hash(node), self.sql[first.start : self._prev.end + 1]
        return node

    return wrapper


class _Parser(DuckDBParser):
    ARRAY_CONSTRUCTORS: ClassVar = {"ARRAY": exp.Array}
    FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {
        name: DuckDBParser.FUNCTION_PARSERS[name] for name in _SPECIAL_SYNTAX
    }
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {
        name: parse
        for name, parse in DuckDBParser.NO_PAREN_FUNCTION_PARSERS.items()
        if name != "IF"
    }
    _parse_disjunction = _remembering_text(_flattening(DuckDBParser._parse_disjunction))
    _parse_conjunction = _flattening(DuckDBParser._parse_conjunction)
    _parse_equality = _remembering_text(DuckDBParser._parse_equality)
    _parse_bitwise = _remembering_text(_flattening(DuckDBParser._parse_bitwise))
    _parse_term = _flattening(DuckDBParser._parse_term)
    _parse_factor = _flattening(DuckDBParser._parse_factor)
    _parse_unary = _remembering_text(DuckDBParser._parse_unary)
    _parse_select = _remembering_text(DuckDBParser._parse_select)
    _parse_table = _remembering_text(DuckDBParser._parse_table)

    def _parse_bracket(self, this: Node | None = None) -> Node | None:
        if isinstance(this, exp.Anonymous) and this.name.upper() in self.ARRAY_CONSTRUCTORS:
            this = exp.Paren(this=this)  # or array(x)[1] would be read as the literal ARRAY[1]
        return super()._parse_bracket(this)

    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> exp.Cube | exp.Rollup | None:
        """Here and in GROUPING SETS, sqlglot takes no comparison as a key. DuckDB does."""
        if not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
            return None
        is_cube = self._prev.token_type == TokenType.CUBE
        keys = [] if with_prefix else self._parse_wrapped_csv(self._parse_disjunction)
        return exp.Cube(expressions=keys) if is_cube else exp.Rollup(expressions=keys)

    def _parse_grouping_set(self) -> Node | None:
        nested = self._parse_grouping_sets() or self._parse_cube_or_rollup()
        return nested or self._parse_disjunction()

    def _parse_column_ops(self, this: Node | None) -> Node | None:
        """In x.f(), sqlglot takes x for a schema. Mostly it is a column."""
        node = super()._parse_column_ops(this)
        for dot in list(node.find_all(exp.Dot)) if node and node is not this else []:
            if isinstance(dot.expression, exp.Func | exp.Window):
                _restore_columns(dot.this)
        return node

    def _replace_lambda(self, node: Node | None, expressions: list[Node]) -> Node | None:
        return node  # its variables stay columns, which the planner resolves itself

    def _warn_unsupported(self) -> None:
        self.raise_error("Unsupported syntax")


def _restore_columns(node: Node) -> None:
    if isinstance(node, exp.Identifier):
        if not isinstance(node.parent, exp.Alias | exp.Lambda | exp.PropertyEQ):
            node.replace(exp.Column(this=node.copy()))
    elif isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        if isinstance(node.this, exp.Identifier):
            node.replace(exp.Column(this=node.expression, table=node.this))
        else:
            _restore_columns(node.this)
    elif not isinstance(node, exp.Column | exp.Table | exp.TableAlias | exp.DataType):
        for child in list(node.iter_expressions()):
            _restore_columns(child)


class _Generator(DuckDBGenerator):
    def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> str:
        if key is None and isinstance(expression, Node) and (text := original(expression)):
            return text
        if key is None and isinstance(expression, Chain):
            first, *rest = map(self.sql, expression.expressions)
            return " ".join([first, *map("{} {}".format, expression.operators, rest)])
        return super().sql(expression, key, comment)

    def ignorenulls_sql(self, expression: exp.IgnoreNulls) -> str:
        return f"{self.sql(expression, 'this')} IGNORE NULLS"

    def respectnulls_sql(self, expression: exp.RespectNulls) -> str:
        return f"{self.sql(expression, 'this')} RESPECT NULLS"

    def withingroup_sql(self, expression: exp.WithinGroup) -> str:
        return f"{self.sql(expression, 'this')} WITHIN GROUP ({self.sql(expression, 'expression')})"

    def distinct_sql(self, expression: exp.Distinct) -> str:
        if isinstance(expression.parent, exp.Select):
            return super().distinct_sql(expression)
        return f"DISTINCT {self.expressions(expression, flat=True)}"


class _Verbatim(DuckDB):
    INDEX_OFFSET = 0
    Parser = _Parser
    Generator = _Generator


_DIALECT = _Verbatim()


def tokenize(text: str) -> list[Token]:
    return _DIALECT.tokenize(text)


def parse(text: str) -> Node:
    """Raises sqlglot's errors."""
    trees = list(filter(None, _DIALECT.parse(text)))
    if len(trees) != 1:
        raise ParseError(f"There are {len(trees)} statements.")
    return trees[0]


def sql(node: Node) -> str:
    return node.sql(_DIALECT, comments=False, unsupported_level=ErrorLevel.RAISE)


def original(node: Node) -> str | None:
    """The text that `node` was parsed from, unless it has changed since."""
    known = node.meta.get("original")
    return known[1] if known and known[0] == hash(node) else None


def raw(text: str) -> Node:
    """Finished SQL, which no rule looks into."""
    return exp.Var(this=text)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def number_placeholders(text: str) -> str:
    """Turn each ? into $1, $2, ..., so that rules may move, copy and drop them."""
    marks = [token for token in tokenize(text) if token.token_type == TokenType.PLACEHOLDER]
    for number, mark in reversed(list(enumerate(marks, 1))):
        rest = text[mark.end + 1 :]
        text = text[: mark.start] + ("$" if rest[:1].isdigit() else f"${number} ") + rest
    return text


def words(text: str) -> set[str]:
    """Its tokens other than strings, in lower case, and for each call also "name("."""
    texts = [token.text.lower() for token in tokenize(text) if token.token_type != TokenType.STRING]
    return {*texts, *(name + "(" for name, after in itertools.pairwise(texts) if after == "(")}


def parameters(text: str) -> set[str]:
    """The names, in lower case, of each $name and $1."""
    pairs = itertools.pairwise(tokenize(text))
    return {
        name.text.lower()
        for mark, name in pairs
        if mark.token_type == TokenType.PARAMETER and mark.text == "$"
    }


def named(node: Node, name: str) -> Node:
    return exp.Alias(this=node, alias=exp.to_identifier(name, quoted=True))


def column_name(expression: str) -> str:
    """What DuckDB calls the column of an expression without an alias."""
    node = parse(f"SELECT {expression}").expressions[0].unnest()
    try:
        return node.name if isinstance(node, exp.Column) else SQLExpression(expression).get_name()
    except duckdb.Error:  # it names a window that is defined elsewhere
        return expression


def function_name(node: Node | None) -> str | None:
    return node.name.lower() if isinstance(node, exp.Anonymous) else None


def walk(node: Node) -> Iterator[Node]:
    """The nodes of one expression, down to its subqueries but not inside them."""
    return node.walk(bfs=False, prune=lambda child: isinstance(child, exp.Query))


def conjuncts(condition: Node | None) -> list[Node]:
    if condition is None:
        return []
    if isinstance(condition, exp.Where | exp.Paren):
        return conjuncts(condition.this)
    if isinstance(condition, exp.And):
        return conjuncts(condition.left) + conjuncts(condition.right)
    if isinstance(condition, Chain) and "AND" in condition.operators:
        return [part for operand in condition.expressions for part in conjuncts(operand)]
    return [condition]


def conjunction(conditions: list[Node]) -> Node:
    operands = [exp.Paren(this=condition) for condition in conditions]
    return Chain(expressions=operands, operators=["AND"] * (len(operands) - 1))


def clauses(select: exp.Select, names: tuple[str, ...] = AFTER_GROUPING) -> list[Node]:
    values = [select.args.get(name) or [] for name in names]
    return [node for value in values for node in (value if isinstance(value, list) else [value])]


def columns_in(node: Node) -> list[exp.Column]:
    return [part for part in walk(node) if isinstance(part, exp.Column)]
