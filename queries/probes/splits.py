"""Which tokens a probe is trained, chosen and tested on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.queries.analyses.resampling import FOLDS
from actstore.store.errors import ActstoreError, warn
from actstore.store.layer import Array

SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(3)


def drawn(hashes: Array) -> Array:
    """Eight tenths of the groups, a tenth and a tenth."""
    return np.maximum((hashes // FOLDS % 10).astype(np.int64) - 7, TRAIN)


def given(column: pa.Array, hashes: Array) -> Array:
    """-1 where `column` is NULL."""
    names = column.cast(pa.string())
    parts = np.array(pc.index_in(names, pa.array(SPLITS)).fill_null(-1), np.int64)
    for stray in names.filter((parts < 0) & np.asarray(names.is_valid()))[:1].to_pylist():
        raise ActstoreError(
            f"The split of some tokens is {stray!r:.40}. Give an expression (split=, --split) that "
            "is 'train', 'dev', 'test' or NULL, or name groups to split by (group=, --group)."
        )
    trained, held = (pc.unique(hashes[side]) for side in (parts == TRAIN, parts > TRAIN))
    if cut := int(np.isin(held, trained).sum()):
        warn(
            f"The split cuts through {cut:,} sentences or groups, so test tokens have neighbours "
            "in training and scores may be too good. If that is meant, name what is kept together "
            "(group=, --group)."
        )
    return parts
