"""Subscripts and slices of vectors, which follow torch: from 0, and without their end."""

from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.rewrite.vectors import Vector
from actstore.queries.sql.session import Session

_OUT_OF_RANGE = "is out of range for a vector of width {}. Units count from 0, so the last is {}."


def subscript(session: Session, vector: Vector, index: Node) -> Vector | str:
    if isinstance(index, exp.Slice):
        return vector.slice(indices(session, index, vector.width))
    if functions.is_constant(index):
        return vector.element(indices(session, index, vector.width)[0])
    width = vector.width
    failure = f"error('Index ' || __i || ' {_OUT_OF_RANGE.format(width, width - 1)}')"
    checked = f"if(__i < -{width} OR __i >= {width}, {failure}, (__i + {width}) % {width})"
    whole = f"(({dialect.sql(index)}) >> 0)::BIGINT"  # >> takes only whole numbers
    return vector.pick(f"list_transform([{whole}], lambda __i: {checked})[1]")


def indices(session: Session, index: Node, width: int) -> range:
    """What a constant subscript or a slice selects."""
    if not isinstance(index, exp.Slice):
        at = _checked(_integer(session, index), width) % width
        return range(at, at + 1)
    nodes = index.this, index.expression, index.args.get("step")
    start, stop, step = (None if node is None else _integer(session, node) for node in nodes)
    for end in (start, stop):
        if end is not None and end != width:
            _checked(end, width)
    chosen = range(width)[start:stop:step] if step is None or step > 0 else range(0)
    if not chosen:
        raise ActstoreError(
            f"The slice [{dialect.sql(index)}] selects nothing of {width} units. Slices count "
            "from 0, leave out their end, and step forwards."
        )
    return chosen


def _checked(index: int, width: int) -> int:
    if not -width <= index < width:
        raise ActstoreError(f"Index {index} {_OUT_OF_RANGE.format(width, width - 1)}")
    return index


def _integer(session: Session, node: Node) -> int:
    value = functions.constant(session, node)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ActstoreError(
            f"{dialect.sql(node)} cannot index a vector. Use a whole number; the ends of a slice "
            "must be constants."
        )
    return value
