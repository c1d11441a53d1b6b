"""Cutting sentences into a model's pieces, and finding the pieces of each word."""

import functools
import hashlib
import json
import operator
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, whole_number
from actstore.ingest.models import huggingface, spaces
from actstore.ingest.models.options import Options
from actstore.ingest.models.sentences import Sentence

_ENCODED = ("input_ids", "offset_mapping")
_NO_LIMIT = 10**6  # a tokenizer without a length limit gives a huge one


class Pieces(NamedTuple):
    """The pieces of a sentence's text. Word w has those from first[w] to stop[w]."""

    ids: Array
    starts: Array  # in the text
    ends: Array
    first: Array
    stop: Array
    parts: Array | None = None  # in a chat: 0 for a message's text, or which part of the template

    def pairs(self) -> tuple[Array, Array]:
        """The word and the piece of each overlap between the two, in order of words."""
        counts = self.stop - self.first
        words = np.repeat(np.arange(len(counts)), counts)
        return words, self.stop[words] - counts.cumsum()[words] + np.arange(len(words))


class Tokeniser(ABC):
    prefix: list[int]  # read before each window, but not stored
    suffix: list[int]
    unknown: int | None = None
    padding = 0
    max_length: int | None = None  # that it says its model can read
    reads_special_tokens = False  # where the text spells them
    fingerprint: str | None = None  # equal for tokenisers that cut alike

    @abstractmethod
    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]: ...

    def spell(self, ids: Array) -> list[str | None]:
        return [None] * len(ids)

    def start_token_option(self) -> str:
        """How a user can have a start token read, to follow "capture with"."""
        return "bos= and the id of a start token in Python"


def make_tokeniser(tokenizer: Any, options: Options) -> Tokeniser:
    """Wrap a Hugging Face tokenizer, the name of one, or a function of a sentence's words."""
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = huggingface.load_tokenizer(os.fspath(tokenizer), options)
    if type(tokenizer).__name__ == "MistralCommonBackend":
        raise ActstoreError(
            "A tokenizer of mistral-common gives no character offsets, so its pieces cannot be "
            "aligned with words. Pass its name or folder as tokenizer= instead."
        )
    if huggingface.is_transformer(tokenizer):
        return TextTokeniser(tokenizer, options)
    if not callable(tokenizer):
        raise ActstoreError(
            "This model needs tokenizer=: a Hugging Face tokenizer, or a function from a "
            "sentence's words to their ids, such as lambda words: [vocabulary[w] for w in words]."
        )
    return WordTokeniser(tokenizer, options.bos, options.eos)


class WordTokeniser(Tokeniser):
    """A function from a sentence's words to, for each word, an id or a list of ids."""

    def __init__(
        self, function: Callable[[list[Any]], Any], bos: bool | int, eos: bool | int
    ) -> None:
        self._function = function
        self.prefix, self.suffix = _special("bos", bos, None), _special("eos", eos, None)

    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]:
        return [self._encode(sentence) for sentence in sentences]

    def _encode(self, sentence: Sentence) -> Pieces:
        present = np.flatnonzero([word is not None for word in sentence.words])
        try:
            by_word = [_as_ids(ids) for ids in self._function([sentence.words[w] for w in present])]
            if len(by_word) != len(present):
                raise ValueError(f"it gave {len(by_word)} items for {len(present)} words")
        except Exception as error:
            raise ActstoreError(
                f"The tokenizer failed on the sentence at token {sentence.first_token} "
                f"({sentence.text[:40]!r}): {error!r}. It gets a list of words, and must return "
                "for each an id or a list of ids. Add special tokens with bos= and eos=."
            ) from error
        counts = np.zeros(len(sentence.words), np.int64)
        counts[present] = [len(ids) for ids in by_word]
        ids, stop = np.array([id for ids in by_word for id in ids], np.int64), counts.cumsum()
        starts, ends = sentence.starts.repeat(counts), sentence.ends.repeat(counts)
        return Pieces(ids, starts, ends, stop - counts, stop)


