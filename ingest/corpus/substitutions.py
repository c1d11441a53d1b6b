"""Sequences that differ from grammatical ones in one symbol, labelled by a rule of trigrams."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError

Symbols = tuple[str | None, ...]  # None is the edge of a sentence

MAX_SYMBOLS = 200_000_000  # in all candidates
SCHEMA = pa.schema(
    {
        "tokens": pa.list_(pa.string()),
        "grammatical": pa.bool_(),
        "origin": pa.int64(),
        "changed": pa.int64(),
    }
)


def substitutions(sequences: Iterable[Any], reference: Iterable[Any]) -> pa.Table:
    given, more = _checked(sequences, "sequences"), _checked(reference, "reference")
    attested = {trigram for own in (*given, *more) for trigram in _trigrams(own)}
    alphabet = sorted({str(symbol) for own in given for symbol in own})
    if len(alphabet) * sum(len(own) ** 2 for own in set(given)) > MAX_SYMBOLS:
        raise ActstoreError(
            f"{len(given):,} sequences over {len(alphabet):,} symbols have too many variants. Give "
            "fewer or shorter ones, and tags rather than words."
        )
    rows: dict[Symbols, tuple[bool, int, int | None]] = {}
    for origin, own in enumerate(given):
        rows.setdefault(own, (True, origin, None))
    for own, (_, origin, _) in list(rows.items()):
        edged = (None, *own, None)
        for position in range(len(own)):
            for symbol in alphabet:
                variant = (*own[:position], symbol, *own[position + 1 :])
                is_known = (edged[position], symbol, edged[position + 2]) in attested
                if not is_known or attested.issuperset(_trigrams(variant)):
                    rows.setdefault(variant, (is_known, origin, position))
    records = (dict(zip(SCHEMA.names, (own, *row), strict=True)) for own, row in rows.items())
    return pa.Table.from_pylist(list(records), SCHEMA)


def _trigrams(sequence: Symbols) -> Iterator[Symbols]:
    return zip((None, *sequence), sequence, (*sequence[1:], None), strict=False)


def _checked(sequences: Iterable[Any], name: str) -> list[Symbols]:
    found = []
    for number, own in enumerate(sequences):
        own = own.tolist() if hasattr(own, "tolist") else own
        is_list = isinstance(own, Sequence) and not isinstance(own, str)
        if not (is_list and own and all(isinstance(symbol, str) for symbol in own)):
            raise ActstoreError(
                f"Item {number} of `{name}` is {own!r:.60}. Give lists of one or more texts, such "
                "as ['DT', 'NN']."
            )
        found.append(tuple(own))
    return found
