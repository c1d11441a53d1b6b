"""Spans from elsewhere, placed on the tokens of a store. What does not fit is never moved."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.ingest.corpus.block import span_table
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.files import File
from actstore.ingest.corpus.user_tables import read_table
from actstore.ingest.corpus.views import get_view
from actstore.store.errors import ActstoreError, warn
from actstore.store.reader import Store
from actstore.store.sentences import Run, runs

# The ways to say where a span lies. The last two also need a sentence_id.
ADDRESSES = (
    ("first_token", "last_token"),
    ("first_position", "last_position"),
    ("char_start", "char_end"),
)
_NEEDS = (
    "A table of spans needs `label`, and first_token and last_token, or sentence_id with "
    "first_position and last_position or with char_start and char_end."
)

Placed = tuple[pa.Table, list[str]]  # rows for `spans`, and what did not fit


def from_path(store: Store, path: Path, kind: str | None, skip_bad: bool) -> Placed:
    """From a table of spans, or from a corpus that has spans."""
    file = File(path)
    if path.is_file() and (file.is_parquet or "label" in file.preview().lstrip().split("\n")[0]):
        table = read_table(path)
        names = table.schema.names
        if _address(names) or not {"text", "tokens"} & set(names):
            return from_table(
                store, pa.table(table.scanner().to_reader()) if file.is_parquet else table, kind
            )
    return _from_corpus(store, Corpus(path, skip_bad=skip_bad), kind)


def new_only(store: Store, spans: pa.Table) -> pa.Table:
    """Leave out those that the store has, so that adding a file twice counts nothing twice."""
    keys = ["kind", "label", *ADDRESSES[0]]
    if not set(keys) <= set(store.schema("spans").names):
        return spans
    old = store.table("spans").read(keys).cast(spans.select(keys).schema)
    pairs = (t.group_by(keys[:2]).aggregate([]) for t in (old, spans))
    both = pa.Table.join(*pairs, "label", join_type="inner", right_suffix="_new")
    for row in both.filter(pc.field("kind") != pc.field("kind_new"))[:1].to_pylist():
        warn(
            f"The label {row['label']!r} now belongs to spans of the kinds {row['kind']!r} and "
            f"{row['kind_new']!r}, and span_depth counts both. Tell them apart by spans.kind."
        )
    new = spans.join(old, keys, join_type="left anti")
    return new.sort_by([("first_token", "ascending"), ("depth", "ascending")])


def _from_corpus(store: Store, corpus: Corpus, kind: str | None) -> Placed:
    """A sentence meets the one in the store with just the same words; repeats meet in order."""
    given = _by_words(corpus)
    if not any(own for copies in given.values() for _, own in copies):
        raise ActstoreError(f"The file is read as {corpus.format}, and has no spans. {_NEEDS}")
    found: defaultdict[tuple[str, ...], list[tuple[Any, list[int]]]] = defaultdict(list)
    for first, key, rows in runs(store, ["word"]):
        tokens = [first + row for row, word in enumerate(rows["word"]) if word is not None]
        if (words := tuple(rows["word"][token - first] for token in tokens)) in given:
            found[words].append((key["sentence_id"], tokens))
    spans, faults = [], []
    for words, copies in given.items():
        targets, (place, first_spans) = found[words], copies[0]
        alike = all(own == first_spans for _, own in copies)
        if len(targets) != len(copies) and not (alike and 0 < len(targets) < len(copies)):
            why = f"{len(targets)} times, not {len(copies)}" if targets else "nowhere"
            faults.append(f"{place}: the store has {' '.join(words)[:60]!r} {why}")
            continue
        for (sentence, tokens), (_, own) in zip(targets, copies, strict=False):
            for span in own:
                ends = {name: tokens[span[name]] for name in ADDRESSES[0]}
                spans.append(span | ends | {"sentence_id": sentence, "kind": kind or span["kind"]})
    return span_table(spans), faults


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
            own = [s | {n: s[n] - first for n in ADDRESSES[0]} for s in spans[row["sentence_id"]]]
            key = tuple(words[first - offset : last + 1 - offset])
            given[key].append((f"{row['source']}:{row['line']}", own))
    return given


def _address(columns: list[str]) -> tuple[str, str] | None:
    """Which columns of a table say where its spans lie, if it is a table of spans."""
    usable = ADDRESSES if "sentence_id" in columns else ADDRESSES[:1]
    return next((pair for pair in usable if {*pair, "label"} <= set(columns)), None)


def from_table(store: Store, table: pa.Table, kind: str | None) -> Placed:
    address = _address(table.column_names)
    if address is None:
        raise ActstoreError(f"The spans have the columns {table.column_names}. {_NEEDS}")
    wanted = ["word"] * ("text" in table.column_names)
    wanted += address if address == ADDRESSES[2] else ["token_id"]
    sentences, waiting = runs(store, wanted), defaultdict(list)
    for sentence, row in zip(
        _sentence_ids(store, table), enumerate(table.to_pylist(), 1), strict=True
    ):
        waiting[sentence].append(row)
    spans, faults = [], {}
    for run in _distinct(sentences):
        for number, row in waiting.pop(run.key["sentence_id"], []):
            try:
                spans.append(
                    _place(row, address, run) | {"kind": kind or row.get("kind") or "span"}
                )
            except ValueError as error:
                faults[number] = str(error)
    faults |= {n: "it is in no sentence of the store" for rows in waiting.values() for n, _ in rows}
    return span_table(spans), [f"row {number}: {faults[number]}" for number in sorted(faults)]


def _sentence_ids(store: Store, table: pa.Table) -> list[Any]:
    if "sentence_id" in table.column_names:
        return table["sentence_id"].to_pylist()
    known = store.table("tokens").read(["sentence_id"])[0]
    firsts = [n if n in range(len(known)) else None for n in table["first_token"].to_pylist()]
    return known.take(pa.array(firsts, pa.int64())).to_pylist()


def _distinct(sentences: Iterator[Run]) -> Iterator[Run]:
    seen = set()
    for run in sentences:
        if run.key["sentence_id"] in seen:
            raise ActstoreError(
                "Spans need a sentence_id that counts over the whole store, and this store's "
                "starts again in each document. Write it with such ids."
            )
        seen.add(run.key["sentence_id"])
        yield run


def _place(row: dict[str, Any], address: tuple[str, str], run: Run) -> dict[str, Any]:
    start, end = (row[name] for name in address)
    if not all(isinstance(n, int | float) and n % 1 == 0 for n in (start, end)):
        raise ValueError(f"{start!r} and {end!r} are not both whole numbers")
    if address == ADDRESSES[2]:
        starts, ends = (np.flatnonzero(np.equal(run.rows[n], row[n])) for n in address)
        if not len(starts) or not len(ends):
            raise ValueError(f"characters {start} to {end} do not start and end with a word")
        first, last = int(starts[0]), int(ends[-1])
    else:
        first, last = (int(n) - run.first_token * (address == ADDRESSES[0]) for n in (start, end))
    if not 0 <= first <= last < len(next(iter(run.rows.values()))):
        raise ValueError(f"{start} to {end} is no range inside sentence {run.key['sentence_id']}")
    if row["label"] is None:
        raise ValueError("it has no label")
    if row.get("text") is not None:
        words = " ".join(filter(None, run.rows["word"][first : last + 1]))
        if "".join(words.split()) != "".join(str(row["text"]).split()):
            raise ValueError(f"its text is {row['text']!r}, where the store has {words!r}")
    return {
        "sentence_id": run.key["sentence_id"],
        "label": str(row["label"]),
        "full_label": str(row.get("full_label") or row["label"]),
        "first_token": run.first_token + first,
        "last_token": run.first_token + last,
    }
