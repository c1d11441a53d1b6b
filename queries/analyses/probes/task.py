"""What a probe is asked to predict, for which tokens."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array, ceil_div
from actstore.common.errors import ActstoreError
from actstore.queries.analyses import resampling
from actstore.queries.analyses.classes import labels_of
from actstore.queries.analyses.probes import splits
from actstore.queries.analyses.probes.splits import DEV, SPLITS, TRAIN, Split
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data, without_gaps
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.targets import as_numbers
from actstore.queries.selection.tokens import Block, Tokens

MOST_SEEN = 1 << 17

T = TypeVar("T")
Target = Callable[[Block], Array]  # numbers, or places among the labels


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    tokens: Tokens  # those that have a target and a split
    split: Split
    target: Target
    labels: pa.Array | None
    counts: Array  # of the tokens in each split
    selected: Tokens  # all, whatever a layer holds: what is drawn at random goes by these
    _memory: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, name: str, tokens: Tokens, split: Split, has_classes: bool, needed: int = TRAIN
    ) -> Self:
        """From tokens with the column "target", some of which must be in the split `needed`."""
        kept = tokens.where(functools.partial(_has_both, split))
        if not (counts := _counts(kept, split))[needed]:
            raise ActstoreError(
                f"None of the {tokens.size:,} selected tokens is in the split {SPLITS[needed]!r} "
                f"and has a value of {name}. Change the filter, or give a split of your own "
                "(split=, --split)."
                if needed == TRAIN
                else f"{name} is NULL for every selected token. Give another target (target=)."
            )
        labels = labels_of(kept, "target") if has_classes else None
        target = functools.partial(_encoded, name, labels)
        return cls(name, kept, split, target, labels, counts, tokens.parent or tokens)

    @property
    def classes(self) -> int:
        return len(self.labels or ())

    @functools.cached_property
    def train(self) -> Rows:
        """Their groups are their classes, if they have any."""
        read = self.split, self.target, self.labels is not None
        return self.tokens.rows(functools.partial(_training_rows, *read))

    @functools.cached_property
    def seen(self) -> Array:
        """The ids of the training tokens, or of every so many if they are very many."""
        step = ceil_div(int(self.counts[TRAIN]), MOST_SEEN)
        return np.concatenate([b.rows[self.split(b) == TRAIN][::step].copy() for b in self.tokens])

    def remembered(self, key: Any, compute: Callable[[], T]) -> T:
        """What all the layers with this task share is computed once."""
        if key not in self._memory:
            self._memory[key] = compute()
        found: T = self._memory[key]
        return found

    def scored(self, *parts: int) -> Rows:
        """The tokens of these splits. Their groups count the folds of each in turn."""
        convert = functools.partial(_scored_rows, self.split, self.target, parts)
        return self.remembered(parts, lambda: self.tokens.rows(convert))

    def groups(self, data: Data, part: int) -> int:
        """How many groups have a token in this split."""
        hashes = (resampling.group_hashes(b)[self.split(b) == part] for b in self.tokens)
        return self.remembered(
            ("groups", part), lambda: sum(len(some) for some, _ in Tally(hashes, data.resources))
        )

    def folds(self, data: Data, seed: int) -> list[Self]:
        """The tasks of a cross-validation within the training split."""

        def make() -> list[Self]:
            found = splits.folds(data, self.selected, self.split, seed)
            tasks = (replace(self, split=one, counts=_counts(self.tokens, one)) for one in found)
            return [task for task in tasks if task.counts[TRAIN] and task.counts[DEV]]

        return self.remembered(("folds", seed), make)

    def without_gaps(self, source: Units) -> Self:
        """The same for the tokens that lack no value, but for its `counts`."""
        return replace(self, tokens=without_gaps([source], self.tokens))

    def on(self, other: Self) -> Self:
        """The same for the tokens of another task, which are some of its own."""
        return replace(self, tokens=other.tokens, counts=other.counts)

    def control(self, data: Data, seed: int) -> Self:
        """The task in which each "type", or else word, has a random training token's target."""
        targets = (self.target(block)[self.split(block) == TRAIN] for block in self.tokens)
        pool, ranks = Tally(targets, data.resources), np.empty(0, np.int64)
        draw = _Draw(pool.size, seed)
        for block in self.tokens:
            ranks = np.union1d(ranks, draw.ranks(block))
        target = functools.partial(draw.targets, ranks, pool.at(ranks))
        return replace(self, name=f"the control task for {self.name}", target=target)


class _Draw(NamedTuple):
    """Gives each word a place among `size` sorted targets."""

    size: int
    seed: int

    def ranks(self, block: Block) -> Array:
        words = resampling.hashed([block.values.get("type", block.values.get("word"))])
        return (resampling.uniform(words, self.seed) * self.size).astype(np.int64)

    def targets(self, ranks: Array, values: Array, block: Block) -> Array:
        return values[ranks.searchsorted(self.ranks(block))]


def _counts(tokens: Tokens, split: Split) -> Array:
    counts = np.zeros(len(SPLITS), np.int64)
    for block in tokens:
        counts += np.bincount(split(block) + 1, minlength=len(SPLITS) + 1)[1:]
    return counts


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


def _scored_rows(split: Split, target: Target, parts: Sequence[int], block: Block) -> SelectedRows:
    numbers = np.full(len(SPLITS) + 1, -1)  # the last is for tokens in no split
    numbers[list(parts)] = range(len(parts))
    numbers = numbers[split(block)]
    block = block.part(numbers >= 0)
    groups = numbers[numbers >= 0] * resampling.FOLDS + resampling.folds_of(block)
    return SelectedRows(block.rows, groups, target(block).astype(np.float64))
