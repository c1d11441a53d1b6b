"""The activations that an aggregate reads, and the program that it applies to them first."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from actstore.common.arrays import as_array
from actstore.queries.sql.parse import dialect, functions, operators
from actstore.queries.sql.parse.dialect import Node, columns_in
from actstore.queries.sql.plan import UnitsByLayer
from actstore.queries.sql.pushdown.per_token import PerToken
from actstore.queries.sql.rewrite.programs import NotCompiled, ProgramBuilder
from actstore.queries.sql.rewrite.subscripts import indices
from actstore.queries.sql.rewrite.vectors import Literal, Mapped, Operand, Stored, Vector, leaves
from actstore.queries.vectors.expression import Element, cast, needs
from actstore.queries.vectors.program import EVERY_UNIT, Irregular, Program


@dataclass(frozen=True)
class Argument:
    """An argument of an aggregate that reads activations."""

    tree: Operand
    shape: str  # "activations", "vector" or "unit"


@dataclass(frozen=True)
class Input:
    """What a reduction reads: some units of the token's row, passed through a program if any."""

    row: str
    units: UnitsByLayer
    shape: str
    types: Sequence[str] = ("FLOAT",)  # of each output
    program: Program | None = None
    columns: Sequence[str] = ()  # the SQL of the program's columns


class Arguments:
    """Reads the arguments of one SELECT's aggregates. Any method may raise NotCompiled."""

    def __init__(self, per_token: PerToken) -> None:
        self._per_token, self._scope = per_token, per_token.scope
        self._choice = choice = per_token.choice
        # `value` is the same expression for every layer and unit.
        row = choice and f"{dialect.quote(choice.relation.name)}.token_id"
        self._value = Stored(self._scope.session, 0, row, EVERY_UNIT.units) if row else None

    def read(self, node: Node) -> Argument | None:
        """None if it is a number for each token, which DuckDB computes."""
        if self._choice is not None:
            return self.of_activations(node) if self._per_token.reads_value(node) else None
        if self._reads_unit(node):
            return Argument(self._tree(node), "unit")
        has_vector = any(map(self._scope.vector, columns_in(node)))
        found = self._per_token.rewrite(node) if has_vector else None
        return Argument(found, "vector") if isinstance(found, Vector) else None

    def of_activations(self, node: Node) -> Argument:
        return Argument(self._tree(node), "activations")

    def masked(self, argument: Argument, conditions: Sequence[Node]) -> Argument:
        """The argument where all these conditions hold, and else NULL."""
        if not conditions:
            return argument
        operands = self.all_hold(conditions).tree, argument.tree
        return Argument(_operation("case", "CASE WHEN {} THEN {} END", *operands), argument.shape)

    def all_hold(self, conditions: Sequence[Node]) -> Argument:
        tests = (_operation("cast", "{}::BOOLEAN", self._tree(node)) for node in conditions)
        return Argument(
            functools.reduce(functools.partial(_operation, "and", "{} AND {}"), tests),
            "activations",
        )

    def compile(self, *arguments: Argument) -> Input:
        """One input with an output for each argument."""
        session, shape = self._scope.session, arguments[0].shape
        trees = [argument.tree for argument in arguments]
        stored = [leaf for tree in trees for leaf in leaves(tree) if isinstance(leaf, Stored)]
        tiles = [leaf for leaf in stored if leaf.source < len(session.store.layers)]
        if len({leaf.width for leaf in stored}) > 1:
            raise NotCompiled("its vectors differ in width")
        # Rows are sorted by the first vector, so one that is simply the token's own goes first.
        for tile in sorted(dict.fromkeys(tiles), key=lambda leaf: len(leaf.row)):
            builder = ProgramBuilder(self._scope, tile)
            outputs = [builder.expression(tree) for tree in trees]
            # A token whose row is NULL is left out, which must be the same as an output of NULL.
            if self._choice or any(needs(out, builder.vectors_at(tile.row)) for out in outputs):
                break
        else:
            raise NotCompiled("it may have a value where no layer has one")
        units = self._choice.units if self._choice else {tile.source: as_array(tile.units)}
        types = [output.type for output in outputs]
        if outputs in ([Element(0, "FLOAT")], [cast(Element(0, "FLOAT"), "DOUBLE")]):
            return Input(tile.row, units, shape, types)
        if Irregular in self._scope.draft.avoids:
            raise NotCompiled("it gives an infinity, a NaN or an error")
        return Input(tile.row, units, shape, types, builder.program(outputs), builder.columns)

    def _tree(self, node: Node) -> Operand:
        """An expression of `value` or of single units, in which NULL behaves as for any number."""
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if not (self._per_token.reads_value(node) if self._choice else self._reads_unit(node)):
            sql = self._per_token.sql(node)
            return Literal(sql) if functions.is_constant(node) else sql
        if leaf := self._value if isinstance(node, exp.Column) else self._unit(node):
            return leaf
        copy = node.copy()
        if (found := operators.operation(copy)) is None:
            raise NotCompiled(f"{dialect.sql(node)} is not compiled")
        operands = tuple(map(self._tree, found[1]))
        return Mapped(
            operators.filler(operators.template(copy, found[1])), operands, False, found[0]
        )

    def _reads_unit(self, node: Node) -> bool:
        """Whether an expression is made of operations on single units and on plain numbers."""
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if self._unit(node) is not None:
            return True
        found = operators.operation(node)
        if found is None or not any(map(self._reads_unit, found[1])):
            return False
        bare = [
            c
            for c in columns_in(node)
            if not isinstance(c.parent, exp.Bracket) or self._unit(c.parent) is None
        ]
        return not any(map(self._scope.vector, bare))

    def _unit(self, node: Node) -> Stored | None:
        """`c[3]`, as a vector of one element."""
        if not isinstance(node, exp.Bracket) or not isinstance(node.this, exp.Column):
            return None
        (index, *more), vector = node.expressions, self._scope.vector(node.this)
        if more or isinstance(index, exp.Slice) or not functions.is_constant(index):
            return None
        if not isinstance(vector, Stored) or self._scope.owner(node.this) is None:
            return None
        return vector.slice(indices(self._scope.session, index, vector.width))


def _operation(operator: str, form: str, *operands: Operand) -> Operand:
    text = form.format(*map(operators.hole, range(len(operands))))
    return Mapped(operators.filler(text), operands, False, operator)
