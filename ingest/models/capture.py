"""Running a model over a store's sentences, and storing what it computes as layers."""

import itertools
import operator
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from actstore.ingest.corpus.views import get_view
from actstore.ingest.models import saved
from actstore.ingest.models.lstm import LAYERS, lstm_values
from actstore.ingest.models.saved import SavedModel
from actstore.ingest.models.vocabulary import UNKNOWN, batch_by_length, model_inputs
from actstore.ingest.progress import progress_bar
from actstore.store.errors import ActstoreError, unknown, warn
from actstore.store.extension import extending
from actstore.store.files import PathLike
from actstore.store.layer import Array
from actstore.store.layer_group import storage_dtype
from actstore.store.reader import Store

# Sentences are sorted by length within a window, then put back in order and written.
WINDOW_VALUES = 1 << 22
BATCHES_PER_WINDOW = 8


class Capture:
    """A model and what to keep of it. Making one checks the options."""

    def __init__(
        self,
        model: PathLike,
        layers: str | Sequence[str] | None,
        prefix: str,
        dtype: Any,
        progress: bool,
    ) -> None:
        self._model = saved.load(model)
        self._dtype = storage_dtype(dtype)
        self._progress = progress
        prefix = prefix.removesuffix("_") + "_" if prefix else ""
        self._names = {layer: prefix + layer for layer in _choose_layers(layers)}
        self.view = self._model.config.view

    def check_view(self, view: str) -> None:
        if view != self.view:
            raise ActstoreError(
                f"The model {self._model.name} reads the {self.view!r} view, not {view!r}. Ingest "
                f"the corpus with --view {self.view}, or train a model with --view {view}."
            )

    def into(self, store: Store) -> None:
        self.check_view(store.manifest.provenance.get("view", self.view))
        column, columns = get_view(self.view).symbol_column, store.schema("tokens").names
        if not {"sentence_id", column} <= set(columns) or not store.manifest.rows:
            raise ActstoreError(
                f"The model reads the column {column!r}, one sentence_id at a time, but "
                f"{store.root} has {store.manifest.rows} tokens with the columns {columns}. Write "
                "a store that has both."
            )
        config = self._model.config
        provenance = {
            "model": self._model.name,
            "cell": config.cell,
            "weights_sha256": config.weights_sha256,
            "training": config.training,
        }
        with closing(self._batches(store, column)) as batches:
            with extending(
                store, provenance, layers=list(self._names.values()), dtype=self._dtype
            ) as e:
                for batch in batches:
                    e.append_layers(batch)

    def _batches(self, store: Store, column: str) -> Generator[dict[str, torch.Tensor]]:
        model, rows, unseen = self._model, store.manifest.rows, 0
        with progress_bar("Capturing", rows, self._progress) as advance:
            for window in _windows(_sentences(store, column, model), _window_rows(model)):
                values = _run(model, window, list(self._names))
                yield {name: values[layer] for layer, name in self._names.items()}
                unseen += sum(int((ids == UNKNOWN).sum()) for ids in window)
                advance(sum(map(len, window)))
        if unseen > rows / 2:
            warn(
                f"{unseen / rows:.0%} of the tokens are outside the vocabulary of {model.name}, "
                "which read them all as one unknown symbol."
            )


def _choose_layers(layers: str | Sequence[str] | None) -> list[str]:
    names = layers.split(",") if isinstance(layers, str) else LAYERS if layers is None else layers
    names = list(dict.fromkeys(str(name).strip() for name in names))
    for name in names or [""]:
        if name not in LAYERS:
            raise unknown("LSTM layer", name, LAYERS)
    return names


def _window_rows(model: SavedModel) -> int:
    return max(WINDOW_VALUES // model.config.units, 1)


def _sentences(store: Store, column: str, model: SavedModel) -> Iterator[Array]:
    """The symbol ids of each run of rows with one sentence_id, in one document."""
    keys = [key for key in ("document_id", "sentence_id") if key in store.schema("tokens").names]

    def rows() -> Iterator[tuple[tuple[Any, ...], int]]:
        for batch in store.batches("tokens", [*keys, column]):
            sentences = zip(*(batch[key].to_pylist() for key in keys), strict=True)
            yield from zip(sentences, model.vocabulary.encode(batch[column]).tolist(), strict=True)

    seen, token = set(), 0
    for sentence, members in itertools.groupby(rows(), key=operator.itemgetter(0)):
        if sentence[-1] is None or sentence in seen:
            raise ActstoreError(
                f"Token {token} of {store.root} has the sentence_id {sentence[-1]}, which is "
                "missing or was used before. Give each sentence its own id and consecutive rows."
            )
        seen.add(sentence)
        ids = np.array([symbol for _, symbol in members])
        token += len(ids)
        yield ids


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
