"""Training a recurrent network on a corpus."""

import math
import time
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import msgspec
import torch

from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, positive, unknown, whole_number
from actstore.common.files import PathLike, local_path
from actstore.common.progress import progress_bar, say
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.models import saved_model
from actstore.ingest.models.network import CELLS
from actstore.ingest.training import checkpoint, training_data
from actstore.ingest.training.loop import Fitting, Schedule

CHECKPOINT_SECONDS = 20.0
VALIDATIONS = 10


@shared_arguments
def train(
    corpus: Any,
    out: PathLike,
    *,
    view: str = "words",
    cell: str = "lstm",
    units: int = 128,
    embedding: int | None = None,
    embedding_scale: float = 1.0,
    longest_memory: int = 250,
    input_bias: float = 0.0,
    label: str | None = None,
    vocabulary: int = 5000,
    steps: int = 1000,
    batch_tokens: int = 1024,
    learning_rate: float = 0.003,
    dropout: float = 0.0,
    seed: int = 0,
    validate_every: int | None = None,
    patience: int | None = None,
    minutes: float | None = None,
    save_every: int | None = None,
    format: str | None = None,
    field: str | Sequence[str] | None = None,
    word: str | None = None,
    sentence: str | Sequence[str] | None = None,
    document: str | Sequence[str] | None = None,
    order: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    pretokenized: bool = False,
    paragraphs: bool = False,
    where: str | None = None,
    skip_bad: bool = False,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path:
    """[Train a one-layer recurrent network](training.md) on the `train` split of a corpus.

    The network learns to predict the next symbol, or to classify sentences. If training stops, the
    same call resumes.

    Args:
        corpus: A file or folder, a list of them, or [data in memory](corpora.md#from-memory).
        out: The folder to save the model in.
        view: [The sequence of symbols](treebanks.md#views) that the network reads: `"words"`,
            `"pos"`, `"paren"`, `"paren+w"`, `"tag"` or `"tag+w"`.
        cell: The kind of network: `"lstm"`, `"gru"`, `"elman"`, `"peephole"` or `"peephole-full"`.
        units: The width of the network's layers.
        embedding: The width of the input embeddings, or 0 for one-hot input. By default `units`,
            but at most 64.
        embedding_scale: The standard deviation that the embeddings start with.
        longest_memory: The gates that keep the state start with memories from 1 to this many steps.
        input_bias: The bias that an LSTM's input gates start with.
        label: A column of `sentences`. The network learns to classify sentences by it, instead of
            predicting the next symbol.
        vocabulary: How many of the commonest symbols the network knows.
        steps: The most batches to train on. With 0, the untrained network is saved.
        batch_tokens: The number of symbols in a batch.
        learning_rate: Adam's learning rate, before it decays.
        dropout: The share of `h` that is hidden from the output layer during training.
        seed: The seed of the first weights and of the order of the batches.
        validate_every: The number of steps between validations. By default a tenth of `steps`, and
            at least 10.
        patience: [Stop early](training.md#when-it-stops) after this many validations in a row
            without a gain.
        minutes: Stop after this many minutes of training.
        save_every: Also keep a copy of the model at every multiple of this many steps.
        {corpus_options}
        overwrite: Replace the model that an earlier run left in `out`.
        {progress}

    Returns:
        The model's folder, which [`capture`](#datasetcapture) takes as its `model`.

    Example:
        actstore.train("actstore-demo/synthetic.mrg", "gru", cell="gru", units=32, steps=100)
    """
    if cell not in list(CELLS):
        raise unknown("cell", cell, CELLS)
    units, steps = whole_number("units", units, 1, 16_384), whole_number("steps", steps, 0, 10**9)
    embedding = (
        min(units, 64) if embedding is None else whole_number("embedding", embedding, 0, 16_384)
    )
    vocabulary = whole_number("vocabulary", vocabulary, 1, 10**9)
    if positive("learning_rate", learning_rate) > 1:
        raise ActstoreError(f"learning_rate is {learning_rate!r}. Give a number above 0, up to 1.")
    longest_memory = whole_number("longest_memory", longest_memory, 1, saved_model.MAX_MEMORY)
    if not (isinstance(input_bias, Real) and abs(input_bias) <= 20):
        raise ActstoreError(f"input_bias is {input_bias!r}. Give a number from -20 to 20.")
    if input_bias and cell in ("gru", "elman"):
        raise ActstoreError(f"The cell {cell} has no input gate. Leave input_bias out.")
    if positive("dropout", dropout, or_zero=True) >= 1:
        raise ActstoreError(f"dropout is {dropout!r}. Give a share from 0 to less than 1.")
    schedule = Schedule(
        steps=steps,
        batch_tokens=whole_number("batch_tokens", batch_tokens, 1),
        learning_rate=float(learning_rate),
        dropout=float(dropout),
        seed=whole_number("seed", seed, 0, 2**63),
        validate_every=_optional("validate_every", validate_every) or max(steps // VALIDATIONS, 10),
        patience=_optional("patience", patience),
        minutes=None if minutes is None else positive("minutes", minutes),
    )
    folder, reading = local_path(out), get_view(view)
    save_every = _optional("save_every", save_every)
    saved_model.check_destination(folder)
    parsed = Corpus(
        corpus,
        format=format,
        field=field,
        word=word,
        sentence=sentence,
        document=document,
        order=order,
        columns=columns,
        pretokenized=pretokenized,
        paragraphs=paragraphs,
        skip_bad=skip_bad,
        encoding=encoding,
        progress=progress,
    )
    data = training_data.read(parsed, reading, where, vocabulary, label)
    shape: dict[str, Any] = {"cell": cell, "view": view, "embedding": embedding, "units": units}
    shape |= {"embedding_scale": positive("embedding_scale", embedding_scale)}
    shape |= {"longest_memory": longest_memory, "input_bias": float(input_bias)}
    recipe = {**shape, **msgspec.structs.asdict(schedule), "label": label, "save_every": save_every}
    recipe |= {"vocabulary": vocabulary, "data_sha256": data.fingerprint()}
    config = saved_model.Config(
        format="actstore-model",
        version=saved_model.FORMAT_VERSION,
        weights_sha256="",
        training=recipe,
        symbols=data.vocabulary.symbols,
        classes=data.classes,
        **shape,
    )
    if not overwrite and _is_done(folder, recipe):
        say(f"{folder} already holds this model.", progress)
        return folder
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(schedule.seed)
        fitting = Fitting(config.network(), data, schedule)
        checkpoint.resume(folder, recipe, fitting, overwrite)
        _run(folder, fitting, config, progress)
    loss, accuracy = training_data.score(fitting.network, data.dev)
    config.training = {
        **recipe,
        "sentences": len(data.train),
        "parameters": sum(weight.numel() for weight in fitting.network.parameters()),
        "step": fitting.kept_step(),
        "dev_perplexity": None if loss is None else math.exp(min(loss, 700)),
        "dev_accuracy": accuracy,
        "history": fitting.progress.history,
    }
    saved_model.save(folder, fitting.network, config)
    saved_model.tidy(
        folder, range(save_every, fitting.progress.step + 1, save_every) if save_every else ()
    )
    return folder


def _optional(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value, 1)


def _is_done(folder: Path, recipe: checkpoint.Recipe) -> bool:
    if not saved_model.is_saved(folder) or (folder / saved_model.CHECKPOINT).exists():
        return False
    if causes := checkpoint.differences(saved_model.load(folder)[0].training, recipe):
        raise ActstoreError(
            f"{folder} already holds a model, for which {causes}. Choose another path, or replace "
            "it with --overwrite (overwrite=True in Python)."
        )
    return True


def _run(folder: Path, fitting: Fitting, config: saved_model.Config, progress: bool) -> None:
    recipe, shown, last = config.training, 0.0, time.monotonic()
    if fitting.progress.step:
        say(f"Going on from step {fitting.progress.step:,}.", progress)
    checkpoint.save(folder, recipe, fitting)
    with progress_bar("Training", 1, progress and recipe["steps"] > 0) as advance:
        for step in fitting.steps():
            if step % (recipe["save_every"] or math.inf) == 0:
                at_step = msgspec.structs.replace(config, training={**recipe, "step": step})
                saved_model.save(folder / f"step{step}", fitting.network, at_step)
            if time.monotonic() - last >= CHECKPOINT_SECONDS:
                checkpoint.save(folder, recipe, fitting)
                last = time.monotonic()
            advance(fitting.fraction_done - shown)
            shown = fitting.fraction_done
        advance(1 - shown)
