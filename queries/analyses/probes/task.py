"""What a probe is asked to predict, for which tokens."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses import resampling
from actstore.queries.analyses.classes import labels_of
from actstore.queries.analyses.probes.splits import DEV, SPLITS, TRAIN, Split
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.targets import as_numbers
from actstore.queries.selection.tokens import Block, Tokens

Target = Callable[[Block], Array]  # numbers, or places among the labels


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    tokens: Tokens  # those that have a target and a split
    split: Split
    target: Target
    labels: pa.Array | None
    counts: Array  # of the tokens in each split
    baselines: dict[str, float] = field(default_factory=dict)  # which layers without gaps share

    @classmethod
    def of(cls, name: str, tokens: Tokens, split: Split, has_classes: bool) -> Self:
        """From tokens with the column "target"."""
        kept = tokens.where(functools.partial(_has_both, split))
        counts = np.zeros(len(SPLITS), np.int64)
        for block in kept:
            counts += np.bincount(split(block), minlength=len(SPLITS))
        if not counts[TRAIN]:
            raise ActstoreError(
                f"None of the {tokens.size:,} selected tokens is in the split 'train' and has a "
                f"value of {name}. Change the filter, or give a split of your own (split=, "
                "--split)."
            )
        labels = labels_of(kept, "target") if has_classes else None
        return cls(name, kept, split, functools.partial(_encoded, name, labels), labels, counts)

    @functools.cached_property
    def train(self) -> Rows:
        """Their groups are their classes, if they have any."""
        read = self.split, self.target, self.labels is not None
        return self.tokens.rows(functools.partial(_training_rows, *read))

    @functools.cached_property
    def held_out(self) -> Rows:
        """Their groups count the folds of dev, and then those of test."""
        return self.tokens.rows(functools.partial(_held_out_rows, self.split, self.target))

    def control(self, data: Data, seed: int) -> Self:
        """The task in which each word has the target of a random training token."""
        targets = (self.target(block)[self.split(block) == TRAIN] for block in self.tokens)
        pool, ranks = Tally(targets, data.resources), np.empty(0, np.int64)
        draw = _Draw(pool.size, seed)
        for block in self.tokens:
            ranks = np.union1d(ranks, draw.ranks(block))
        target = functools.partial(draw.targets, ranks, pool.at(ranks))
        return replace(self, name=f"the control task for {self.name}", target=target, baselines={})


class _Draw(NamedTuple):
    """Gives each word a place among `size` sorted targets."""

    size: int
    seed: int

    def ranks(self, block: Block) -> Array:
        words = resampling.hashed([block.values["word"]])
        return (resampling.uniform(words, self.seed) * self.size).astype(np.int64)

    def targets(self, ranks: Array, values: Array, block: Block) -> Array:
        return values[ranks.searchsorted(self.ranks(block))]


def _has_both(split: Split, block: Block) -> Array:
    return (split(block) >= 0) & block.is_known("target")


def _encoded(name: str, labels: pa.Array | None, block: Block) -> Array:
    if labels is not None:
        return places(block.values["target"], labels)
    return as_numbers(block.values["target"], f"The target {name}", block.rows)


def _training_rows(split: Split, target: Target, has_classes: bool, block: Block) -> SelectedRows:
    block = block.part(split(block) == TRAIN)
    y = target(block)
    return SelectedRows.of(block.rows, y) if has_classes else SelectedRows.of(block.rows, None, y)


def _held_out_rows(split: Split, target: Target, block: Block) -> SelectedRows:
    parts = split(block)
    block = block.part(parts > TRAIN)
    groups = (parts[parts > TRAIN] - DEV) * resampling.FOLDS + resampling.folds_of(block)
    return SelectedRows(block.rows, groups, target(block).astype(np.float64))
