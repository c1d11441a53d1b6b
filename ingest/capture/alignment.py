"""Which pieces stand for each row of `tokens`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.models.chats import PARTS
from actstore.ingest.models.sentences import Sentence
from actstore.ingest.models.tokenisers import Pieces, Tokeniser

STATUSES = ("exact", "shared", "unknown", "missing", "trailing")
EXACT, SHARED, UNKNOWN, MISSING, TRAILING = range(5)
SENTENCES_AT_ONCE = 256


class Links(NamedTuple):
    """Row `rows[i]` gets `weights[i]` times what is computed at `pieces[i]`. Sorted by piece."""

    rows: Array
    pieces: Array
    weights: Array

    def take(self, index: Array | slice) -> "Links":
        return Links(self.rows[index], self.pieces[index], self.weights[index])

    def shifted(self, offset: int) -> "Links":
        return Links(self.rows, self.pieces + offset, self.weights)


NO_LINKS = Links(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


class Blank(NamedTuple):
    """The piece that a masked model is to guess, in a copy of a window."""

    row: int
    piece: int
    id: int
    columns: tuple[str, ...]  # that the guess counts for


class Aligned(NamedTuple):
    """Consecutive rows and their pieces. Links hold token ids, and positions in `ids`.

    A position before or after `ids` is that of a special token which the tokeniser adds.
    """

    ids: Array
    values: Links
    surprisals: Links
    n_pieces: Array  # for each row
    status: Array
    unclaimed: int = 0  # pieces after a sentence's last word that count only for its surprisal
    is_open: bool = False  # of a window: it has begun a row that the next one completes
    following: int | None = None  # of a window: the next piece of its text, if there is one
    blank: Blank | None = None
    # Only for attention: all pieces of each row, and the row that each of `ids` counts for, or -1
    queries: Links = NO_LINKS
    keys: Array = NO_LINKS.rows
    edited: tuple[Links, ...] = ()  # the pieces that are edited, also where windows overlap


def encoded(
    sentences: Iterable[Sentence], tokeniser: Tokeniser
) -> Iterator[tuple[Sentence, Pieces]]:
    remaining = iter(sentences)
    while batch := list(itertools.islice(remaining, SENTENCES_AT_ONCE)):
        while batch[-1].message and batch[-1].after is not None:  # a conversation is cut whole
            batch.append(next(remaining))
        yield from zip(batch, tokeniser.encode(batch), strict=True)


def align(sentence: Sentence, pieces: Pieces, pool: str, tokeniser: Tokeniser) -> Aligned:
    """Link each row to the pieces that give it its values, and to those that it is scored on."""
    if sentence.piece_ids is not None:
        pieces = _row_per_piece(sentence, pieces)
    ids, parts, header = pieces.ids, pieces.parts, 0
    if sentence.piece_ids is None and pieces.parts is not None:
        pieces, header = _without_template(pieces, pieces.parts)
    status = statuses(pieces, tokeniser.unknown)
    reached = pieces.stop[pieces.first < pieces.stop].max(initial=0)
    if has_tail := reached < len(pieces.ids):  # pieces follow the last word
        last = len(status) - 1 - int((sentence.starts < sentence.ends)[::-1].argmax())
        if sentence.text[-1:].isspace():
            pieces = _extended(pieces, last, reached)
            status[last] = UNKNOWN if status[last] == UNKNOWN else TRAILING
    first, stop = pieces.first, pieces.stop
    counts = stop - first
    if pool == "mean":
        words, chosen = pieces.pairs()
        weights = 1 / counts[words]
    else:
        words = counts.nonzero()[0]
        chosen, weights = (first if pool == "first" else stop - 1)[words], np.ones(len(words))
    values = Links(sentence.first_token + words, chosen, weights).take(
        chosen.argsort(kind="stable")
    )
    # Each piece counts once: for the first word that it overlaps, else the next, else the last.
    reach = np.maximum.accumulate(stop * (counts > 0))
    unclaimed = len(pieces.ids) - reach[-1]
    if has_tail:
        reach[last:] = len(pieces.ids)
    scored = np.arange(len(pieces.ids))
    owners = sentence.first_token + reach.searchsorted(scored, "right")
    surprisals = Links(owners, scored, np.ones(len(scored)))
    if header:
        values, surprisals = values.shifted(header), surprisals.shifted(header)
    if parts is not None and pool in PARTS:  # the last row gets that piece, if there is one
        chosen = np.flatnonzero(parts == PARTS.index(pool))
        row = sentence.first_token + len(status) - 1
        values = Links(np.full(len(chosen), row), chosen, np.ones(len(chosen)))
    aligned = Aligned(ids, values, surprisals, counts, status, int(unclaimed))
    if tokeniser.reads_special_tokens:
        return _without_doubled_specials(aligned, sentence, tokeniser)
    return aligned


def for_attention(sentence: Sentence, pieces: Pieces, pool: str, tokeniser: Tokeniser) -> Aligned:
    """As `align`, with queries and keys. A piece is a key of the row that is scored on it."""
    aligned = align(sentence, pieces, pool, tokeniser)
    scored = aligned.surprisals.take(aligned.surprisals.pieces < len(aligned.ids))
    keys = np.full(len(aligned.ids), -1)
    keys[scored.pieces] = scored.rows
    return aligned._replace(queries=align(sentence, pieces, "mean", tokeniser).values, keys=keys)


def _without_template(pieces: Pieces, parts: Array) -> tuple[Pieces, int]:
    """The pieces of a message's text, which alone count for its words, and how many precede."""
    kept = np.flatnonzero(parts == 0)
    header = int(kept[0] if len(kept) else pieces.first[0])
    ids, starts, ends = pieces.ids[kept], pieces.starts[kept], pieces.ends[kept]
    return Pieces(ids, starts, ends, pieces.first - header, pieces.stop - header), header


def _extended(pieces: Pieces, word: int, tail: int) -> Pieces:
    """Give the word the pieces from `tail` on as well."""
    first, stop = pieces.first.copy(), pieces.stop.copy()
    first[word], stop[word] = min(first[word], tail), len(pieces.ids)
    return pieces._replace(first=first, stop=stop)


def _without_doubled_specials(
    aligned: Aligned, sentence: Sentence, tokeniser: Tokeniser
) -> Aligned:
    """Where the text spells the start or end tokens that are added anyway, link to those."""
    ids, prefix, suffix = aligned.ids, tokeniser.prefix, tokeniser.suffix
    start = 0
    if sentence.before is None and ids[: len(prefix)].tolist() == prefix:
        start = len(prefix)
        ids = ids[start:]
    if sentence.after is None and suffix and ids[-len(suffix) :].tolist() == suffix:
        ids = ids[: -len(suffix)]
    surprisals = aligned.surprisals.take(aligned.surprisals.pieces >= start).shifted(-start)
    return aligned._replace(ids=ids, values=aligned.values.shifted(-start), surprisals=surprisals)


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
            f"{sentence.first_token} into other pieces. Use the tokenizer, --context, "
            "--special-tokens, --normalise-spaces, --chat-template and --generation-prompt of the "
            "first capture, or ingest the corpus again."
        )
    has_piece = np.array([id is not None for id in stored], np.int64)
    return pieces._replace(first=has_piece.cumsum() - has_piece, stop=has_piece.cumsum())
