"""Writing blocks of sentences as a new store."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from actstore.ingest.corpus.tables.block import Block
from actstore.store.write.destination import Destination
from actstore.store.write.writer import Writer


def write_tables(blocks: Iterable[Block], out: Path, provenance: dict[str, Any]) -> None:
    """Write a store in one commit, since half a corpus is of no use."""
    writer = Writer(Destination(out, overwrite=False), "float32", provenance, whole=True)
    try:
        for block in blocks:
            writer.append(block.tokens, sentences=block.sentences, spans=block.spans)
        writer.close()
    finally:
        writer.discard()
