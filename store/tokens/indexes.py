"""Matching a pandas or xarray object to tokens by the labels of its rows."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.store.reader import Store

_BY_POSITION = "pass .to_numpy() if its rows are in the order of the tokens"
_IN_ONE_ORDER = (
    "A batch's rows are paired by position, so put them in one order with .sort_index() or .loc. "
    "If they are in order, pass .to_numpy() or use .reset_index(drop=True)."
)


def split_token_ids(values: Any, what: str) -> tuple[Any, Array | None]:
    """The values, and the token_id of each row if an index, coordinate or column gives it."""
    ids = _labels(values).get("token_id")
    if hasattr(values, "iloc") and "token_id" in getattr(values, "columns", ()):
        values, ids = values.drop(columns="token_id"), values["token_id"].to_numpy()
    if ids is None:
        return values, None
    if ids.dtype.kind not in "iuf" or not (ids % 1 == 0).all():
        raise ActstoreError(
            f"{what} has a token_id that is missing or no whole number. Correct it, or "
            f"{_BY_POSITION}."
        )
    return values, ids.astype(np.int64)


def token_order(store: Store, values: Any, what: str) -> tuple[Any, Array | None]:
    """The values, and for each token its row in them or -1. None means row by row.

    Rows with a token_id go to that token. Other labels must agree with the rows' positions.
    """
    values, ids = split_token_ids(values, what)
    count = store.manifest.rows
    if ids is None:
        _check_labels(store, values, what)
        return values, None
    if np.array_equal(ids, np.arange(count)):
        return values, None
    outside = ids[(ids < 0) | (ids >= count)]
    if len(outside):
        raise ActstoreError(
            f"{what} has a row for token_id {outside[0]}, but {store.root} has {count:,} tokens. "
            "Check that it belongs to this store."
        )
    repeated = np.flatnonzero(np.bincount(ids) > 1)
    if len(repeated):
        raise ActstoreError(f"{what} has several rows for token_id {repeated[0]}. Keep one.")
    if len(ids) < count and "original_token_id" in store.schema("tokens").names:
        raise ActstoreError(
            f"{store.root} is a copy of some tokens, so the token_id in {what.lower()} could be "
            "its own or the original's. Give a row for every token of the copy."
        )
    order = np.full(count, -1)
    order[ids] = np.arange(len(ids))
    return values, order


def check_batch_order(arguments: Mapping[str, Any], first: int) -> None:
    """Check the labels of a writer's arguments, whose rows are paired by position.

    An argument may be a dict of columns or layers. `first` is the token_id of the first row.
    """
    named: dict[str, Any] = {}
    for argument, data in arguments.items():
        if isinstance(data, Mapping):
            named |= {f"{key!r} of `{argument}`": values for key, values in data.items()}
        else:
            named[f"`{argument}`"] = data
    labels = {what: _labels(values).get("token_id") for what, values in named.items()}
    ids = {what: label.tolist() for what, label in labels.items() if label is not None}
    for what, given in ids.items():
        other, expected = next(iter(ids)), list(range(first, first + len(given)))
        if given != expected and set(given) == set(expected):
            raise ActstoreError(f"The token_id of {what} is out of order. {_IN_ONE_ORDER}")
        if given != ids[other]:
            raise ActstoreError(f"The token_id of {other} and {what} differ. {_IN_ONE_ORDER}")
    indexes = {what: values.index for what, values in named.items() if hasattr(values, "iloc")}
    for (one, index), (other, following) in itertools.pairwise(indexes.items()):
        if not index.equals(following):
            warn(f"The pandas indexes of {one} and {other} differ. {_IN_ONE_ORDER}")
            break


def _labels(values: Any) -> dict[str, Array]:
    """The named levels of a pandas index, or the coordinates along xarray's first dimension."""
    if hasattr(values, "iloc"):
        named = [(n, name) for n, name in enumerate(values.index.names) if isinstance(name, str)]
        return {name.lower(): values.index.get_level_values(n).to_numpy() for n, name in named}
    coordinates = getattr(values, "coords", None) if hasattr(values, "dims") else None
    return {
        str(name).lower(): coordinate.to_numpy()
        for name, coordinate in (coordinates or {}).items()
        if coordinate.dims and coordinate.dims == values.dims[:1]
    }


def _check_labels(store: Store, values: Any, what: str) -> None:
    """Refuse labels such as sentence_id that show the rows to be in another order."""
    labels = _labels(values)
    names = [name for name in store.schema("tokens").names if name.lower() in labels]
    if names and len(values) == store.manifest.rows:
        table = store.table("tokens").read(names)
        for name in names:
            given = pa.array(labels[name.lower()], from_pandas=True).to_pylist()
            for token, pair in enumerate(zip(given, table[name].to_pylist(), strict=True)):
                if pair[0] != pair[1]:
                    raise ActstoreError(
                        f"{what} has the {name} {pair[0]!r:.40} in row {token}, where the store "
                        f"has {pair[1]!r:.40}. Index it by token_id, give it to annotate as "
                        f"table=, or {_BY_POSITION}."
                    )
    elif hasattr(values, "iloc") and _is_shuffled(values.index.get_level_values(-1)):
        warn(
            f"{what} is stored by position, though its index is out of order. If the index holds "
            f"token ids, say so with .rename_axis('token_id'); or {_BY_POSITION}."
        )


def _is_shuffled(index: Any) -> bool:
    is_ids = index.dtype.kind in "iu" and np.array_equal(np.sort(index), np.arange(len(index)))
    return is_ids and not index.is_monotonic_increasing
