"""A corpus as ids to train on, and a network's loss on them."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown, warn
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables.views import View
from actstore.ingest.models.batches import batch_by_length
from actstore.ingest.models.network import Network
from actstore.ingest.models.vocabulary import END, START, Vocabulary

MAX_CLASSES = 1000


class Example(NamedTuple):
    ids: Array
    label: int | None  # None, to predict each next symbol


class TrainingData(NamedTuple):
    vocabulary: Vocabulary
    classes: list[Any] | None
    train: list[Example]
    dev: list[Example]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.vocabulary.symbols, self.classes)).encode())
        for split in (self.train, self.dev):
            digest.update(repr([(len(ids), label) for ids, label in split]).encode())
            for ids, _ in split:
                digest.update(ids.astype("<i8").data)
        return digest.hexdigest()


def read(
    corpus: Corpus, view: View, where: str | None, size: int, label: str | None
) -> TrainingData:
    """Encode a corpus's train and dev splits, with the vocabulary and classes of the former."""
    counts: Counter[str] = Counter()
    blocks, splits = [], []
    labels: list[Any] = []
    for tokens, sentences, _ in corpus.blocks(view, where):
        if label is not None and label not in sentences.column_names:
            raise unknown("column of sentences", label, sentences.column_names)
        symbols = tokens[view.symbol_column].combine_chunks()
        counts.update(symbols.filter(pc.equal(tokens["split"], "train")).to_pylist())
        blocks.append((symbols, np.flatnonzero(np.asarray(tokens["position"]) == 0)))
        splits += sentences["split"].to_pylist()
        labels += [None] * len(sentences) if label is None else sentences[label].to_pylist()
    if not counts:
        raise ActstoreError(
            f"None of the {len(splits)} sentences falls in the train split. Use a larger corpus."
        )
    vocabulary = Vocabulary(sorted(counts, key=lambda symbol: (-counts[symbol], symbol))[:size])
    encoded = [ids for s, starts in blocks for ids in np.split(vocabulary.encode(s), starts[1:])]
    trained = [value for value, split in zip(labels, splits, strict=True) if split == "train"]
    classes = None if label is None else _classes(label, trained)
    codes = {None: None} if classes is None else {value: n for n, value in enumerate(classes)}
    if unseen := sum(
        s == "dev" and value is not None and value not in codes
        for value, s in zip(labels, splits, strict=True)
    ):
        warn(f"{unseen:,} dev sentences have a class that training lacks, and are not scored.")
    rows = [row for row in zip(encoded, labels, splits, strict=True) if row[1] in codes]
    train, dev = (
        [Example(ids, codes[value]) for ids, value, split in rows if split == name]
        for name in ("train", "dev")
    )
    return TrainingData(vocabulary, classes, train, dev)


def _classes(name: str, labels: list[Any]) -> list[Any]:
    known = [label for label in labels if label is not None]
    if all(isinstance(label, str | int) for label in known) and 2 <= len({*known}) <= MAX_CLASSES:
        return sorted({*known})
    raise ActstoreError(
        f"To classify, the column {name!r} must have from 2 to {MAX_CLASSES:,} different texts, "
        "whole numbers or truth values in the train split. Name another with --label."
    )


def batches(examples: list[Example], size: int) -> list[list[Example]]:
    lengths = np.array([len(ids) + 1 for ids, _ in examples])
    return [[examples[index] for index in batch] for batch in batch_by_length(lengths, size)]


def shuffled(examples: list[Example], size: int, seed: int) -> Iterator[list[Example]]:
    """Yield batches without end, shuffled anew for each epoch."""
    rng = np.random.default_rng(seed)
    while True:
        epoch = batches([examples[index] for index in rng.permutation(len(examples))], size)
        yield from (epoch[number] for number in rng.permutation(len(epoch)))


def predict(network: Network, batch: list[Example], dropout: float = 0.0) -> tuple[Tensor, Tensor]:
    """The logits and the right answers: for each label, or for each symbol and sentence end."""
    lengths = np.array([len(ids) for ids, _ in batch])
    symbols = np.full((lengths.max() + 2, len(batch)), END)  # [time, sentence]
    symbols[0] = START
    for column, (ids, _) in enumerate(batch):
        symbols[1 : len(ids) + 1, column] = ids
    states = network.states(torch.from_numpy(symbols[:-1]))
    if batch[0].label is None:
        rows = np.flatnonzero(np.arange(len(states))[:, None] <= lengths)
        targets = symbols[1:].ravel()[rows]
    else:
        rows = lengths * len(batch) + np.arange(len(batch))
        targets = np.array([label for _, label in batch])
    states = states.flatten(0, 1).index_select(0, torch.from_numpy(rows))
    return network.output(nn.functional.dropout(states, dropout)), torch.from_numpy(targets)


def losses(logits: Tensor, targets: Tensor) -> Tensor:
    """The loss of each prediction, in nats."""
    return nn.functional.cross_entropy(logits, targets, reduction="none")


@torch.no_grad()
def score(network: Network, examples: list[Example]) -> tuple[float | None, float | None]:
    """The mean loss and the accuracy."""
    if not examples:
        return None, None
    loss, right = [], []
    for batch in batches(examples, 4096):
        logits, targets = predict(network, batch)
        loss.append(losses(logits, targets))
        right.append(torch.from_numpy(logits.numpy().argmax(axis=1)) == targets)
    return float(torch.cat(loss).double().mean()), float(torch.cat(right).double().mean())
