"""Which tokens a probe is trained, chosen and tested on."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses.resampling import uniform, warn_if_cut

SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(3)


def drawn(hashes: Array, seed: int) -> Array:
    """A tenth of the groups for test, a tenth for dev, and the rest for training."""
    distinct, groups = np.unique(hashes, return_inverse=True)
    places = uniform(distinct, seed).argsort().argsort()
    tenth = max(round(len(distinct) / 10), int(len(distinct) > 2))
    return np.select([places < tenth, places < 2 * tenth], [TEST, DEV], TRAIN)[groups]


def given(column: pa.Array, hashes: Array) -> Array:
    """Each token's split as a number, from its name in `column`; -1 where that is NULL."""
    names = column.cast(pa.string())
    parts = np.array(pc.index_in(names, pa.array(SPLITS)).fill_null(-1), np.int64)
    if len(strays := names.filter((parts < 0) & np.asarray(names.is_valid()))):
        stray = strays[0].as_py()
        raise ActstoreError(
            f"The split of some tokens is {stray!r:.40}. Give an expression (split=, --split) that "
            "is 'train', 'dev', 'test' or NULL, or name groups to split by (group=, --group)."
        )
    warn_if_cut(hashes, parts == TRAIN, parts > TRAIN)
    return parts
