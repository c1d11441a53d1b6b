"""Rewriting an expression with vectors into plain DuckDB SQL."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse import dialect, functions, operators
from actstore.queries.sql.parse.dialect import Node, function_name, raw
from actstore.queries.sql.plan import Constant
from actstore.queries.sql.rewrite.programs import NotCompiled
from actstore.queries.sql.rewrite.row_numbers import row_number_sql
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.subscripts import subscript
from actstore.queries.sql.rewrite.vectors import (
    MARK,
    Aggregated,
    Chosen,
    Computed,
    Listed,
    Literal,
    Mapped,
    Operand,
    Stored,
    Vector,
    unpack,
)
from actstore.queries.vectors.row_functions import ROW_FUNCTIONS

Found = list[tuple[Node, Vector]]  # the operands of a node that are vectors


class Rewriter:
    """`plan` rewrites a subquery in place."""

    def __init__(self, scope: Scope, plan: Callable[[Node, Scope], Node]) -> None:
        self._scope = scope
        self._session = scope.session
        self._plan = plan
        self.compiles = scope.draft.pushdown
        self._hidden: set[str] = set()  # the variables of enclosing lambdas

    def scalar(self, node: Node) -> None:
        """Rewrite `node` in place, where a vector makes no sense."""
        if self.visit(node) is not None:
            raise refusal(node)

    def key(self, node: Node) -> None:
        """Rewrite in place something to group, sort or partition by."""
        if (vector := self.visit(node)) is not None:
            node.replace(raw(vector.as_list()))

    def visit(self, node: Node) -> Vector | None:
        """The vector that `node` is. If it is none, the vectors in it are rewritten in place."""
        result = self._rewrite(node)
        if isinstance(result, str):
            node.replace(raw(result)).meta["is_list"] = _makes_list(node)
            return None
        return result

    def _rewrite(self, node: Node) -> Vector | str | None:
        """A vector, SQL to put in the node's place, or None if the node can stay."""
        match node:
            case exp.Column(this=exp.Identifier()):
                return self._column(node)
            case exp.Var():
                return node.meta.get("vector")
            case exp.Paren():
                return self.visit(node.this)
            case exp.Query():
                return self._subquery(node)
            case exp.Dot(expression=exp.Anonymous()):
                return self._method(node)
            case exp.Star():
                for replacement in node.args.get("replace") or []:
                    if (vector := self.visit(replacement.this)) is not None:
                        replacement.set("this", raw(vector.by_value().packed()))
            case exp.Lambda():
                self._bind(node.expressions, [node.this])
            case exp.Comprehension():
                self.scalar(node.args["iterator"])
                variables = [node.expression, node.args.get("position")]
                self._bind(variables, [node.this, node.args.get("condition")])
            case _ if isinstance(node, exp.PositionalColumn) or function_name(node) == "columns":
                self._refuse_unnamed_vectors(node)
            case _ if isinstance(functions.called_function(node), exp.Anonymous):
                return self._call(node)
            case _:
                text = dialect.original(node)
                if found := self._operands(list(node.iter_expressions())):
                    return self._operator(node, found, text)
        return None

    def _column(self, column: exp.Column) -> Vector | None:
        if (column.table or column.name).lower() in self._hidden:
            return None
        in_having = isinstance(column.find_ancestor(exp.Having, exp.Select), exp.Having)
        return self._scope.vector(column, prefer_alias=in_having and not _inside_aggregate(column))

    def _operands(self, nodes: Sequence[Node]) -> Found:
        return [(node, vector) for node in nodes if (vector := self.visit(node)) is not None]

    def _operator(self, node: Node, found: Found, text: str | None) -> Vector | str:
        vector = found[0][1]
        if isinstance(node, exp.Bracket) and found[0][0] is node.this and len(found) == 1:
            return subscript(self._session, vector, node.expressions[0])
        if isinstance(node, exp.Cast):
            if node.to.is_type("array", "list", "json", *exp.DataType.TEXT_TYPES):
                return _with_lists(node, found)
            return self._elementwise(Mapped, node, found, [])
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            count = f"list_count({vector.as_list()})"
            if isinstance(vector, Stored) and self._session.sparse_layer(vector.source):
                count = self._number("list_count", [vector], f"list_count({operators.hole(0)})")
            is_null = f"coalesce({count}, 0) = 0"
            return f"(NOT {is_null})" if node.args.get("negate") else f"({is_null})"
        if isinstance(node, exp.Distance | exp.CosineDistance):
            name = "distance" if isinstance(node, exp.Distance) else "cosine_distance"
            return self._distance(name, [node.this, node.expression], found)
        lists = [side for side in node.iter_expressions() if self._is_list(side)]
        if isinstance(node, functions.EQUALITIES) and len(found) + len(lists) == 2:
            if any(isinstance(vector, Mapped) for _, vector in found):
                raise ActstoreError(
                    f"{text or 'This comparison'} could be meant in two ways. For each element, "
                    "write a - b = 0. For whole vectors, write a::FLOAT[] = b::FLOAT[]."
                )
            return _with_lists(node, found)
        if isinstance(node, exp.If):  # a branch of CASE
            return self._choice(node, found, [node.args["true"]], text, whole=False)
        if isinstance(node, exp.Case):
            return self._case(node, found, text)
        if functions.is_operator(node):
            return self._elementwise(Mapped, node, found, list(node.iter_expressions()))
        raise refusal(node, text)

    def _call(self, node: Node) -> Vector | str | None:
        call, text = functions.called_function(node), dialect.original(node)
        name, arguments = call.name.lower(), self._arguments(node, call)
        found = self._operands(arguments)
        arguments = self._arguments(node, call, rewrite=False)
        if name in functions.SOMETIMES_NAN and not found:
            return _nan_as_null(dialect.sql(node))
        if name == "top_unit" and (len(found), len(arguments)) != (1, 1):
            raise ActstoreError(f"{text or name}: top_unit takes one vector, as in top_unit(c).")
        if not found:
            return None
        if name in functions.CHOOSERS:
            choices = [a for n, a in enumerate(arguments) if n in functions.CHOOSERS[name]]
            return self._choice(node, found, choices, text)
        if name in functions.ARG_EXTREMES and found[-1][0] is arguments[0]:
            return self._choice(node, found, arguments[:1] if len(arguments) == 2 else [], text)
        if name in functions.ELEMENTWISE:
            return self._elementwise(Mapped, node, found, arguments)
        if name == "top_unit":
            best = "list_max(list_filter(__v, lambda __x: NOT isnan(__x)))"
            body = f"if({best} IS NULL, NULL, list_position(__v, {best})::BIGINT - 1)"
            template = f"list_transform([{operators.hole(0)}], lambda __v: {body})[1]"
            return self._number(name, [found[0][1]], template)
        if (metric := re.sub("^(list|array)_", "", name)) in functions.DISTANCES:
            return self._distance(metric, arguments, found)
        if name in ROW_FUNCTIONS and node is call and len(call.expressions) == 1:
            return self._number(name, [found[0][1]], operators.template(node, arguments))
        if name in functions.INDEX_FREE:
            return _with_lists(node, found)
        is_aggregate = name in functions.aggregates() - functions.COLLECTORS
        if is_aggregate and not functions.is_volatile(node):  # each unit would draw its own sample
            return self._elementwise(Aggregated, node, found, [])
        raise refusal(node, text)

    def _arguments(self, node: Node, call: Node, rewrite: bool = True) -> list[Node]:
        """The values that a call takes. Its FILTER, ORDER BY and OVER are rewritten on the way."""
        clauses: list[Node] = []
        while node is not call:
            clauses += [child for child in node.iter_expressions() if child is not node.this]
            node = node.this
        arguments: list[Node] = []
        for argument in call.expressions:
            while isinstance(argument, exp.Order | exp.IgnoreNulls | exp.RespectNulls):
                clauses += argument.expressions
                argument = argument.this
            arguments += argument.expressions if isinstance(argument, exp.Distinct) else [argument]
        for clause in clauses if rewrite else []:
            self.scalar(clause)
        return [argument for argument in arguments if argument is not None]

    def _bind(self, variables: Sequence[Node | None], body: Sequence[Node | None]) -> None:
        outer = self._hidden
        self._hidden = outer | {variable.name.lower() for variable in variables if variable}
        for part in filter(None, body):
            self.scalar(part)
        self._hidden = outer

    def _method(self, node: exp.Dot) -> Vector | str | None:
        """x.f(y) means f(x, y)."""
        arguments = node.expression.expressions
        if (vector := self.visit(node.this)) is None:
            for argument in list(arguments):
                self.scalar(argument)
            return None
        target = raw("")
        target.meta["vector"] = vector
        call = exp.Anonymous(this=node.expression.name, expressions=[target, *arguments])
        return self._call(call)

    def _choice(
        self, node: Node, found: Found, choices: list[Node], text: str | None, whole: bool = True
    ) -> Vector:
        """A node whose value is one of `choices`."""
        is_vector = {id(operand) for operand, _ in found}
        others = [c for c in choices if id(c) not in is_vector and not isinstance(c, exp.Null)]
        if others or is_vector - set(map(id, choices)):
            raise refusal(node, text)
        width = _common_width(vector for _, vector in found)
        operand, vector = found[0]
        if not whole:
            return vector
        by_position = function_name(functions.called_function(node)) in ("lag", "lead")
        skips = len(found) > 1 or node.find(exp.IgnoreNulls)
        if isinstance(vector, Stored) and by_position and not skips:
            operand.replace(raw(vector.row))
            return replace(vector, row=dialect.sql(node))
        if (parts := operators.operation(node)) and parts[0] == "case":
            operands = self._classify(parts[1], found)
            return Chosen(operators.filler(operators.template(node, parts[1])), operands)
        return Computed(_with_lists(node, found), width)

    def _case(self, node: exp.Case, found: Found, text: str | None) -> Vector:
        found = [(n.args["true"] if isinstance(n, exp.If) else n, vector) for n, vector in found]
        choices = [branch.args["true"] for branch in node.args["ifs"]]
        return self._choice(
            node, found, [*choices, *filter(None, [node.args.get("default")])], text
        )

    def _elementwise(
        self, kind: type[Mapped | Aggregated], node: Node, found: Found, operands: list[Node]
    ) -> Vector:
        """Those `operands` that are no vectors are scalars, or lists of the same width."""
        name, parts = function_name(functions.called_function(node)), operators.operation(node)
        operands = operands or [operand for operand, _ in found]
        operator = parts[0] if parts and {*map(id, parts[1])} == {*map(id, operands)} else node.key
        operands = parts[1] if parts and operator == parts[0] else operands
        values = self._classify(operands, found, _common_width(vector for _, vector in found))
        template = operators.template(node, operands)
        branches = functions.may_hide_null(node)
        if name in functions.SOMETIMES_NAN:
            template = _nan_as_null(template)
        elif branches:  # what is missing stays missing, also in greatest(c, 0)
            holes = [operators.hole(n) for n, v in enumerate(values) if isinstance(v, Vector)]
            template = f"if({' OR '.join(f'{hole} IS NULL' for hole in holes)}, NULL, {template})"
        if kind is Aggregated:
            return Aggregated(operators.filler(template), values, isinstance(node, exp.Window))
        return Mapped(operators.filler(template), values, branches, operator)

    def _classify(self, nodes: list[Node], found: Found, width: int = 0) -> tuple[Operand, ...]:
        """Each node as a vector, a constant or a number. With a width, lists are vectors too."""
        vectors = {id(node): vector for node, vector in found}
        operands: list[Operand] = []
        for node in nodes:
            if id(node) in vectors:
                operands.append(vectors[id(node)])
            elif width and self._is_list(node):
                operands.append(_list_as_vector(node, width))
            else:
                sql = dialect.sql(node)
                operands.append(Literal(sql) if functions.is_constant(node) else sql)
        return tuple(operands)

    def _distance(self, metric: str, arguments: list[Node], found: Found) -> str:
        width, vectors = _common_width(v for _, v in found), {id(node): v for node, v in found}
        operands = [vectors.get(id(node)) or _as_is(node, width) for node in arguments]
        holes = ", ".join(map(operators.hole, range(len(operands))))
        return self._number(f"list_{metric}", operands, _nan_as_null(f"list_{metric}({holes})"))

    def _number(self, name: str, vectors: list[Vector], template: str) -> str:
        """A function of whole vectors, compiled if it can be."""
        build, draft = operators.filler(template), self._scope.draft
        plain = build([vector.as_list() for vector in vectors])
        is_random = {f"{name}(" for name in functions.VOLATILE} & dialect.words(plain)
        if not self.compiles or self._hidden or is_random:
            return plain
        try:
            return row_number_sql(self._scope, name, vectors, build)
        except NotCompiled as reason:
            draft.not_pushed.append(f"{name} cannot be compiled, since {reason}")
            return plain

    def _is_list(self, node: Node) -> bool:
        if isinstance(node, exp.Column):
            owner = None if node.name.lower() in self._hidden else self._scope.owner(node)
            return owner is not None and owner.columns[node.name.lower()].endswith("]")
        if node.meta.get("is_list") or _makes_list(node):
            return True
        if isinstance(node, exp.Paren):
            return self._is_list(node.this)
        may_be = node.find(exp.Placeholder, exp.Array)
        return bool(may_be) and isinstance(functions.constant(self._session, node), list | tuple)

    def _subquery(self, node: Node) -> Vector | None:
        gives_one_value = isinstance(node, exp.Subquery) and node.arg_key != "query"
        is_value = gives_one_value and not isinstance(node.parent, exp.Any | exp.All)
        node = self._plan(node, self._scope)
        if not self._scope.has_vectors or isinstance(node.parent, exp.Exists):
            return None
        text = dialect.sql(node)
        column = self._scope.describe(text)[0]
        node.meta["is_list"] = is_value and column.type.endswith("]")
        vector = unpack(self._session, text, column.type)
        if vector is not None and not is_value:
            raise refusal(node.parent or node)
        alone = self._scope.enclose(f"SELECT {text}")
        is_movable = self._scope.detachable and self._scope.draft.survives_copy(column.type)
        if vector and is_movable and self._session.binds(alone):
            # An aggregate repeats its argument for each unit, and a subquery would run each time.
            name = self._session.fresh_name("value")
            self._session.params[name] = None
            self._scope.draft.steps.append(Constant(name, alone))
            return unpack(self._session, f"${name}::{column.type}", column.type)
        return vector

    def _refuse_unnamed_vectors(self, node: Node) -> None:
        """COLUMNS(...) and #n name columns in ways that the planner does not follow."""
        if self._scope.has_vectors and self._scope.relations:
            tables = ", ".join(relation.sql for relation in self._scope.relations)
            bare = dialect.sql(node).lstrip("* ")
            if MARK in str(self._scope.describe(f"SELECT {bare} FROM {tables}")):
                raise ActstoreError(
                    f"{bare} takes in a vector. Name the vector, or leave it out with EXCLUDE."
                )


