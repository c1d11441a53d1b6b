"""Which tokens a probe is trained, chosen and tested on."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.queries.analyses.resampling import group_hashes, scrambled, warn_if_cut
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.selection.labels import places
from actstore.queries.selection.tokens import Block, Tokens

SPLITS = ("train", "dev", "test")
TRAIN, DEV, TEST = range(3)
CV_FOLDS = 5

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


def folds(data: Data, tokens: Tokens, split: Split, seed: int) -> list[Split]:
    """Splits of the training groups alone, in each of which another fifth of them is dev."""
    hashes = (group_hashes(block)[split(block) == TRAIN] for block in tokens)
    draws = Tally((scrambled(some, seed) for some in hashes), data.resources)
    groups = sum(len(values) for values, _ in draws)
    if (count := min(groups, CV_FOLDS)) < 2:
        return []
    bounds = draws.at(np.arange(1, count) * groups // count, distinct=True)
    return [functools.partial(_by_fold, split, bounds, seed, fold) for fold in range(count)]


def _by_fold(split: Split, bounds: Array, seed: int, fold: int, block: Block) -> Array:
    is_out = bounds.searchsorted(scrambled(group_hashes(block), seed), "right") == fold
    return np.where(split(block) == TRAIN, np.where(is_out, DEV, TRAIN), -1)


def all_test(block: Block) -> Array:
    return np.full(len(block.rows), TEST)


def stored(data: Data, tokens: Tokens, seed: int) -> Split:
    """The store's split, which is the column "split". A store without `train` gets another."""
    if any((_by_name(block) == TRAIN).any() for block in tokens):
        return given(data, tokens)
    names = set(data.sql("SELECT DISTINCT split::VARCHAR FROM tokens")[0].to_pylist())
    if "train" in names:
        return given(data, tokens)
    remedy = "To choose, give a split (split=, --split) or groups to draw one by (group=, --group)."
    if names >= {"dev", "test"}:
        warn(f"The store has no train split, so probes are trained on its dev split. {remedy}")
        return given(data, tokens, _dev_as_train)
    warn(f"The store has no train split, so a split of 80, 10 and 10% was drawn. {remedy}")
    return drawn(data, tokens, seed)


def given(data: Data, tokens: Tokens, split: Split | None = None) -> Split:
    """By default, the split that the column "split" names; none where that is NULL."""
    parts = split or _by_name
    warn_if_cut(data, tokens, lambda block: np.minimum(parts(block), DEV))
    return parts


def _dev_as_train(block: Block) -> Array:
    parts = _by_name(block)
    return np.where(parts == DEV, TRAIN, parts)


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
