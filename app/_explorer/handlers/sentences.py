"""Reading a sentence, and the tokens around others."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

import actstore
from actstore._explorer.handlers.shape import Asked, Shape, literal
from actstore._explorer.handlers.steps import Step, query

CONTEXT = 7  # tokens on either side
MAX_UNITS = 8
# A longer sentence, or a store without sentences, is shown in parts of so many tokens.
PART, PART_WITHOUT_SENTENCES = 400, 40


def sentence(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The tokens and spans of the sentence that holds a token."""
    if (token := asked.number("token")) >= shape.tokens:
        raise actstore.ActstoreError(
            f"There is no token {token:,}. This store has {shape.tokens:,}, counted from 0."
        )
    first, last, is_whole = _extent(shape, token)
    units = _units(shape, asked["units"])
    columns = ["token_id", *shape.items(*shape.keys), shape.word(), *shape.items("pos")]
    if shape.has_dependencies():
        columns += shape.items("head", "deprel")
    columns += [f'{sql} AS "{name}"' for name, sql in units.items()]
    if curve := asked.given("curve"):
        columns.append(f"{shape.expression(curve)} AS curve")
    tokens = query(
        shape,
        f"SELECT * FROM (SELECT {', '.join(columns)} FROM tokens)",
        f"WHERE token_id BETWEEN {first} AND {last} ORDER BY token_id",
    )
    if curve and (
        pa.types.is_nested(tokens.table["curve"].type) or len(tokens.table) > last - first + 1
    ):
        raise actstore.ActstoreError(
            f"{curve:.80} is a vector or a list. Give one plain value for each token."
        )
    found = {"units": list(units), "whole": is_whole, "tokens": tokens.json()}
    if head := asked.given("head"):
        found["attention"] = _attention(shape, head, first, last).json()
    needed = "label", "first_token", "last_token"
    if shape.has_rows("spans", *needed):
        columns = shape.items("kind", *needed, "full_label", "depth", table="spans")
        found["spans"] = query(
            shape,
            f"SELECT {', '.join(columns)} FROM spans",
            f"WHERE last_token >= {first} AND first_token <= {last} ORDER BY ALL",
        ).json()
    return found


def contexts(shape: Shape, centres: Sequence[int], *more: str) -> Step:
    """The tokens around each of these, with the keys that tell where its sentence ends."""
    columns = ["token_id", *shape.items(*shape.keys), shape.word(), *more]
    return query(
        shape,
        f"SELECT {', '.join(columns)} FROM tokens",
        "WHERE token_id IN (",
        f"  SELECT unnest(range(centre - {CONTEXT}, centre + {CONTEXT + 1}))",
        f"  FROM unnest({list(centres)}::BIGINT[]) AS centres(centre)",
        ") ORDER BY token_id",
    )


def _attention(shape: Shape, head: str, first: int, last: int) -> Step:
    """For each token, the other token that a head such as "block3[5]" attends to most."""
    blocks = shape.info["attention"]
    (layer, unit), *more = [*shape.listed_units(head).values()] or [("", 0)]
    if more or layer not in blocks or unit >= blocks[layer]["heads"]:
        known = ", ".join(f"{name}[0] to [{blocks[name]['heads'] - 1}]" for name in blocks)
        raise actstore.ActstoreError(
            f"{head!r:.80} is not one attention head. This store has {known or 'none'}."
        )
    return query(
        shape,
        "SELECT token_id, arg_max(key_id, value) FILTER (key_id <> token_id) AS key_id,",
        "  max(value) FILTER (key_id <> token_id) AS weight,",
        "  sum(value) FILTER (key_id IS NULL) AS special",
        f"FROM attention WHERE layer = {literal(layer)} AND unit = {unit}",
        f"  AND token_id BETWEEN {first} AND {last} GROUP BY token_id ORDER BY token_id",
    )


def _extent(shape: Shape, token: int) -> tuple[int, int, bool]:
    """The first and the last token to show, and whether they make a whole sentence."""
    first, last, size = 0, shape.tokens - 1, PART_WITHOUT_SENTENCES
    if shape.keys:
        near = query(
            shape,
            f"SELECT token_id, {', '.join(shape.keys)} FROM tokens",
            f"WHERE token_id BETWEEN {token - PART} AND {token + PART}",
        )
        keys = {row.pop("token_id"): row for row in near.table.to_pylist()}
        first, last, size = token, token, PART
        while keys.get(first - 1) == keys[token]:
            first -= 1
        while keys.get(last + 1) == keys[token]:
            last += 1
        if last - first < size:
            return first, last, True
    start = token // size * size
    return max(first, start), min(last, start + size - 1), False


def _units(shape: Shape, listed: str) -> dict[str, str]:
    """The SQL of each unit of a list such as "c[3], u[17]"."""
    found = {name: shape.unit(*unit) for name, unit in shape.listed_units(listed).items()}
    if len(found) > MAX_UNITS:
        raise actstore.ActstoreError(f"That is {len(found)} units. Choose up to {MAX_UNITS}.")
    return found
