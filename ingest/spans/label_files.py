"""Files with a line of labels for each sentence, as NeuroX reads them."""

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.common.mismatches import report_mismatches
from actstore.ingest.corpus.files.column_types import CellType
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.text import split_at_spaces
from actstore.store.reader import Store
from actstore.store.tokens.words import sentence_words


def label_columns(store: Store, files: Any, skip_bad: bool) -> dict[str, pa.Array]:
    """A value for every token, for each name in a mapping from names to files."""
    if not isinstance(files, Mapping) or not all(
        isinstance(path, str | os.PathLike) for path in files.values()
    ):
        raise ActstoreError(
            "Give labels a column's name and a file, as {'tag': 'labels.txt'} (--labels NAME=FILE)."
        )
    return {name: _column(store, name, File(local_path(p)), skip_bad) for name, p in files.items()}


def _column(store: Store, name: str, file: File, skip_bad: bool) -> pa.Array:
    numbered = enumerate(map(split_at_spaces, file.lines()), 1)
    lines = ((number, labels) for number, labels in numbered if labels)
    cells: list[str] = []
    faults, sentences, missing = [], 0, 0
    for sentence in sentence_words(store):
        number, labels = next(lines, (0, []))
        sentences, missing = sentences + 1, missing + (not labels)
        if len(labels) != len(sentence.words):
            words = " ".join(word.text or "" for word in sentence.words)
            faults.append(
                f"line {number} has {len(labels)} labels, but sentence "
                f"{sentence.run.key['sentence_id']} has {len(sentence.words)} words: {words[:60]!r}"
            )
            labels = [""] * len(sentence.words)
        cells += ["" if place is None else labels[place] for place in sentence.owners]
    if (count := sentences - missing + sum(1 for _ in lines)) != sentences:
        raise ActstoreError(
            f"{file.path} has {count:,} lines of labels, but the store has {sentences:,} "
            "sentences. Nothing was added. Give a line for each, in the store's order."
        )
    try:
        report_mismatches(str(file.path), faults, len(faults), skip_bad)
    except ActstoreError as error:
        raise ActstoreError(
            f"{error} If the text was tokenised already, ingest it with --pretokenized."
        ) from None
    values, column = pa.array(cells, pa.string()), CellType(name)
    column.observe(values)
    column.settle(".", file.path)
    return column.array(values)
