"""Writing blocks of sentences as a new store."""

from collections.abc import Iterable
from typing import Any

from actstore.ingest.corpus.block import Block
from actstore.store.files import PathLike
from actstore.store.writer import create


def write_tables(blocks: Iterable[Block], out: PathLike, provenance: dict[str, Any]) -> None:
    writer = create(out, provenance=provenance)
    try:
        for block in blocks:
            writer.append(block.tokens, sentences=block.sentences, spans=block.spans)
    except BaseException:
        writer.discard()  # half a corpus is of no use
        raise
    writer.close()
