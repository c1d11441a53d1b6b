"""Showing how a corpus was understood, before any store is made."""

from collections.abc import Iterable

import pyarrow as pa

from actstore.common.errors import inert
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables.views import View

SENTENCES = 5
WIDTH = 300  # characters of each

_BUILT_IN = {"token_id", "document_id", "sentence_id", "position", "split", "source", "line"}
_BUILT_IN |= {"char_start", "char_end", "first_token", "last_token"}


def preview(corpus: Corpus, view: View, where: str | None) -> str:
    """The format, the roles, the counts, the columns and the first sentences, line by line."""
    blocks = corpus.blocks(view, where)
    first = next(blocks)
    documents = sentences = tokens = spans = longest = 0
    for block in (block for part in ([first], blocks) for block in part):
        documents = block.sentences["document_id"][-1].as_py() + 1
        ends = zip(
            *(block.sentences[n].to_pylist() for n in ("first_token", "last_token")), strict=True
        )
        longest = max(longest, *(last - start + 1 for start, last in ends))
        sentences += len(block.sentences)
        tokens += len(block.tokens)
        spans += len(block.spans)
    facts = corpus.understood() | {
        "counts": f"documents {documents:,}, sentences {sentences:,}, tokens {tokens:,}, "
        f"spans {spans:,}",
        "longest": f"{longest:,} tokens",
        "token columns": _columns(first.tokens),
        "sentence columns": _columns(first.sentences),
    }
    width = max(map(len, facts))
    lines = [f"{name:{width}}  {value}" for name, value in facts.items()]
    for row in first.sentences[:SENTENCES].to_pylist():
        symbols = first.tokens[view.symbol_column][row["first_token"] : row["last_token"] + 1]
        lines += ["", f"{row['source']}:{row['line']}", _clipped([row["text"]])]
        lines.append(_clipped(symbols.to_pylist()))
    return "\n".join(map(inert, lines))


def _columns(table: pa.Table) -> str:
    """The names and types of the columns that come from the corpus and have a value."""
    return ", ".join(
        f"{field.name} ({field.type})"
        for field, column in zip(table.schema, table.columns, strict=True)
        if field.name not in _BUILT_IN and (field.name != "pos" or column.null_count < len(column))
    )


def _clipped(parts: Iterable[str]) -> str:
    text = " | ".join(parts)
    return "  " + (text if len(text) <= WIDTH else text[:WIDTH] + "...")
