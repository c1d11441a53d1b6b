"""Many sentences as columns, before the corpus's schema is known."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.ingest.corpus.files.rows import by_field
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.tables.block import span_table
from actstore.ingest.corpus.tables.forest import Forest


class Batch:
    """Sentences, each with its document id, split and source, as columns. Ids count from 0."""

    def __init__(self, rows: list[tuple[Sentence, int, str, str]]) -> None:
        sentences, documents, splits, sources = zip(*rows, strict=True)
        self.sentences = pa.table(
            {
                "sentence_id": np.arange(len(sentences)),
                "document_id": documents,
                "split": splits,
                "text": [s.text for s in sentences],
                "source": sources,
                "line": [s.line for s in sentences],
            }
        )
        self.starts = np.cumsum([0, *(len(s.words) for s in sentences)])
        self.words = pa.array(_joined(s.words for s in sentences), pa.string())
        self.offsets = {
            "char_start": pa.array(_joined(s.starts for s in sentences), pa.int32()),
            "char_end": pa.array(_joined(s.ends for s in sentences), pa.int32()),
        }
        self.tokens = {
            field: _joined(s.tokens.get(field) or [None] * len(s.words) for s in sentences)
            for field in dict.fromkeys(field for s in sentences for field in s.tokens)
        }
        self.labels = by_field([s.labels for s in sentences])
        self.spans = span_table(_spans(sentences, self.starts.tolist()))
        trees = [s.tree for s in sentences if s.tree]
        self.forest = Forest(trees) if trees else None


def _joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def _spans(sentences: Iterable[Sentence], starts: list[int]) -> Iterator[dict[str, Any]]:
    for number, (sentence, start) in enumerate(zip(sentences, starts, strict=False)):
        for kind, label, first, last, full_label in sentence.spans:
            names = {"kind": kind, "label": label, "full_label": full_label or label}
            ends = {"first_token": start + first, "last_token": start + last}
            yield {"sentence_id": number, **names, **ends}
