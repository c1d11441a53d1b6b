"""New values for every token, in order: from SQL, a function or an array."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.queries.analyses.expressions import expression
from actstore.queries.resources import Resources
from actstore.queries.sql.engine import run
from actstore.store.columns import to_table, without_decimals
from actstore.store.errors import ActstoreError
from actstore.store.reader import Store
from actstore.store.sentences import runs

SENTENCES_AT_ONCE = 4096


def values_of(store: Store, resources: Resources, name: str, source: Any) -> Iterator[pa.Array]:
    if isinstance(source, str):
        return from_sql(store, resources, name, source)
    if callable(source):
        return _from_function(store, name, source)
    return iter(to_table({name: source}, "columns")[name].chunks)


def from_sql(store: Store, resources: Resources, name: str, text: str) -> Iterator[pa.Array]:
    _, value = expression(store, text, name)
    query, rows = f"SELECT token_id, {value} AS value FROM tokens ORDER BY token_id", 0
    for batch in run(store, query, resources):
        rows += len(batch)
        if (
            len(batch)
            and not pc.all(pc.equal(batch[0], pa.arange(rows - len(batch), rows))).as_py()
        ):
            raise ActstoreError(f"{text!r} does not give one value for each token. Use no unnest.")
        if pa.types.is_fixed_size_list(batch[1].type):
            raise ActstoreError(f"{text!r} is a vector. Store it as a layer, with derive.")
        yield without_decimals(batch[1])


def _from_function(store: Store, name: str, function: Callable[..., Any]) -> Iterator[pa.Array]:
    sentences = runs(store, ["word"])
    while batch := list(itertools.islice(sentences, SENTENCES_AT_ONCE)):
        values = []
        for first, _, rows in batch:
            words = [word for word in rows["word"] if word is not None]
            given = function(list(words))
            given = given.tolist() if hasattr(given, "tolist") else given
            given = list(given) if isinstance(given, Iterator | tuple | range) else given
            if not isinstance(given, list) or len(given) != len(words):
                raise ActstoreError(
                    f"The function for {name!r} returned {given!r:.60} for the {len(words)} words "
                    f"at token {first}, {words!r:.60}. It must return a list with a value for each."
                )
            each = iter(given)
            values += [None if word is None else next(each) for word in rows["word"]]
        yield from to_table({name: values}, "columns")[name].chunks
