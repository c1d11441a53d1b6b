"""Tables with a row for each of a tokenizer's pieces, instead of each word."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.ingest.capture.alignment import STATUSES, UNKNOWN, encoded, statuses
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.models.chats import PART_COLUMN, PARTS, ChatTokeniser, tokeniser_for
from actstore.ingest.models.options import Options
from actstore.ingest.models.sentences import OFFSETS, Sentence, in_context, in_conversations
from actstore.ingest.models.tokenisers import Pieces, Tokeniser
from actstore.store.tokens.numbering import CORPUS_PREFIX


def by_word(blocks: Iterable[Block], plain: Tokeniser, options: Options) -> Iterator[Block]:
    """The blocks as they are, once it is known that the model can read them."""
    for number, block in enumerate(blocks):
        if not number:
            tokeniser_for(block.sentences.column_names, plain, options, by_piece=False)
        yield block


def by_piece(blocks: Iterable[Block], plain: Tokeniser, options: Options) -> Iterator[Block]:
    """Give each piece a row, with the annotation of the last word that it overlaps, if any."""
    blocks = iter(blocks)
    first = next(blocks)
    tokeniser = tokeniser_for(first.sentences.column_names, plain, options, by_piece=True)
    blocks, ahead = itertools.tee(itertools.chain([first], blocks))
    if isinstance(tokeniser, ChatTokeniser):
        ahead, tables = itertools.tee(ahead)
        sentences = in_conversations(_sentences(ahead), (block.sentences for block in tables))
    else:
        sentences = in_context(_sentences(ahead), options.context)
    cut, first_token = encoded(sentences, tokeniser), 0
    for block in blocks:
        pieces = [part for _, part in itertools.islice(cut, len(block.sentences))]
        block = _recut(block, pieces, tokeniser, first_token)
        first_token += len(block.tokens)
        yield block


def _sentences(blocks: Iterable[Block]) -> Iterator[Sentence]:
    return itertools.chain.from_iterable(map(_sentences_of, blocks))


def _sentences_of(block: Block) -> Iterator[Sentence]:
    words, offset = block.tokens["word"].to_pylist(), block.tokens["token_id"][0].as_py()
    starts, ends = (np.asarray(block.tokens[name].fill_null(0), np.int64) for name in OFFSETS)
    columns = block.sentences.select(["first_token", "last_token", "document_id", "text"])
    for first, last, document, text in zip(*columns.to_pydict().values(), strict=True):
        rows = slice(first - offset, last + 1 - offset)
        yield Sentence(first, document, words[rows], text, starts[rows], ends[rows])


def _recut(block: Block, cut: list[Pieces], tokeniser: Tokeniser, first_token: int) -> Block:
    sizes = np.array([len(part.ids) for part in cut])
    moved = (
        (part.ids, part.starts, part.ends, part.first + before, part.stop + before)
        for part, before in zip(cut, sizes.cumsum() - sizes, strict=True)
    )
    pieces = Pieces(*map(np.concatenate, zip(*moved, strict=True)))
    sentence_of_word = np.repeat(np.arange(len(cut)), [len(part.first) for part in cut])
    # A word with no piece keeps a row, so that no head or span is left without its word.
    is_bare = pieces.first == pieces.stop
    parts = [part.parts for part in cut if part.parts is not None]
    if parts:  # an empty message needs no row besides the template's
        is_bare &= (
            np.asarray(pc.not_equal(block.tokens["word"], "")) | (sizes == 0)[sentence_of_word]
        )
    bare = np.flatnonzero(is_bare)
    places = pieces.first[bare]
    piece = np.insert(np.arange(len(pieces.ids)), places, -1)
    word = np.insert(_owners(pieces), places, bare)
    members = np.insert(np.repeat(np.arange(len(cut)), sizes), places, sentence_of_word[bare])
    row_of_piece = np.append(np.flatnonzero(piece >= 0), 0)
    first, last = row_of_piece[pieces.first], row_of_piece[pieces.stop - 1]
    first[bare] = last[bare] = np.flatnonzero(piece < 0)
    new = block.renumber(word, first, last, first_token=first_token, members=members)

    of_piece, of_word = (pa.array(index, mask=index < 0) for index in (piece, word))
    status = pa.array(STATUSES).take(statuses(pieces, None))
    columns = {
        "piece": pa.array(tokeniser.spell(pieces.ids), pa.string()).take(of_piece),
        "piece_id": pa.array(pieces.ids).take(of_piece),
        "word_id": block.tokens["token_id"].take(of_word),
        "word_position": block.tokens["position"].take(of_word),
        "n_pieces": pa.array(pieces.stop - pieces.first, pa.int32()).take(of_word),
        "alignment": status.take(of_word),
    }
    is_unknown = np.append(pieces.ids == tokeniser.unknown, False)[piece]
    columns["alignment"] = pc.if_else(is_unknown, STATUSES[UNKNOWN], columns["alignment"])
    if parts:
        columns[PART_COLUMN] = pa.array(PARTS).take(np.concatenate(parts)).take(of_piece)
        of_piece = pc.if_else(columns[PART_COLUMN].is_null(), of_piece, None)  # for the offsets
    tokens = new.tokens.drop_columns(OFFSETS)
    tokens = tokens.rename_columns(
        [CORPUS_PREFIX + name if name.lower() in columns else name for name in tokens.column_names]
    )
    for name, offsets in zip(OFFSETS, (pieces.starts, pieces.ends), strict=True):
        tokens = tokens.append_column(name, pa.array(offsets, pa.int32()).take(of_piece))
    for name, column in columns.items():
        tokens = tokens.append_column(name, column)
    return new._replace(tokens=tokens)


def _owners(pieces: Pieces) -> Array:
    """For each piece the last word that it overlaps, or -1."""
    words, overlapped = pieces.pairs()
    owners = np.full(len(pieces.ids), -1)
    np.maximum.at(owners, overlapped, words)
    return owners
