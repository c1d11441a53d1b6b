"""A capture of only some tokens, or of one vector for each sentence."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.alignment import Aligned, Links
from actstore.ingest.models.options import Options, Select
from actstore.store.reader import Store
from actstore.store.tokens.sentences import last_tokens


class NoTokenFits(ActstoreError):
    """A capture's `where` chooses nothing."""


class Chosen(NamedTuple):
    """Ascending token ids: those whose pieces are used, and those that the layers hold."""

    used: Array | None  # None if all are
    held: Array
    sentence_pool: str | None  # how a sentence's pieces make its vector, if it gets one

    def linked(self, sentences: Iterable[tuple[Aligned, bool]]) -> Iterator[tuple[Aligned, bool]]:
        """The sentences of a store, with only the links to values that are stored."""
        stop = 0
        for sentence, continues in sentences:
            first, stop = stop, stop + len(sentence.status)
            is_used = np.full(stop - first, self.used is None)
            if self.used is not None:
                is_used[between(self.used, range(first, stop)) - first] = True
            links = sentence.values.take(is_used[sentence.values.rows - first])
            if self.sentence_pool:  # surprisal's links also reach the pieces between words
                others = sentence.surprisals.pieces[is_used[sentence.surprisals.rows - first]]
                links = _pooled(np.union1d(links.pieces, others), stop - 1, self.sentence_pool)
            queries = sentence.queries.take(is_used[sentence.queries.rows - first])
            yield sentence._replace(values=links, queries=queries), continues


def choose_tokens(store: Store, options: Options, select: Select) -> Chosen | None:
    """What `where` and `per` choose. None if the layers are to hold every token."""
    used = None if options.where is None else select(store, options.where)
    if used is not None and not len(used):
        raise NoTokenFits(
            f"No token of {store.root} fits {options.where!r}, so there is nothing to capture."
        )
    if options.per is None:
        return None if used is None else Chosen(used, used, None)
    held = last_tokens(store)
    held = held if used is None else held[np.unique(held.searchsorted(used))]
    return Chosen(used, held, options.pool or "last")


def only_linked(chosen: Chosen, messages: Iterable[Aligned], part: str) -> Chosen:
    """Those of the chosen messages that have this part of the template, and so a link."""
    linked = [row for message in messages for row in message.values.rows]
    held = chosen.held[np.isin(chosen.held, linked)]
    if not len(held):
        raise NoTokenFits(
            f"None of the chosen messages has a {part} in this chat template. Only a conversation "
            "that awaits its answer has a prompt_end, on its last message. Where an answer began "
            "is --pool header_end --where \"role = 'assistant'\", or in a template without "
            "headers the turn_end of the user."
        )
    return Chosen(held, held, None)


def between(token_ids: Array, rows: range) -> Array:
    """Those of some ascending ids that lie in a range."""
    return token_ids[slice(*token_ids.searchsorted([rows.start, rows.stop]))]


def _pooled(pieces: Array, row: int, pool: str) -> Links:
    pieces = pieces[:1] if pool == "first" else pieces[-1:] if pool == "last" else pieces
    weight = 1 / max(len(pieces), 1) if pool == "mean" else 1.0
    return Links(np.full(len(pieces), row), pieces, np.full(len(pieces), weight))
