"""How a model reads one store: its tokeniser, its windows, and the pieces of each row."""

import dataclasses
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.alignment import Aligned, Links, align, encoded, for_attention
from actstore.ingest.capture.chosen import choose_tokens, only_linked
from actstore.ingest.corpus.sentence import MESSAGE_COLUMNS
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.models.chats import (
    CHAT_TEMPLATE,
    ChatTokeniser,
    has_generation_prompts,
    tokeniser_for,
)
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import (
    ALIGNMENT_COLUMNS,
    TEMPLATE_POOLS,
    TEXT_OPTIONS,
    Options,
    Select,
)
from actstore.ingest.models.sentences import (
    Sentence,
    has_trailing_space,
    in_context,
    in_conversations,
    read_sentences,
)
from actstore.ingest.models.tokenisers import Pieces, TextTokeniser, Tokeniser
from actstore.store.reader import Store
from actstore.store.tokens.sentences import key_columns, run_starts
from actstore.store.tokens.words import has_pieces

# In provenance, it marks a capture whose last words hold the white space that ends their text.
TRAILING_SPACE = "trailing_space"

EditedPieces = Callable[[Sentence, Pieces, Tokeniser], tuple[Links, ...]]


class Reading:
    """The tokens of `where` are chosen once, when it is made, as the SQL may be random."""

    def __init__(
        self, store: Store, model: Model, options: Options, select: Select, edited: EditedPieces
    ) -> None:
        if has_generation_prompts(store):
            options = dataclasses.replace(options, generation_prompt=True)
        self.store, self._model, self._options = store, model, options
        self.has_pieces, self._edited = has_pieces(store), edited
        columns = store.schema("sentences").names
        self.tokeniser = tokeniser_for(columns, model.tokeniser, options, self.has_pieces)
        self.is_chat = isinstance(self.tokeniser, ChatTokeniser)
        self.window = window_size(model, self.tokeniser, options.window)
        self.pool = self._pool()
        self._chosen = choose_tokens(store, options, select)
        if self._chosen and self.pool in TEMPLATE_POOLS:
            cut = encoded(self.sentences(), self.tokeniser)
            messages = (align(*message, self.pool, self.tokeniser) for message in cut)
            self._chosen = only_linked(self._chosen, messages, self.pool)
        self.held = self._chosen.held if self._chosen else None  # the tokens of partial layers
        self._unusual = self._find_unusual()

    def sentences(self) -> Iterator[Sentence]:
        view = self.store.manifest.provenance.get("view", self._model.view or "words")
        check_view(self._model, view)
        sentences = read_sentences(self.store, get_view(view).symbol_column)
        if self.is_chat:
            table = self.store.batches("sentences", ["first_token", *MESSAGE_COLUMNS])
            return in_conversations(sentences, table)
        return in_context(sentences, self._options.context)

    def aligned(self, sentences: Iterator[Sentence]) -> Iterator[tuple[Aligned, bool]]:
        """The pieces of each sentence, and whether it continues the one before."""
        links_every_piece = self._options.per and self.pool not in TEMPLATE_POOLS
        pool = "mean" if links_every_piece else self.pool
        link = for_attention if self._options.attention else align

        def linked(sentence: Sentence, pieces: Pieces) -> tuple[Aligned, bool]:
            found = link(sentence, pieces, pool, self.tokeniser)
            edited = self._edited(sentence, pieces, self.tokeniser)
            return found._replace(edited=edited), sentence.before is not None

        aligned = itertools.starmap(linked, encoded(sentences, self.tokeniser))
        return self._chosen.linked(aligned) if self._chosen else aligned

    def text_lengths(self) -> Array:
        """The rows of each text that the model reads as one."""
        is_whole = self.is_chat or self._options.context == "document"
        keys = [key for key in key_columns(self.store) if key == "document_id" or not is_whole]
        starts = run_starts(self.store, keys)["token_id"].to_numpy()
        return np.diff(starts, append=self.store.manifest.rows)

    def check(self) -> None:
        """Find the faults of a chat template, which must not stop a capture half way."""
        if self.is_chat and self.pool not in TEMPLATE_POOLS:  # those have tried it already
            deque(self.aligned(self.sentences()), maxlen=0)

    def provenance(self) -> dict[str, Any]:
        options, tokeniser = self._options, self.tokeniser
        return {
            "pool": self.pool,
            "context": options.context,
            "window": options.window or self._model.max_length,
            "special_ids": [tokeniser.prefix, tokeniser.suffix],
            "tokenizer": tokeniser.fingerprint,
            **self._unusual,
            **options.token_options(),
            **options.attention_options(),
        }

    def alignment_columns(self, stem: str) -> tuple[list[str], bool]:
        """The columns that describe this alignment, and whether they have to be written.

        If another tokenizer has taken their names, they start with `stem`.
        """
        store, options, fingerprint = self.store, self._options, self.tokeniser.fingerprint
        if self._model.view is not None:
            return [], False
        if self.has_pieces:
            return list(ALIGNMENT_COLUMNS), False
        names = [options.prefix + name for name in ALIGNMENT_COLUMNS]
        wanted = {"tokenizer": fingerprint, "context": options.context} | self._unusual
        keys = {*wanted, *TEXT_OPTIONS, TRAILING_SPACE, CHAT_TEMPLATE}
        for group in store.manifest.columns:
            is_alike = all(group.provenance.get(key) == wanted.get(key) for key in keys)
            if fingerprint and is_alike and {*names} <= {*group.names}:
                return names, False
        if {*map(str.lower, names)} & {*map(str.lower, store.schema("tokens").names)}:
            names = [f"{stem}_{name}" for name in ALIGNMENT_COLUMNS]
        return names, True

    def _pool(self) -> str:
        pool = self._options.pool
        if self._options.per:
            return pool or "last"
        if pool is not None and self.has_pieces != (pool == "none"):
            raise ActstoreError(
                f"{self.store.root} has a row for each {'piece' if self.has_pieces else 'word'}, "
                f"which --pool {pool} cannot fill. Ingest the corpus again, with the model and "
                "that pool."
            )
        return pool or ("none" if self.has_pieces else "last")

    def _find_unusual(self) -> dict[str, Any]:
        """What is unusual in how the text is read. Provenance holds only the keys that apply."""
        found: dict[str, Any] = {**self._options.text_options()}
        if isinstance(self.tokeniser, TextTokeniser) and has_trailing_space(self.store):
            found[TRAILING_SPACE] = True
        if isinstance(self.tokeniser, ChatTokeniser):
            found[CHAT_TEMPLATE] = self.tokeniser.template_sha256
        return found


def check_view(model: Model, view: str) -> None:
    if model.view not in (None, view):
        raise ActstoreError(
            f"The model {model.name} reads the {model.view!r} view, not {view!r}. Ingest the "
            f"corpus with --view {model.view}, or train a model with --view {view}."
        )


def window_size(model: Model, tokeniser: Tokeniser, asked: int | None) -> int | None:
    """How many pieces a window holds, besides special tokens."""
    length = asked or model.max_length
    specials = len(tokeniser.prefix) + len(tokeniser.suffix)
    if length is not None and not specials + 2 <= length <= (model.max_length or length):
        most = f" to {model.max_length:,}" if model.max_length else " on"
        raise ActstoreError(
            f"{model.name} cannot read windows of {length:,} pieces. Give a --window from "
            f"{specials + 2}{most}."
        )
    return None if length is None else length - specials
