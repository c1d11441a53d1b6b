"""Which tokens a probe is trained, chosen and tested on."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses.resampling import group_hashes, scrambled, warn_if_cut
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.selection.labels import places
from actstore.queries.selection.tokens import Block, Tokens

SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(3)

Split = Callable[[Block], Array]  # each token's split as a number, or -1


def drawn(data: Data, tokens: Tokens, seed: int) -> Split:
    """A tenth of the groups for test, a tenth for dev, and the rest for training."""
    draws = Tally((scrambled(group_hashes(block), seed) for block in tokens), data.resources)
    groups = sum(len(values) for values, _ in draws)
    tenth = max(round(groups / 10), int(groups > 2))
    return functools.partial(_by_draw, draws.at(np.array([tenth, 2 * tenth]), distinct=True), seed)


def _by_draw(bounds: Array, seed: int, block: Block) -> Array:
    draws = scrambled(group_hashes(block), seed)
    return np.array([TEST, DEV, TRAIN])[bounds.searchsorted(draws, "right")]


def given(data: Data, tokens: Tokens) -> Split:
    """The split that the column "split" names; none where that is NULL."""
    warn_if_cut(data, tokens, lambda block: np.minimum(_by_name(block), DEV))
    return _by_name


def _by_name(block: Block) -> Array:
    names = block.values["split"].cast(pa.string())
    parts = places(names, pa.array(SPLITS))
    if len(strays := names.filter((parts < 0) & block.is_known("split"))):
        stray = strays[0].as_py()
        raise ActstoreError(
            f"The split of some tokens is {stray!r:.40}. Give an expression (split=, --split) that "
            "is 'train', 'dev', 'test' or NULL, or name groups to split by (group=, --group)."
        )
    return parts