def refusal(node: Node, text: str | None = None) -> ActstoreError:
    shown = text or dialect.original(node) or "This expression"
    return ActstoreError(
        f"{shown} cannot be used here with a whole vector. Take one unit (c[0] is the first), use "
        "activations for a row per unit, or cast the vector to an ordinary DuckDB list, whose "
        "subscripts count from 1: c::FLOAT[]."
    )


def _inside_aggregate(node: Node) -> bool:
    while (parent := node.parent) is not None and not isinstance(parent, exp.Select):
        if isinstance(parent, exp.Filter) or function_name(parent) in functions.aggregates():
            return True
        node = parent
    return False


def _with_lists(node: Node, found: Found) -> str:
    for operand, vector in found:
        operand.replace(raw(f"({vector.as_list()})"))
    return dialect.sql(node) if function_name(node) == "unnest" else f"({dialect.sql(node)})"


def _makes_list(node: Node) -> bool:
    if isinstance(node, exp.Cast):
        return node.to.is_type("array")
    makers = "array_value", "generate_series", "list_value", "range"
    return isinstance(node, exp.Array) or function_name(node) in makers


def _as_is(node: Node, width: int) -> Computed:
    """A list that stands where a vector of this width may."""
    sql = dialect.sql(node)
    return Listed(sql, width, sql) if functions.is_constant(node) else Computed(sql, width)


def _list_as_vector(node: Node, width: int) -> Vector:
    sql = dialect.sql(node)
    message = f"'A list of ' || len({sql}) || ' cannot be combined with a vector of width {width}.'"
    return replace(
        _as_is(node, width), sql=f"if(len({sql}) <> {width}, error({message}), ({sql})[:])"
    )


def _nan_as_null(sql: str) -> str:
    """Unlike NULLIF, this evaluates its argument once."""
    return f"list_filter([{sql}], lambda __x: NOT isnan(__x))[1]"


def _common_width(vectors: Iterable[Vector]) -> int:
    widths = sorted({vector.width for vector in vectors})
    if len(widths) > 1:
        raise ActstoreError(
            f"Vectors of widths {widths[0]} and {widths[-1]} cannot be combined. Slice the wider "
            f"one: c[0:{widths[0]}]."
        )
    return widths[0]
