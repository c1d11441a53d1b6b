"""Cutting sentences into a model's pieces, and finding the pieces of each word."""

import hashlib
import json
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from actstore.ingest.models.options import Options
from actstore.ingest.models.sentences import Sentence
from actstore.store.errors import ActstoreError, whole_number
from actstore.store.layer import Array


class Pieces(NamedTuple):
    """A sentence's pieces, without special tokens. Word w has those from first[w] to stop[w]."""

    ids: Array
    starts: Array  # in the text
    ends: Array
    first: Array
    stop: Array


class Tokeniser(ABC):
    prefix: list[int]  # read before each window, but not stored
    suffix: list[int]
    unknown: int | None = None
    padding = 0
    fingerprint: str | None = None  # equal for tokenisers that cut alike

    @abstractmethod
    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]: ...

    def spell(self, ids: Array) -> list[str | None]:
        return [None] * len(ids)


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


class TextTokeniser(Tokeniser):
    """A Hugging Face tokenizer. It reads the text, and pieces meet words by their offsets."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        bos, eos = options.bos, options.eos
        if not tokenizer.is_fast:
            raise ActstoreError(
                f"{type(tokenizer).__name__} gives no character offsets, so its pieces cannot be "
                "aligned with words. Pass a function of the words as tokenizer= in Python."
            )
        self._tokenizer = tokenizer
        sample = tokenizer("a", return_special_tokens_mask=True)
        content = np.flatnonzero(np.equal(sample["special_tokens_mask"], 0))
        if not len(content):
            raise ActstoreError(
                f"The tokenizer of {tokenizer.name_or_path} has no vocabulary. Save it beside "
                "the model, or name one with --tokenizer."
            )
        ids = sample["input_ids"]
        self.prefix = ids[: content[0]] or _special("bos", bos, tokenizer.bos_token_id)
        self.suffix = ids[content[-1] + 1 :] or _special("eos", eos, tokenizer.eos_token_id)
        self._specials = {*tokenizer.all_special_ids} - {tokenizer.unk_token_id}
        self.unknown = tokenizer.unk_token_id
        self._space = tokenizer.backend_tokenizer.token_to_id("\u2581")
        self.padding = tokenizer.pad_token_id or 0
        rules = json.loads(tokenizer.backend_tokenizer.to_str())
        cutting = [rules[key] for key in ("normalizer", "pre_tokenizer", "model", "added_tokens")]
        self.fingerprint = hashlib.sha256(json.dumps(cutting).encode()).hexdigest()

    def encode(self, sentences: Sequence[Sentence]) -> list[Pieces]:
        # A sentence inside a document is cut as it would be there: after a word and a space.
        leads = [f"{sentence.before} " if sentence.before else "" for sentence in sentences]
        encoded = self._tokenizer(
            [lead + sentence.text for lead, sentence in zip(leads, sentences, strict=True)],
            add_special_tokens=False,
            return_attention_mask=False,
            return_offsets_mapping=True,
            split_special_tokens=True,
            verbose=False,
        )
        each = zip(sentences, leads, encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [self._align(*arguments) for arguments in each]

    def spell(self, ids: Array) -> list[str | None]:
        return self._tokenizer.convert_ids_to_tokens(ids.tolist())

    def _align(self, sentence: Sentence, lead: str, ids: list[int], offsets: list[Any]) -> Pieces:
        pieces = [(id, *span) for id, span in zip(ids, offsets, strict=True)]
        if not self._specials.isdisjoint(ids):
            text = lead + sentence.text
            pieces = [part for piece in pieces for part in self._as_text(piece, text)]
        table = np.array(pieces, np.int64).reshape(-1, 3)
        # SentencePiece's bare space claims the next word's first character.
        table[:, 2] = np.where(table[:, 0] == self._space, table[:, 1], table[:, 2])
        table = table[table[:, 1] >= len(lead) - 1]
        starts, ends = np.maximum.accumulate(np.maximum(table[:, 1:] - len(lead), 0)).T
        first = ends.searchsorted(sentence.starts, "right")
        stop = np.maximum(starts.searchsorted(sentence.ends), first)
        is_word = sentence.starts < sentence.ends
        return Pieces(table[:, 0], starts, ends, first, np.where(is_word, stop, first))

    def _as_text(self, piece: tuple[int, ...], text: str) -> list[tuple[int, ...]]:
        """A SentencePiece vocabulary matches a literal </s> even when asked not to."""
        id, start, end = piece
        if id not in self._specials:
            return [piece]
        places = [place for place in range(start, end) if not text[place].isspace()]
        return [(self._tokenizer.convert_tokens_to_ids(text[p]), p, p + 1) for p in places]


def _special(name: str, wanted: bool | int, own: int | None) -> list[int]:
    if wanted is False:
        return []
    if wanted is not True:
        return [whole_number(name, wanted, 0)]
    if own is None:
        raise ActstoreError(f"The tokenizer names no {name} token. Give its id: {name}=1, say.")
    return [own]
