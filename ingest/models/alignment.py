"""Which pieces stand for each row of `tokens`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from actstore.ingest.models.sentences import Sentence
from actstore.ingest.models.tokenisers import Pieces, Tokeniser
from actstore.store.errors import ActstoreError
from actstore.store.layer import Array

STATUSES = ("exact", "shared", "unknown", "missing")
EXACT, SHARED, UNKNOWN, MISSING = range(4)
SENTENCES_AT_ONCE = 256


class Links(NamedTuple):
    """Row `rows[i]` gets `weights[i]` times what is computed at `pieces[i]`. Sorted by piece."""

    rows: Array
    pieces: Array
    weights: Array


class Aligned(NamedTuple):
    """Consecutive rows and their pieces. Links hold token ids, and positions in `ids`."""

    ids: Array
    values: Links
    surprisals: Links
    n_pieces: Array  # for each row
    status: Array


def encoded(
    sentences: Iterable[Sentence], tokeniser: Tokeniser
) -> Iterator[tuple[Sentence, Pieces]]:
    remaining = iter(sentences)
    while batch := list(itertools.islice(remaining, SENTENCES_AT_ONCE)):
        yield from zip(batch, tokeniser.encode(batch), strict=True)


def align(sentence: Sentence, pieces: Pieces, pool: str, unknown: int | None) -> Aligned:
    if sentence.piece_ids is not None:
        pieces = _row_per_piece(sentence, pieces)
    first, stop = pieces.first, pieces.stop
    counts = stop - first
    words = counts.nonzero()[0]
    if pool == "mean":
        words = words.repeat(counts[words])
        chosen = stop[words] - (counts.cumsum()[words] - np.arange(len(words)))
        weights = 1 / counts[words]
    else:
        chosen, weights = (first if pool == "first" else stop - 1)[words], np.ones(len(words))
    order = chosen.argsort(kind="stable")
    values = Links(sentence.first_token + words[order], chosen[order], weights[order])
    # Each piece counts once: for the first word that it overlaps, or else for the next word.
    reach = np.maximum.accumulate(stop * (counts > 0))
    scored = np.arange(reach[-1])
    owners = sentence.first_token + reach.searchsorted(scored, "right")
    surprisals = Links(owners, scored, np.ones(len(scored)))
    return Aligned(pieces.ids, values, surprisals, counts, statuses(pieces, unknown))


def statuses(pieces: Pieces, unknown: int | None) -> Array:
    """For each word, an index into STATUSES."""
    first, stop, size = pieces.first, pieces.stop, len(pieces.ids) + 1
    words_on = (np.bincount(first, minlength=size) - np.bincount(stop, minlength=size)).cumsum()
    status = np.where(first == stop, MISSING, EXACT)
    for code, marked in ((SHARED, words_on > 1), (UNKNOWN, pieces.ids == unknown)):
        if len(places := marked.nonzero()[0]):
            status[places.searchsorted(stop) > places.searchsorted(first)] = code
    return status


def _row_per_piece(sentence: Sentence, pieces: Pieces) -> Pieces:
    stored = sentence.piece_ids or []
    if [id for id in stored if id is not None] != pieces.ids.tolist():
        raise ActstoreError(
            f"The store has a row for each piece, and this model cuts the sentence at token "
            f"{sentence.first_token} into other pieces. Use the tokenizer and --context of the "
            "first model, or ingest the corpus again."
        )
    has_piece = np.array([id is not None for id in stored], np.int64)
    return pieces._replace(first=has_piece.cumsum() - has_piece, stop=has_piece.cumsum())
