"""Cutting conversations into the pieces that a tokenizer's chat template gives."""

import functools
import hashlib
import itertools
import operator
import os
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.ingest.corpus.sentence import MESSAGE_COLUMNS
from actstore.ingest.models.chat_template import (
    Messages,
    Place,
    Rendering,
    Unaligned,
    as_messages,
    shared_length,
)
from actstore.ingest.models.options import TEMPLATE_POOLS, Options
from actstore.ingest.models.sentences import Sentence
from actstore.ingest.models.tokenisers import Pieces, TextTokeniser, Tokeniser
from actstore.store.reader import Store
from actstore.store.tokens.words import has_pieces

CHAT_TEMPLATE = "chat_template_sha256"  # in provenance
PART_COLUMN = "template_part"
PARTS = (None, "header", "header_end", "turn_end", "footer", "prompt", "prompt_end")
CONTENT, HEADER, HEADER_END, TURN_END, FOOTER, PROMPT, PROMPT_END = range(len(PARTS))

_REMEDY = (
    "give a template with --chat-template FILE (chat_template= in Python), or read the messages "
    "as plain sentences with --chat-template none."
)


def has_messages(columns: Collection[str]) -> bool:
    """Whether `sentences`, which has these columns, holds the messages of conversations."""
    return {*MESSAGE_COLUMNS} <= {*columns}


def tokeniser_for(
    columns: Collection[str], plain: Tokeniser, options: Options, by_piece: bool
) -> Tokeniser:
    """The tokeniser for `sentences` with these columns: a chat's, or else the `plain` one."""
    if not has_messages(columns) or options.chat_template == "none":
        asked = {
            "--generation-prompt": options.generation_prompt,
            "--chat-template": options.chat_template not in (None, "none"),
            f"--pool {options.pool}": options.pool in TEMPLATE_POOLS,
        }
        if flag := next(filter(asked.get, asked), None):
            raise ActstoreError(
                f"{flag} is for conversations that are read through a chat template. Leave it "
                "out, or ingest records that have `messages`."
            )
        return plain
    if not isinstance(plain, TextTokeniser):
        raise ActstoreError(
            "The corpus holds conversations, and this model is given words, so it has no chat "
            "template. Read the messages as plain sentences with --chat-template none."
        )
    if options.generation_prompt and not by_piece and options.pool != PARTS[PROMPT_END]:
        raise ActstoreError(
            "A generation prompt is no part of any word, so no row could hold it. To store its "
            "last piece, give --per sentence --pool prompt_end (per='sentence', pool='prompt_end' "
            "in Python). Or ingest with --pool none, which gives each piece a row."
        )
    return ChatTokeniser(plain, options)


def has_generation_prompts(store: Store) -> bool:
    """Whether the store has rows for them, so that every capture must read them."""
    if not has_pieces(store) or PART_COLUMN not in store.schema("tokens").names:
        return False
    batches = store.batches("tokens", [PART_COLUMN])
    return any(PARTS[PROMPT_END] in batch[0].unique().to_pylist() for batch in batches)


