"""Tokens that play no part in a choice of units, so that the choice can be scored on them."""

from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses import resampling
from actstore.queries.data import Data
from actstore.queries.selection.tokens import Block, Tokens

SIDES = {"": 0, "held_out_": 1}  # the tokens that are chosen on and held out, by their prefix


def column(data: Data, held_out: str | None) -> dict[Any, str]:
    """The user's condition, to pass to `Data.select`."""
    _, test = data.expression("false" if held_out is None else held_out, "held_out")
    return {"held_out": f"{test}::BOOLEAN"}


def sides(block: Block) -> Array:
    """Each token's side, or -1 if the condition is NULL."""
    return np.asarray(block.values["held_out"].cast(pa.int8()).fill_null(-1))


def is_on(side: int, block: Block) -> Array:
    return sides(block) == side


def check(data: Data, tokens: Tokens) -> None:
    for side, amount in enumerate(("all", "none")):
        if not any(is_on(side, block).any() for block in tokens):
            raise ActstoreError(
                f"`held_out` leaves out {amount} of the selected tokens. Give a condition that "
                "holds for some, such as \"split = 'test'\"."
            )
    resampling.warn_if_cut(data, tokens, sides)
