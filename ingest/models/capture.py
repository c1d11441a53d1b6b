"""Running a model over a store's sentences, and storing what it computes as layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from actstore.ingest.corpus.views import get_view
from actstore.ingest.models.lstm import LAYERS, lstm_values
from actstore.ingest.models.saved import SavedModel
from actstore.ingest.models.vocabulary import UNKNOWN, batch_by_length, model_inputs
from actstore.ingest.progress import progress_bar
from actstore.store.errors import ActstoreError, unknown, warn
from actstore.store.layer import Array
from actstore.store.layer_group import add_layers
from actstore.store.reader import Store

# Sentences are sorted by length within a window, then put back in order and written.
WINDOW_VALUES = 1 << 22
BATCHES_PER_WINDOW = 8


def choose_layers(layers: str | Sequence[str] | None) -> list[str]:
    names = layers.split(",") if isinstance(layers, str) else LAYERS if layers is None else layers
    names = list(dict.fromkeys(str(name).strip() for name in names))
    for name in names or [""]:
        if name not in LAYERS:
            raise unknown("LSTM layer", name, LAYERS)
    return names


def check_view(model: SavedModel, view: str) -> None:
    if view != model.config.view:
        raise ActstoreError(
            f"The model {model.name} reads the {model.config.view!r} view, not {view!r}. Ingest "
            f"the corpus with --view {model.config.view}, or train a model with --view {view}."
        )


def capture(
    store: Store, model: SavedModel, layers: list[str], *, prefix: str, dtype: Any, progress: bool
) -> None:
    config = model.config
    check_view(model, store.manifest.provenance.get("view", config.view))
    column = get_view(config.view).symbol_column
    schema = store.schema("tokens")
    if "sentence_id" not in schema.names or column not in schema.names:
        raise ActstoreError(
            f"The model reads the column {column!r}, one sentence_id at a time, but {store.root} "
            f"has the columns {schema.names}. Write the store with both."
        )
    names = {name: f"{prefix.removesuffix('_')}_{name}" if prefix else name for name in layers}

    def batches() -> Iterator[dict[str, torch.Tensor]]:
        unseen = 0
        with progress_bar("Capturing", store.manifest.rows, progress) as advance:
            for window in _windows(_sentences(store, column, model), _window_rows(model)):
                values = _run(model, window, layers)
                yield {names[name]: values[name] for name in layers}
                unseen += sum(int((ids == UNKNOWN).sum()) for ids in window)
                advance(sum(map(len, window)))
        if unseen > store.manifest.rows / 2:
            warn(
                f"{unseen / store.manifest.rows:.0%} of the tokens are outside the vocabulary of "
                f"{model.name}, which read them all as one unknown symbol."
            )

    if not store.manifest.rows:
        raise ActstoreError(f"{store.root} has no tokens to run a model on. Ingest a corpus first.")
    provenance = {
        "model": model.name,
        "cell": config.cell,
        "weights_sha256": config.weights_sha256,
        "training": config.training,
    }
    add_layers(store, list(names.values()), batches(), dtype, provenance)


def _window_rows(model: SavedModel) -> int:
    return max(WINDOW_VALUES // model.config.units, 1)


def _sentences(store: Store, column: str, model: SavedModel) -> Iterator[Array]:
    """The symbol ids of each run of rows with one sentence_id."""
    pending: list[Array] = []
    current = None
    for batch in store.batches("tokens", ["sentence_id", column]):
        if batch["sentence_id"].null_count:
            raise ActstoreError(f"Some tokens of {store.root} have no sentence_id. Give each one.")
        ids = model.vocabulary.encode(batch[column])
        runs = pc.run_end_encode(batch["sentence_id"])
        pieces = np.split(ids, runs.run_ends.to_numpy()[:-1])
        for sentence_id, piece in zip(runs.values.to_pylist(), pieces, strict=True):
            if pending and sentence_id != current:
                yield np.concatenate(pending)
                pending = []
            pending.append(piece)
            current = sentence_id
    yield np.concatenate(pending)


def _windows(sentences: Iterator[Array], size: int) -> Iterator[list[Array]]:
    window: list[Array] = []
    rows = 0
    for sentence in sentences:
        if rows >= size:
            yield window
            window, rows = [], 0
        window.append(sentence)
        rows += len(sentence)
    yield window


@torch.no_grad()
def _run(model: SavedModel, sentences: list[Array], layers: list[str]) -> dict[str, torch.Tensor]:
    """Each layer [row, unit], with the rows in the order of `sentences`."""
    lengths = np.array([len(sentence) for sentence in sentences])
    starts = torch.from_numpy(np.cumsum(lengths) - lengths)
    out = {name: torch.empty(int(lengths.sum()), model.config.units) for name in layers}
    for batch in batch_by_length(lengths, _window_rows(model) // BATCHES_PER_WINDOW):
        inputs = model.module.embed(model_inputs([sentences[index] for index in batch]))
        real = torch.arange(len(inputs) - 1)[:, None] < torch.from_numpy(lengths[batch])
        position, member = real.nonzero(as_tuple=True)
        rows = starts[batch][member] + position
        for name, values in lstm_values(model.module.lstm, inputs, layers).items():
            out[name][rows] = values[position + 1, member]  # step 0 read the start symbol
    return out
