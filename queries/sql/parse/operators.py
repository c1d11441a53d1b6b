"""Taking an operation apart into its operator and its operands."""

import re
import uuid
from collections.abc import Callable, Sequence

from sqlglot import exp

from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node

_HOLE = uuid.uuid4().hex
_SYMBOLS: dict[type[Node], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.Pow: "pow",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.EQ: "==",
    exp.NEQ: "!=",
    exp.And: "and",
    exp.Or: "or",
    exp.Not: "not",
    exp.Neg: "neg",
    exp.Abs: "fabs",
    exp.Cast: "cast",
    exp.TryCast: "cast",
}
_SYNONYMS = {
    "abs": "fabs",
    "ln": "log",
    "ceiling": "ceil",
    "log": "log10",
    "power": "pow",
    "ifnull": "coalesce",
    "if": "case",
    "add": "+",
    "subtract": "-",
    "multiply": "*",
}


def operation(node: Node) -> tuple[str, list[Node]] | None:
    """The operator's name and its operands in order. Those of "case" are if, then, ..., else."""
    if type(node) in _SYMBOLS:
        return _SYMBOLS[type(node)], [*filter(None, (node.this, node.args.get("expression")))]
    if isinstance(node, exp.Anonymous):
        name = node.name.lower()
        return _SYNONYMS.get(name, name), list(node.expressions)
    if isinstance(node, exp.Between) and not (
        node.args.get("symmetric") or node.args.get("negate")
    ):
        return "between", [node.this, node.args["low"], node.args["high"]]
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return "is_not_null" if node.args.get("negate") else "is_null", [node.this]
    if isinstance(node, exp.Case) and node.this is None:
        branches = [
            part for branch in node.args["ifs"] for part in (branch.this, branch.args["true"])
        ]
        return "case", [*branches, *filter(None, [node.args.get("default")])]
    return None


def hole(number: int) -> str:
    """What stands for an operand in a template. No user's text can look like it."""
    return f"{_HOLE}{number}_"


def template(node: Node, operands: Sequence[Node]) -> str:
    """The SQL of `node`, in which these operands are replaced by holes for good."""
    for number, operand in enumerate(operands):
        operand.replace(dialect.raw(hole(number)))
    return dialect.sql(node)


def filler(text: str) -> Callable[[Sequence[str]], str]:
    """A function that puts the SQL of each operand into a template."""
    return lambda parts: re.sub(rf"{_HOLE}(\d+)_", lambda found: f"({parts[int(found[1])]})", text)
