"""Training a language model on a corpus."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from numbers import Real
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.views import View, get_view
from actstore.ingest.models import saved
from actstore.ingest.models.batching import batch_by_length
from actstore.ingest.models.lstm import LanguageModel
from actstore.ingest.models.vocabulary import END, Vocabulary, model_inputs
from actstore.ingest.progress import progress_bar
from actstore.store.errors import ActstoreError, unknown, whole_number
from actstore.store.files import PathLike, local_path
from actstore.store.layer import Array

BATCH_SYMBOLS = 1024
_PADDING = -100


def train(
    corpus: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    view: str = "words",
    cell: str = "lstm",
    units: int = 128,
    steps: int = 1000,
    vocabulary: int = 5000,
    learning_rate: float = 0.003,
    seed: int = 0,
    format: str | None = None,
    field: str | None = None,
    columns: str | Sequence[str] | None = None,
    where: str | None = None,
    skip_bad: bool = False,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """Train a one-layer LSTM to predict the next symbol, save it in the folder `out`, return that.

    It learns from the `train` split of `corpus`, in `steps` batches of about 1,000 symbols.
    `steps=0` saves the untrained network, the baseline for any finding. Symbols beyond the
    `vocabulary` most frequent are read as one unknown symbol. The corpus is read as by
    `from_corpus`.
    """
    if cell != "lstm":
        raise unknown("cell", cell, ["lstm"])
    units, steps = whole_number("units", units, 1, 16_384), whole_number("steps", steps, 0, 10**9)
    vocabulary, seed = (
        whole_number("vocabulary", vocabulary, 1, 10**9),
        whole_number("seed", seed, 0, 2**63),
    )
    if not isinstance(learning_rate, Real) or not 0 < float(learning_rate) <= 1:
        raise ActstoreError(f"learning_rate is {learning_rate!r}. Give a number above 0, up to 1.")
    folder, reading = local_path(out), get_view(view)
    saved.check_destination(folder, overwrite)
    parsed = Corpus(
        corpus,
        format=format,
        field=field,
        columns=columns,
        skip_bad=skip_bad,
        encoding=encoding,
        progress=progress,
    )
    symbols, data = _encode(parsed, reading, where, vocabulary)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(seed)
        module = LanguageModel(len(symbols), min(units, 64), units)
        _fit(module, data["train"], steps, learning_rate, np.random.default_rng(seed), progress)
    training = {
        "steps": steps,
        "learning_rate": float(learning_rate),
        "seed": seed,
        "sentences": len(data["train"]),
        "dev_perplexity": _perplexity(module, data["dev"]),
    }
    saved.save(folder, module, symbols, view, training)
    return folder


def _encode(
    corpus: Corpus, view: View, where: str | None, size: int
) -> tuple[Vocabulary, dict[str, list[Array]]]:
    """The vocabulary of the train split, and each split's sentences in its ids."""
    counts: Counter[str] = Counter()
    blocks = []
    for tokens, sentences, _ in corpus.blocks(view, where):
        symbols = tokens[view.symbol_column].combine_chunks()
        counts.update(symbols.filter(pc.equal(tokens["split"], "train")).to_pylist())
        starts = np.flatnonzero(np.asarray(tokens["position"]) == 0)
        blocks.append((symbols, starts, sentences["split"].to_pylist()))
    if not counts:
        total = sum(len(splits) for _, _, splits in blocks)
        raise ActstoreError(
            f"None of the {total} sentences falls in the train split. Use a larger corpus."
        )
    vocabulary = Vocabulary.most_frequent(counts, size)
    data = defaultdict(list)
    for symbols, starts, splits in blocks:
        encoded = np.split(vocabulary.encode(symbols), starts[1:])
        for split, ids in zip(splits, encoded, strict=True):
            data[split].append(ids)
    return vocabulary, data


def _fit(
    module: LanguageModel,
    sentences: list[Array],
    steps: int,
    learning_rate: float,
    rng: np.random.Generator,
    progress: bool,
) -> None:
    if not steps:
        return
    optimiser = torch.optim.Adam(module.parameters(), learning_rate)
    batches = _shuffled_batches(sentences, rng)
    with progress_bar("Training", steps, progress) as advance:
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = learning_rate * min(1, 2 * (1 - step / steps))
            optimiser.zero_grad()
            loss = _surprisal(module, next(batches)).mean()
            if not loss.isfinite():
                raise ActstoreError(f"Training diverged at step {step}. Lower the learning rate.")
            loss.backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimiser.step()
            advance(1)


def _shuffled_batches(sentences: list[Array], rng: np.random.Generator) -> Iterator[list[Array]]:
    while True:
        order = [sentences[index] for index in rng.permutation(len(sentences))]
        batches = list(batch_by_length(np.array([len(s) + 1 for s in order]), BATCH_SYMBOLS))
        for number in rng.permutation(len(batches)):
            yield [order[index] for index in batches[number]]


def _surprisal(module: LanguageModel, sentences: list[Array]) -> torch.Tensor:
    """In nats, of each symbol of the sentences and of their ends."""
    rows = [torch.from_numpy(np.append(ids, END)) for ids in sentences]
    targets = pad_sequence(rows, padding_value=_PADDING)
    states, _ = module.lstm(module.embed(model_inputs(sentences)))
    real = targets != _PADDING
    return nn.functional.cross_entropy(module.output(states[real]), targets[real], reduction="none")


@torch.no_grad()
def _perplexity(module: LanguageModel, sentences: list[Array]) -> float | None:
    if not sentences:
        return None
    batches = batch_by_length(np.array([len(s) + 1 for s in sentences]), BATCH_SYMBOLS)
    losses = [_surprisal(module, [sentences[index] for index in batch]) for batch in batches]
    return float(torch.cat(losses).double().mean().exp())
