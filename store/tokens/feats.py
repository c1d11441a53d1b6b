"""The morphological features in a column `feats`, such as Number=Plur|Person=3, as columns."""

import re
from collections.abc import Hashable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from actstore.store.format.names import RESERVED
from actstore.store.reader import Store
from actstore.store.tables.computed import WithColumns
from actstore.store.tables.table import Readable

FEATS = "feats"
NAME = r"[A-Z][A-Za-z0-9]*(?:\[[a-z0-9]+\])?"  # as Universal Dependencies spells one
REMEMBERED = 16  # stores

_names: dict[Hashable, list[str]] = {}


def has_feats(store: Store) -> bool:
    schema = store.schema("tokens")
    return FEATS in schema.names and schema.field(FEATS).type == pa.string()


def feats_columns(store: Store) -> dict[str, pa.Field]:
    """The features that some token has, by their names in lower case. It reads all of `feats`."""
    taken = {name.lower() for name in (*store.schema("tokens").names, *store.layers, *RESERVED)}
    names = _feature_names(store) if has_feats(store) else []
    return {n.lower(): pa.field(n, pa.string()) for n in names if n.lower() not in taken}


def _feature_names(store: Store) -> list[str]:
    manifest = store.manifest
    parts = [*manifest.tables["tokens"], *(p for group in manifest.columns for p in group.parts)]
    if (names := _names.get(key := tuple(parts))) is None:  # the parts have checksums
        texts = {text for b in store.batches("tokens", [FEATS]) for text in b[0].unique().tolist()}
        names = sorted({n for text in texts for n in re.findall(rf"(?:^|\|)({NAME})=", text or "")})
        if len(_names) >= REMEMBERED:
            _names.clear()
        _names[key] = names
    return names


def feature(feats: pa.Array | pa.ChunkedArray, name: str) -> pa.Array | pa.ChunkedArray:
    """The value of one feature in each of these texts, or NULL."""
    return pc.struct_field(pc.extract_regex(feats, rf"(?:^|\|)\Q{name}\E=(?P<value>[^|]*)"), 0)


class WithFeats(WithColumns):
    """Some rows of `tokens`, with these features after their columns; NULL where one is absent."""

    def __init__(self, tokens: Readable, fields: Sequence[pa.Field]) -> None:
        super().__init__(tokens, fields, [FEATS])

    def _extended(self, batch: pa.RecordBatch, names: list[str]) -> Iterator[pa.Table]:
        table, feats = pa.table(batch), batch[FEATS].dictionary_encode()
        for name in names:
            table = table.append_column(name, feature(feats.dictionary, name).take(feats.indices))
        yield table
