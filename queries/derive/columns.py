"""New values for every token, in order: from SQL, a function or an array."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError, warn
from actstore.queries.data import Data
from actstore.queries.selection.selection import Selection
from actstore.queries.sql.run.query import run
from actstore.store.reader import Store
from actstore.store.tables.columns import to_table, without_decimals
from actstore.store.tokens.indexes import token_order
from actstore.store.tokens.words import SentenceWords, sentence_words

SENTENCES_AT_ONCE = 4096


def values_of(data: Data, name: str, source: Any) -> Iterator[pa.Array]:
    if isinstance(source, str):
        return _from_sql(data, name, source)
    if callable(source):
        return _from_function(data.store, name, source)
    source, order = token_order(data.store, source, f"Column {name!r}")
    source = source.to_numpy() if hasattr(source, "dims") else source  # xarray
    column = to_table({name: source}, "columns")[name]
    return iter((column if order is None else column.take(pa.array(order, mask=order < 0))).chunks)


def _from_sql(data: Data, name: str, text: str) -> Iterator[pa.Array]:
    _, value = data.expression(text, name)
    selection, rows = Selection(columns={"token_id": "token_id", "value": value}), 0
    for batch in run(data.store, f"{selection.query()} ORDER BY token_id", data.resources):
        first, rows = rows, rows + len(batch)
        if len(batch) and not pc.all(pc.equal(batch[0], pa.arange(first, rows))).as_py():
            raise ActstoreError(f"{text!r} does not give one value for each token. Use no unnest.")
        if pa.types.is_fixed_size_list(batch[1].type):
            raise ActstoreError(f"{text!r} is a vector. Store it as a layer, with derive.")
        yield without_decimals(batch[1])


def _from_function(store: Store, name: str, function: Callable[..., Any]) -> Iterator[pa.Array]:
    sentences, unspelt = sentence_words(store), []
    while batch := list(itertools.islice(sentences, SENTENCES_AT_ONCE)):
        values = []
        for sentence in batch:
            if any(word.text is None for word in sentence.words):
                unspelt.append(sentence.run.key["sentence_id"])
            given = _call(function, name, sentence)
            values += [None if place is None else given[place] for place in sentence.owners]
        yield from to_table({name: values}, "columns")[name].chunks
    if unspelt:
        warn(
            f"In {len(unspelt):,} sentences, such as {unspelt[0]}, the function for {name!r} got "
            "'' for a word whose pieces belong to the next, since the store does not spell it."
        )


def _call(function: Callable[..., Any], name: str, sentence: SentenceWords) -> list[Any]:
    words = ["" if word.text is None else word.text for word in sentence.words]
    first, key, _ = sentence.run
    place = f"sentence {key['sentence_id']}, at token {first}, {words!r:.60}"
    try:
        given = function(list(words))
        given = given.tolist() if hasattr(given, "tolist") else given
        given = list(given) if isinstance(given, Iterator | tuple | range) else given
    except Exception as error:
        raise ActstoreError(
            f"The function for {name!r} raised {error!r} for {place}. Nothing was added. Make it "
            "return None where it has no value."
        ) from error
    if not isinstance(given, list) or len(given) != len(words):
        raise ActstoreError(
            f"The function for {name!r} returned {given!r:.60} for the {len(words)} words of "
            f"{place}. It must return a list with a value for each."
        )
    return given
