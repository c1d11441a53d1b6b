"""Where a Hugging Face tokenizer begins a word, which need not be where a row begins."""

from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.ingest.models.tokenisers import TextTokeniser

SPACE_MARKS = ("\u0120", "\u2581", " ")  # of byte-level BPE, of SentencePiece, and unchanged


class Boundaries(NamedTuple):
    """Masks over the ids of a vocabulary."""

    spaced: Array  # pieces that begin with a space
    special: Array  # the end token and its like, but not the one for unknown text
    known: Array  # a model may have more logits than there are pieces


def boundaries(tokeniser: TextTokeniser, width: int) -> Boundaries | None:
    """Which of `width` ids end the word before them. None if no piece holds the space before it."""
    tokenizer = tokeniser.tokenizer
    later = tokenizer.tokenize("a a")[1:]
    mark = next((m for m in SPACE_MARKS if any(piece.startswith(m) for piece in later)), None)
    if mark is None:
        return None
    vocabulary = tokenizer.get_vocab()
    spaced = [id for piece, id in vocabulary.items() if piece.startswith((mark, " "))]
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    special = (special - {tokeniser.unknown}) | {tokenizer.eos_token_id, tokenizer.bos_token_id}
    sets = spaced, [*special - {None}], [*vocabulary.values()]
    return Boundaries(*(np.isin(np.arange(width), ids) for ids in sets))


def word_ends(tokeniser: TextTokeniser, ids: Array) -> Array:
    """For each piece, the position after the last piece of its word.

    Words are those that the tokenizer's first step makes, or else those between white space.
    """
    from tokenizers import decoders, pre_tokenizers

    backend = tokeniser.tokenizer.backend_tokenizer
    splitter = backend.pre_tokenizer
    if splitter is None or len(splitter.pre_tokenize_str("a a")) < 2:
        splitter = pre_tokenizers.WhitespaceSplit()
    stream = decoders.DecodeStream(skip_special_tokens=False)
    texts = [stream.step(backend, id) or "" for id in ids.tolist()]  # part of a character has none
    starts = np.cumsum([0, *map(len, texts[:-1])])
    ends = [end for _, (_, end) in splitter.pre_tokenize_str("".join(texts))]
    words = np.searchsorted(ends, starts, "right")
    return words.searchsorted(words, "right")
