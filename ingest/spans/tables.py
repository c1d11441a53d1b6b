"""A table with a span in each row, placed on the tokens of a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError, unknown, warn
from actstore.ingest.corpus.readers.roles import LABEL_FIELDS, find_field
from actstore.ingest.corpus.tables.block import span_table
from actstore.store.format.names import check_distinct
from actstore.store.reader import Store
from actstore.store.tokens.numbering import (
    CORPUS_ID,
    CORPUS_PREFIX,
    check_numbering,
    refuse_cut_sentences,
)
from actstore.store.tokens.sentences import Run, runs
from actstore.store.tokens.words import Word, has_pieces, sentence_words

# The pairs of columns that can say where a span lies. The last two also need a sentence_id.
BY_TOKEN = ("first_token", "last_token")
BY_POSITION = ("first_position", "last_position")
BY_CHARACTER = ("char_start", "char_end")
NEEDS = (
    "A table of spans needs `label`, and first_token and last_token, or sentence_id with "
    "first_position and last_position or with char_start and char_end."
)

Placed = tuple[pa.Table, list[str]]  # rows for `spans`, and what did not fit


def identity(span: dict[str, Any]) -> tuple[Any, ...]:
    return span["kind"], span["label"], span["first_token"], span["last_token"]


def from_table(store: Store, table: pa.Table, kind: str | None, on: Sequence[str]) -> Placed:
    """Place a table's spans. `on` may name columns of `sentences` that identify their sentence."""
    given = table.column_names
    check_distinct(given, "The columns of the spans")
    table = table.rename_columns(names := [name.lower() for name in given])
    keys = _sentence_keys(store, names, on)
    addresses = [BY_TOKEN, BY_POSITION, BY_CHARACTER] if keys else [BY_TOKEN]
    address = next((pair for pair in addresses if set(pair) <= set(names)), None)
    label = find_field(names, LABEL_FIELDS)
    if address is None or label is None:
        raise ActstoreError(f"The spans have the columns {given}. {NEEDS}")
    if address == BY_POSITION:
        refuse_cut_sentences(store, "Placing spans by position")
    if (
        address == BY_TOKEN
        and "text" not in names
        and "original_token_id" in store.schema("tokens").names
    ):
        warn("first_token and last_token are taken as this copy's ids, not the original's.")
    if not on and address != BY_TOKEN:
        check_numbering(store, keys, is_checked="text" in names)
    by_sentence = defaultdict(list)
    rows = enumerate(table.to_pylist(), 1)
    for sentence, row in zip(_sentence_ids(store, table, keys), rows, strict=True):
        by_sentence[sentence].append(row)
    spans: dict[tuple[Any, ...], dict[str, Any]] = {}
    faults = {}
    for run, words in _distinct(_sentences(store, address, "text" in names)):
        for number, row in by_sentence.pop(run.key["sentence_id"], []):
            try:
                span = _place(row | {"label": row[label]}, address, run, words)
            except ValueError as error:
                faults[number] = str(error)
                continue
            kinds = (kind, row.get("kind"), "span")
            span["kind"] = next(str(name) for name in kinds if name not in (None, ""))
            spans.setdefault(identity(span), span)
    for unplaced in by_sentence.values():
        faults |= {number: "it is in no sentence of the store" for number, _ in unplaced}
    return span_table(spans.values()), [f"row {n}: {faults[n]}" for n in sorted(faults)]


def _sentence_keys(store: Store, names: list[str], on: Sequence[str]) -> list[str]:
    known = ["sentence_id", *store.schema("sentences").names]
    if on and not set(on) & set(known):
        raise unknown("column of sentences", on[0], known)
    detected = [key for key in (CORPUS_ID, "sentence_id") if key in names and key in known]
    return [key for key in on if key in known] or detected[:1]


