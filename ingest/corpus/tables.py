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
            tokens, sentences, spans = (
                {name: table[name].combine_chunks() for name in table.column_names}
                for table in block
            )
            writer.append(tokens, sentences=sentences, spans=spans)
    except BaseException:
        writer.discard()  # half a corpus is of no use
        raise
    writer.close()