class ChatTokeniser(TextTokeniser):
    """It reads whole conversations. Each message gets its pieces and the template's around it."""

    def __init__(self, plain: TextTokeniser, options: Options) -> None:
        super().__init__(plain.tokenizer, options)
        if options.normalise_spaces:
            raise ActstoreError("A conversation is read as written. Leave --normalise-spaces out.")
        self.reads_special_tokens = True
        self._prompts = options.generation_prompt or options.pool == PARTS[PROMPT_END]
        self._template = self._find_template(options.chat_template)
        self.template_sha256 = hashlib.sha256(self._template.encode()).hexdigest()
        added = self.tokenizer.added_tokens_decoder.items()
        self._markers = [id for id, token in added if token.content.strip()]
        # The template decides about start and end tokens, unless the user asks for them.
        opening = []
        with suppress(Exception):
            opening = self._ids([{"role": "user", "content": "a"}], False)[: len(self.prefix)]
        self._opens = options.bos is False
        if self._opens and opening != self.prefix:
            self.prefix = []
        if options.eos is False:
            self.suffix = []

    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]:
        chats = itertools.groupby(sentences, operator.attrgetter("document"))
        return [pieces for _, chat in chats for pieces in self._conversation([*chat])]

    def irregular_space(self, sentence: Sentence) -> None:
        return None

    def _find_template(self, given: object) -> str:
        if isinstance(given, str) and "{" in given:
            return given
        if isinstance(given, str | os.PathLike):
            try:
                return local_path(given).read_text("utf-8")
            except (OSError, UnicodeError) as error:
                raise ActstoreError(
                    f"Cannot read the chat template {given}: {error}. Give a Jinja template, the "
                    "path of a file that holds one, or none."
                ) from None
        try:
            return str(self.tokenizer.get_chat_template())
        except ValueError:
            name = self.tokenizer.name_or_path or "this model"
            raise ActstoreError(
                f"The corpus holds conversations, and the tokenizer of {name} has no default chat "
                f"template. Use an instruction-tuned model, {_REMEDY}"
            ) from None

    def _render(self, messages: Messages, prompt: bool = False) -> str:
        options = {"chat_template": self._template, "add_generation_prompt": prompt}
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))

    def _ids(self, messages: Messages, prompt: bool) -> list[int]:
        options = {"chat_template": self._template, "add_generation_prompt": prompt}
        quiet = {"return_dict": False, "tokenizer_kwargs": {"verbose": False}}
        return list(self.tokenizer.apply_chat_template(messages, **options, **quiet))

    def _conversation(self, chat: list[Sentence]) -> list[Pieces]:
        name = f"the conversation with document_id {chat[0].document} ({chat[0].text[:40]!r})"
        if [s.message and s.message.turn for s in chat] != [*range(len(chat))]:
            raise ActstoreError(
                f"Messages are missing from {name}, so the model cannot read it. Ingest whole "
                "conversations, and choose messages with the --where of `actstore capture`."
            )
        try:
            return self._pieces(chat)
        except Unaligned as cause:
            raise ActstoreError(
                f"The chat template cannot be aligned with {name}: {cause}. Change or leave out "
                f"that conversation, {_REMEDY}"
            ) from None

    def _pieces(self, chat: list[Sentence]) -> list[Pieces]:
        messages = as_messages(chat)
        prompts = self._prompts and messages[-1]["role"] != "assistant"
        try:
            expected = self._ids(messages, prompts)
        except Exception as error:  # templates raise their own, and fail on what they do not expect
            raise Unaligned(f"it failed with {error!r:.200}") from None
        rendering = Rendering(self._render, messages)
        text, last = rendering.text, rendering.places[-1]
        if prompts:
            text = self._render(messages, prompt=True)
            if not text.startswith(rendering.text[: last.end]):
                raise Unaligned("its generation prompt changes the text before it")
        encoded = self._cut([text])
        ids = encoded["input_ids"][0]
        if ids != expected or (self._opens and ids[: len(self.prefix)] != self.prefix):
            raise Unaligned("the tokenizer treats its special tokens otherwise than in its text")
        table = self._table(text, ids, encoded["offset_mapping"][0])
        ends = [*rendering.ends[:-1], shared_length(text, rendering.text)]
        cuts = np.maximum.accumulate(table[:, 2]).searchsorted(ends, "right").tolist()
        ranges = [*map(functools.partial(self._content, table), chat, rendering.places)]
        found, first = [], 0
        for turn, (sentence, (start, stop)) in enumerate(zip(chat, ranges, strict=True)):
            is_last = turn == len(chat) - 1
            limit = len(table) if is_last else ranges[turn + 1][0]
            if stop > limit:
                raise Unaligned(f"one piece covers both message {turn} and the next")
            end = min(max(cuts[turn], stop), limit)
            turn_ids = table[first : limit if is_last else end, 0]
            parts = self._parts(turn_ids, start - first, stop - first, end - first)
            content = table[start:stop] - [0, *[rendering.places[turn].origin] * 2]
            alone = self._align(sentence._replace(before=None), sentence.text, content)
            found.append(_surrounded(alone, turn_ids, start - first, parts))
            first = end
        return found

    def _content(self, table: Array, sentence: Sentence, place: Place) -> tuple[int, int]:
        """The range of pieces that overlap a message's words, or lie within its white space."""
        starts = np.maximum.accumulate(table[:, 1])
        # SentencePiece's bare space claims the next character.
        ends = np.maximum.accumulate(np.where(table[:, 0] == self._space, starts, table[:, 2]))
        first = int(ends.searchsorted(place.start, "right"))
        if place.start == place.end:
            return first, first
        word_start = place.origin + len(sentence.text) - len(sentence.text.lstrip())
        word_end = place.origin + len(sentence.text.rstrip())
        first = max(first, int(starts.searchsorted(place.start)))
        stop = min(int(starts.searchsorted(place.end)), int(ends.searchsorted(place.end, "right")))
        return (
            min(first, int(ends.searchsorted(word_start, "right"))),
            max(stop, int(starts.searchsorted(word_end))),
        )

    def _parts(self, ids: Array, start: int, stop: int, end: int) -> Array:
        """An index into PARTS for each piece of a turn, whose text runs from `start` to `stop`."""
        sizes = start, stop - start, end - stop, len(ids) - end
        parts = np.repeat([HEADER, CONTENT, FOOTER, PROMPT], sizes)
        if start:
            parts[start - 1] = HEADER_END
        if end > stop:
            is_marker = np.isin(ids[stop:end], self._markers)
            parts[stop + is_marker.argmax() if is_marker.any() else end - 1] = TURN_END
        if len(ids) > end:
            parts[-1] = PROMPT_END
        return parts


def _surrounded(content: Pieces, ids: Array, before: int, parts: Array) -> Pieces:
    """The pieces of a turn, of which those from `before` on are a message's `content`."""
    offsets = np.zeros((2, len(ids)), np.int64)
    offsets[:, parts == CONTENT] = content.starts, content.ends
    return Pieces(ids, offsets[0], offsets[1], content.first + before, content.stop + before, parts)
