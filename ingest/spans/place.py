"""Spans from elsewhere, placed on the tokens of a store. What does not fit is never moved."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import local_path
from actstore.common.mismatches import report_mismatches
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.files.dialect import first_row
from actstore.ingest.corpus.files.json_files import json_records
from actstore.ingest.corpus.files.parquet import parquet_records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.files.user_tables import as_table, read_table
from actstore.ingest.corpus.readers.formats import FORMATS, detect
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.roles import TEXT_FIELDS, WORD_NAMES, find_field
from actstore.ingest.corpus.tables.block import span_table
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.spans.tables import (
    BY_CHARACTER,
    BY_POSITION,
    BY_TOKEN,
    NEEDS,
    Placed,
    from_table,
    identity,
)
from actstore.store.reader import Store
from actstore.store.tokens.words import has_pieces, sentence_words


def place_spans(
    store: Store, source: Any, kind: str | None, on: Sequence[str], skip_bad: bool
) -> pa.Table:
    """The spans of a file or a table, as rows of `spans` that the store does not have yet."""
    if not isinstance(source, str | os.PathLike):
        placed, faults = from_table(store, as_table(source, "spans"), kind, on)
    elif (path := local_path(source)).is_file() and _is_table(file := File(path)):
        table = read_table(path)
        placed, faults = from_table(store, table.to_table() if file.is_parquet else table, kind, on)
    else:
        placed, faults = _from_corpus(store, Corpus(path, skip_bad=skip_bad), kind)
    report_mismatches("the source of the spans", faults, len(faults), skip_bad)
    return _new_spans(store, placed)


def _is_table(file: File) -> bool:
    """Whether a file is a table with a span in each row, and not a corpus that has spans."""
    format = detect(file, Options()) or "text"
    names = first_row(file.preview())[1]
    if read := {"jsonl": json_records, "parquet": parquet_records}.get(format):
        names = list(next((item[1] for item in read(file) if isinstance(item[1], dict)), {}))
    names = [name.lower() for name in names]
    has_words = find_field(names, WORD_NAMES) is not None
    offsets = [] if has_words else [BY_CHARACTER, ("start", "end")]  # a word has them too
    if any(set(pair) <= set(names) for pair in (BY_TOKEN, BY_POSITION, *offsets)):
        return True
    if read:
        return not (has_words or any(name in names for name in TEXT_FIELDS))
    return format == "csv" and not FORMATS[format].holds_sentences(file.preview(), Options())


def _new_spans(store: Store, spans: pa.Table) -> pa.Table:
    """The spans that the store lacks, so that adding a file twice counts nothing twice."""
    keys = ["kind", "label", *BY_TOKEN]
    if not set(keys) <= set(store.schema("spans").names):
        return spans
    old = store.table("spans").read(keys).cast(spans.select(keys).schema)
    pairs = (t.group_by(keys[:2]).aggregate([]) for t in (old, spans))
    both = pa.Table.join(*pairs, "label", join_type="inner", right_suffix="_new")
    if clashes := both.filter(pc.field("kind") != pc.field("kind_new")).to_pylist():
        row = clashes[0]
        warn(
            f"The label {row['label']!r} now belongs to spans of the kinds {row['kind']!r} and "
            f"{row['kind_new']!r}, and span_depth counts both. Tell them apart by spans.kind."
        )
    stored = old.filter(pc.is_in(old["kind"], spans["kind"].unique())).to_pylist()
    known = {identity(span) for span in stored}
    new = [span for span in spans.to_pylist() if identity(span) not in known]
    before = span_table(stored)["depth"]
    every = span_table([*stored, *new])
    is_new = every["sentence_id"].is_valid()  # it was not read for the others
    if count := pc.sum(pc.not_equal(every.filter(pc.invert(is_new))["depth"], before)).as_py():
        warn(
            f"{count:,} stored spans now lie inside added ones of their kind. Their column depth "
            "stays as it was, while span_depth counts all spans."
        )
    return every.filter(is_new)


def _from_corpus(store: Store, corpus: Corpus, kind: str | None) -> Placed:
    """A corpus's spans, on the stored sentences with the same words. Repeats pair in order."""
    given = _by_words(corpus)
    if not any(spans for copies in given.values() for _, spans in copies):
        raise ActstoreError(f"The file is read as {corpus.format}, and has no spans. {NEEDS}")
    found = _matching_sentences(store, given.keys())
    spans, faults = [], []
    for words, copies in given.items():
        targets, (place, first_spans) = found[words], copies[0]
        alike = all(copy_spans == first_spans for _, copy_spans in copies)
        if len(targets) != len(copies) and not (alike and 0 < len(targets) < len(copies)):
            why = f"{len(targets)} times, not {len(copies)}" if targets else "nowhere"
            faults.append(f"{place}: the store has {' '.join(words)[:60]!r} {why}")
            continue
        for (sentence, firsts, lasts), (_, copy_spans) in zip(targets, copies, strict=False):
            for span in copy_spans:
                first, last = firsts[span["first_token"]], lasts[span["last_token"]]
                ends = {"first_token": first, "last_token": last}
                spans.append(span | ends | {"sentence_id": sentence, "kind": kind or span["kind"]})
    return span_table(spans), faults


def _matching_sentences(
    store: Store, given: Collection[tuple[str, ...]]
) -> defaultdict[tuple[str, ...], list[tuple[Any, list[int], list[int]]]]:
    """The sentences that have these words: their ids, and each word's first and last token."""
    found, by_word = defaultdict(list), defaultdict(list)
    if has_pieces(store):
        for words in given:
            for place, word in enumerate(words):
                by_word[len(words), place, word].append(words)
    for (first, key, _), stored, _ in sentence_words(store):
        spelt = tuple(word.text or "" for word in stored)
        matches = [spelt] if spelt in given else []
        if not matches and any(word.hidden for word in stored):  # its spelling is only inferred
            seen = [
                (place, word.text or "") for place, word in enumerate(stored) if not word.hidden
            ]
            candidates = min((by_word.get((len(stored), *pair), []) for pair in seen), key=len)
            matches = [words for words in candidates if all(words[n] == word for n, word in seen)]
        if len(matches) == 1:
            firsts, lasts = [first + w.first for w in stored], [first + w.last for w in stored]
            found[matches[0]].append((key["sentence_id"], firsts, lasts))
    return found


def _by_words(corpus: Corpus) -> dict[tuple[str, ...], list[tuple[str, list[dict[str, Any]]]]]:
    """Each copy of a sentence: its place, and its spans with tokens counted from its start."""
    given = defaultdict(list)
    for block in corpus.blocks(get_view("words")):
        words, offset = block.tokens["word"].to_pylist(), block.tokens["token_id"][0].as_py()
        spans = defaultdict(list)
        for span in block.spans.to_pylist():
            spans[span.pop("sentence_id")].append(span)
        for row in block.sentences.to_pylist():
            first, last = row["first_token"], row["last_token"]
            local = [s | {n: s[n] - first for n in BY_TOKEN} for s in spans[row["sentence_id"]]]
            key = tuple(words[first - offset : last + 1 - offset])
            given[key].append((f"{row['source']}:{row['line']}", local))
    return given
