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


def with_variants(sequences: Iterable[Any], reference: Iterable[Any]) -> pa.Table:
    """Each sequence and its variants, which are grammatical if their trigrams are attested."""
    given, more = _checked(sequences, "sequences"), _checked(reference, "reference")
    attested = {trigram for sequence in (*given, *more) for trigram in _trigrams(sequence)}
    alphabet = sorted({str(symbol) for sequence in given for symbol in sequence})
    if len(alphabet) * sum(len(sequence) ** 2 for sequence in set(given)) > MAX_SYMBOLS:
        raise ActstoreError(
            f"{len(given):,} sequences over {len(alphabet):,} symbols have too many variants. Give "
            "fewer or shorter ones, and tags rather than words."
        )
    rows: dict[Symbols, tuple[bool, int, int | None]] = {}
    for origin, sequence in enumerate(given):
        rows.setdefault(sequence, (True, origin, None))
    for sequence, (_, origin, _) in list(rows.items()):
        edged = (None, *sequence, None)
        for position in range(len(sequence)):
            for symbol in alphabet:
                variant = (*sequence[:position], symbol, *sequence[position + 1 :])
                is_known = (edged[position], symbol, edged[position + 2]) in attested
                if not is_known or attested.issuperset(_trigrams(variant)):
                    rows.setdefault(variant, (is_known, origin, position))
    records = (
        dict(zip(SCHEMA.names, (sequence, *row), strict=True)) for sequence, row in rows.items()
    )
    return pa.Table.from_pylist(list(records), SCHEMA)


def _trigrams(sequence: Symbols) -> Iterator[Symbols]:
    return zip((None, *sequence), sequence, (*sequence[1:], None), strict=False)


def _checked(sequences: Iterable[Any], name: str) -> list[Symbols]:
    found = []
    for number, sequence in enumerate(sequences):
        sequence = sequence.tolist() if hasattr(sequence, "tolist") else sequence
        is_list = isinstance(sequence, Sequence) and not isinstance(sequence, str)
        if not (is_list and sequence and all(isinstance(symbol, str) for symbol in sequence)):
            raise ActstoreError(
                f"Item {number} of `{name}` is {sequence!r:.60}. Give lists of one or more texts, "
                "such as ['DT', 'NN']."
            )
        found.append(tuple(sequence))
    return found