def _sentence_ids(store: Store, table: pa.Table, keys: list[str]) -> list[Any]:
    if not keys:
        known = store.table("tokens").read(["sentence_id"])[0]
        firsts = [n if n in range(len(known)) else None for n in table["first_token"].to_pylist()]
        return known.take(pa.array(firsts, pa.int64())).to_pylist()
    columns = []
    for key in keys:
        name = find_field(
            table.column_names, [key.lower(), key.lower().removeprefix(CORPUS_PREFIX)]
        )
        if name is None:
            raise unknown("column of the spans", key, table.column_names)
        columns.append(table[name].to_pylist())
    if keys == ["sentence_id"]:
        return columns[0]
    ids = {}
    for row in store.table("sentences").read(list({"sentence_id", *keys})).to_pylist():
        values = tuple(str(row[key]) for key in keys)
        if values in ids and all(row[key] is not None for key in keys):
            raise ActstoreError(
                f"Several sentences have the {' and '.join(keys)} {', '.join(values):.60}. Tell "
                "them apart with another key, such as source, in --on (on= in Python)."
            )
        ids[values] = row["sentence_id"]
    return [
        None if None in values else ids.get(tuple(map(str, values)))
        for values in zip(*columns, strict=True)
    ]


def _sentences(
    store: Store, address: tuple[str, str], with_words: bool
) -> Iterator[tuple[Run, list[Word]]]:
    """Each sentence with the units that `address` counts: rows, or words made of pieces."""
    if has_pieces(store) and address != BY_TOKEN:
        return ((run, words) for run, words, _ in sentence_words(store))
    if has_pieces(store):
        return ((run, _pieces(run, words)) for run, words, _ in sentence_words(store))
    wanted = list(address) if address == BY_CHARACTER else ["token_id"]
    return ((run, _rows(run)) for run in runs(store, ["word", *wanted] if with_words else wanted))


def _rows(run: Run) -> list[Word]:
    nothing = [None] * len(next(iter(run.rows.values())))
    columns = (run.rows.get(name, nothing) for name in ("word", *BY_CHARACTER))
    rows = enumerate(zip(*columns, strict=True))
    return [Word(word, row, row, start, end) for row, (word, start, end) in rows]


def _pieces(run: Run, words: list[Word]) -> list[Word]:
    """A sentence's pieces, with the text of each word on its first piece."""
    texts: defaultdict[int, str] = defaultdict(str)
    for word in words:
        texts[word.first] += word.text or ""
    return [Word(texts[row], row, row) for row in range(len(run.rows["word"]))]


def _distinct(sentences: Iterator[tuple[Run, list[Word]]]) -> Iterator[tuple[Run, list[Word]]]:
    seen = set()
    for run, words in sentences:
        if run.key["sentence_id"] in seen:
            raise ActstoreError(
                "Spans need a sentence_id that counts over the whole store, and this store's "
                "starts again in each document. Write it with such ids."
            )
        seen.add(run.key["sentence_id"])
        yield run, words


def _place(
    row: dict[str, Any], address: tuple[str, str], run: Run, words: list[Word]
) -> dict[str, Any]:
    start, end = (row[name] for name in address)
    if not all(isinstance(n, int | float) and n % 1 == 0 for n in (start, end)):
        raise ValueError(f"{start!r} and {end!r} are not both whole numbers")
    if address == BY_CHARACTER:
        starts = [place for place, word in enumerate(words) if word.start == start]
        ends = [place for place, word in enumerate(words) if word.end == end]
        if not starts or not ends:
            raise ValueError(f"characters {start} to {end} do not start and end with a word")
        first, last = starts[0], ends[-1]
    else:
        origin = run.first_token if address == BY_TOKEN else 0
        first, last = int(start) - origin, int(end) - origin
    if not 0 <= first <= last < len(words):
        raise ValueError(f"{start} to {end} is no range inside sentence {run.key['sentence_id']}")
    if row["label"] is None:
        raise ValueError("it has no label")
    if row.get("text") is not None:
        found = " ".join(word.text for word in words[first : last + 1] if word.text)
        if "".join(found.split()) != "".join(str(row["text"]).split()):
            raise ValueError(f"its text is {row['text']!r}, where the store has {found!r}")
    return {
        "sentence_id": run.key["sentence_id"],
        "label": str(row["label"]),
        "full_label": str(row.get("full_label") or row["label"]),
        "first_token": run.first_token + words[first].first,
        "last_token": run.first_token + words[last].last,
    }