def _as_ids(item: Any) -> list[int]:
    item = item.tolist() if hasattr(item, "tolist") else item
    if item is None or isinstance(item, list | tuple):
        return [operator.index(id) for id in item or ()]
    return [operator.index(item)]


@functools.lru_cache(2)
def _read_rules(saved: str) -> tuple[str, re.Pattern[str]]:
    """A tokenizer's fingerprint, and the pattern of its special tokens, from its JSON."""
    rules = json.loads(saved)
    cutting = [rules[key] for key in ("normalizer", "pre_tokenizer", "model", "added_tokens")]
    spellings = [token["content"] for token in rules["added_tokens"] if token["special"]]
    pattern = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
    return hashlib.sha256(json.dumps(cutting).encode()).hexdigest(), pattern


class TextTokeniser(Tokeniser):
    """A Hugging Face tokenizer. It reads the text, and pieces meet words by their offsets."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        bos, eos = options.bos, options.eos
        if not tokenizer.is_fast:
            raise ActstoreError(
                f"{type(tokenizer).__name__} gives no character offsets, so its pieces cannot be "
                "aligned with words. Pass a function of the words as tokenizer= in Python."
            )
        self.tokenizer, self.size = tokenizer, len(tokenizer)
        sample = tokenizer("a", return_special_tokens_mask=True)
        content = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
        if not len(content):
            raise ActstoreError(
                f"The tokenizer of {tokenizer.name_or_path} has no vocabulary. Save it beside "
                "the model, or name one with --tokenizer."
            )
        ids = sample["input_ids"]
        if bos is True and not content[0] and tokenizer.bos_token_id is None:
            raise ActstoreError(
                f"The tokenizer names no bos token. Leave --bos out, or capture with "
                f"{self.start_token_option()}."
            )
        self.prefix = ids[: content[0]] or _special("bos", bos, tokenizer.bos_token_id)
        self.suffix = ids[content[-1] + 1 :] or _special("eos", eos, tokenizer.eos_token_id)
        self._specials = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id}
        self.unknown = tokenizer.unk_token_id
        self._space = tokenizer.backend_tokenizer.token_to_id("\u2581")
        self.padding = tokenizer.pad_token_id or 0
        if tokenizer.model_max_length < _NO_LIMIT:
            self.max_length = tokenizer.model_max_length
        self.fingerprint, self._spelling = _read_rules(tokenizer.backend_tokenizer.to_str())
        self.reads_special_tokens = options.special_tokens
        self._normalises = options.normalise_spaces

    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]:
        texts = [_with_neighbours(sentence) for sentence in sentences]
        read = [*map(spaces.normalise, texts)] if self._normalises else texts
        encoded = self._cut(read)
        aligned = []
        for index, sentence in enumerate(sentences):
            table = self._table(read[index], *(encoded[key][index] for key in _ENCODED))
            if read[index] != texts[index]:
                table[:, 1:] = spaces.original_offsets(texts[index], table[:, 1:])
            aligned.append(self._align(sentence, texts[index], table))
        return aligned

    def spell(self, ids: Array) -> list[str | None]:
        return self.tokenizer.convert_ids_to_tokens(ids.tolist())

    def texts(self, ids: Array) -> list[str]:
        """The text of each piece, with any space before it. Part of a character is spelled."""
        before = self._cut(["a"])["input_ids"][0]  # alone, a piece may lose its space
        decode = self.tokenizer.backend_tokenizer.decode
        start = decode(before, False)
        texts = (decode([*before, id], False).removeprefix(start) for id in ids.tolist())
        return [
            spelled or "" if "\ufffd" in text else text
            for text, spelled in zip(texts, self.spell(ids), strict=True)
        ]

    def start_token_option(self) -> str:
        if self.tokenizer.bos_token_id is not None:
            return "--bos"
        if (eos := self.tokenizer.eos_token_id) is not None:
            token = self.tokenizer.eos_token
            return f"bos={eos} in Python or --bos-id {eos} (its end token, {token})"
        return f"{super().start_token_option()}, or --bos-id and that id"

    def split_special_token(self, sentence: Sentence) -> re.Match[str] | None:
        """The first special token that the sentence spells, if it is read as text."""
        return None if self.reads_special_tokens else self._spelling.search(sentence.text)

    def irregular_space(self, sentence: Sentence) -> re.Match[str] | None:
        """The sentence's first irregular space, if such spaces change its pieces."""
        text = sentence.lead + sentence.text
        if self._normalises or not (match := spaces.IRREGULAR.search(text)):
            return None
        as_written, regular = self._cut([text, spaces.IRREGULAR.sub(" ", text)])["input_ids"]
        return None if as_written == regular else match

    def _cut(self, texts: list[str]) -> Any:
        return self.tokenizer(
            texts,
            add_special_tokens=False,
            return_attention_mask=False,
            return_offsets_mapping=True,
            split_special_tokens=not self.reads_special_tokens,
            verbose=False,
        )

    def _table(self, text: str, ids: list[int], offsets: list[Any]) -> Array:
        """[piece, 3], with each piece's id, start and end."""
        pieces = [(id, *span) for id, span in zip(ids, offsets, strict=True)]
        if not (self.reads_special_tokens or self._specials.isdisjoint(ids)):
            pieces = [part for piece in pieces for part in self._as_text(piece, text)]
        return np.array(pieces, np.int64).reshape(-1, 3)

    def _align(self, sentence: Sentence, text: str, table: Array) -> Pieces:
        """Find each word's pieces in `table`, which covers the sentence and its neighbours."""
        lead, size = len(sentence.lead), len(sentence.text)
        if lead:
            table = table[~_precede(table, text, lead - 1)]
        if lead + size < len(text):
            table = table[_precede(table, text, lead + size)]
        # SentencePiece's bare space claims the next word's first character.
        table[:, 2] = np.where(table[:, 0] == self._space, table[:, 1], table[:, 2])
        starts, ends = np.maximum.accumulate((table[:, 1:] - lead).clip(0, size)).T
        first = ends.searchsorted(sentence.starts, "right")
        stop = np.maximum(starts.searchsorted(sentence.ends), first)
        is_word = sentence.starts < sentence.ends
        if self._normalises:  # a word that is only spaces must not take its neighbour's piece
            is_word &= np.array(
                [bool((w or "").strip(spaces.SPACES)) for w in sentence.words], bool
            )
        return Pieces(table[:, 0], starts, ends, first, np.where(is_word, stop, first))

    def _as_text(self, piece: tuple[int, ...], text: str) -> list[tuple[int, ...]]:
        """Spell out a special token, since SentencePiece matches </s> even when asked not to."""
        id, start, end = piece
        if id not in self._specials:
            return [piece]
        places = [place for place in range(start, end) if not text[place].isspace()]
        return [(self.tokenizer.convert_tokens_to_ids(text[p]), p, p + 1) for p in places]


def _with_neighbours(sentence: Sentence) -> str:
    """The text and enough of its document that it is cut as it would be there."""
    text = sentence.lead + sentence.text
    return f"{text} {sentence.after}" if sentence.after and text[-1:].isspace() else text


def _precede(table: Array, text: str, joint: int) -> Array:
    """Which pieces go to the sentence before the space at `joint`, which joins two."""
    starts, ends = table[:, 1:].T
    gap_start, gap_end = len(text[:joint].rstrip()), len(text) - len(text[joint:].lstrip())
    # Some tokenizers trim the offsets of a blank piece to an empty range at its end.
    begins_before = (starts < joint) | (ends <= joint)
    return (starts < gap_start) | (begins_before & (ends <= gap_end))


def _special(name: str, wanted: bool | int, default: int | None) -> list[int]:
    if wanted is False:
        return []
    if wanted is not True:
        return [whole_number(name, wanted, 0)]
    if default is None:
        raise ActstoreError(f"The tokenizer names no {name} token. Give its id: {name}=1, say.")
    return [default]
