"""Running a model over a store's sentences, and storing what it computes."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.ingest.corpus.block import Block
from actstore.ingest.corpus.views import get_view
from actstore.ingest.models.alignment import STATUSES, Aligned, align, encoded
from actstore.ingest.models.choosing import choose
from actstore.ingest.models.forward import Forward
from actstore.ingest.models.loading import load
from actstore.ingest.models.options import Options
from actstore.ingest.models.pieces import by_piece
from actstore.ingest.models.sentences import has_piece_rows, in_context, read_sentences
from actstore.ingest.models.summary import Summary
from actstore.ingest.models.survey import OUTPUT, survey
from actstore.ingest.models.windows import Windows, chunks
from actstore.ingest.progress import announce_layers, progress_bar, say
from actstore.store.errors import ActstoreError
from actstore.store.extension import Extension, extending
from actstore.store.reader import Store

# Windows are sorted by length within a chunk. One chunk is written while the next is computed.
CHUNK_VALUES = 1 << 26
CHUNK_ROWS = 1 << 14
ALIGNMENT_COLUMNS = ("n_pieces", "alignment")


class Capture:
    """A model and what to keep of it. Making one loads the model and checks the options."""

    def __init__(self, source: Any, options: Options, progress: bool) -> None:
        self.model = model = load(source, options)
        self._options, self._progress = options, progress
        self._survey = survey(model)
        self._layers = choose(model, self._survey, options.layers, options.prefix)
        self._window = self._check_window()
        self._sites = dict(self._layers)
        if options.surprisal:
            if not (model.predicts and self._survey.causal and OUTPUT in self._survey.sites):
                raise ActstoreError(
                    f"Surprisal needs a model that predicts each piece from those before it, and "
                    f"{model.name} does not. Leave --surprisal out."
                )
            self._sites[OUTPUT] = self._survey.sites[OUTPUT]
        if not self._sites:
            raise ActstoreError("No layer was named. Name some, or leave --layers out.")

    def check_view(self, view: str) -> None:
        if self.model.view not in (None, view):
            raise ActstoreError(
                f"The model {self.model.name} reads the {self.model.view!r} view, not {view!r}. "
                f"Ingest the corpus with --view {self.model.view}, or train a model with --view "
                f"{view}."
            )

    def rows_of(self, blocks: Iterator[Block], view: str) -> Iterator[Block]:
        """The rows that a new store needs for this capture."""
        if self._options.pool != "none":
            return blocks
        if view != "words" or self.model.view is not None:
            raise ActstoreError(
                "--pool none is for a tokenizer that cuts words into pieces. Here each row is "
                "one symbol already, so leave it out."
            )
        return by_piece(blocks, self.model.tokeniser, self._options.context)

    def into(self, store: Store) -> None:
        model, options, rows = self.model, self._options, store.manifest.rows
        pool, sentences = self._pool(store), self._sentences(store)
        described, is_new = self._alignment_columns(store)
        columns = dict(zip(ALIGNMENT_COLUMNS, described, strict=True)) if is_new else {}
        columns |= {"surprisal": f"{options.prefix}surprisal"} if options.surprisal else {}
        forward = Forward(model, self._survey.feeding, self._sites, pool, options.batch_tokens)
        windows, summary = Windows(self._window, self._survey.causal), Summary()
        widths = {name: site.units for name, site in self._layers.items()}
        size = min(CHUNK_ROWS, CHUNK_VALUES // max(sum(widths.values()), 1) + 1)
        provenance = self._provenance(pool, described)
        with extending(
            store, provenance, layers=[*widths], columns=[*columns.values()], dtype=options.dtype
        ) as extension:
            announce_layers(store, widths, options.dtype, self._progress)
            with (
                progress_bar("Capturing", rows, self._progress) as advance,
                ThreadPoolExecutor(1) as writer,
            ):
                written: Future[None] = writer.submit(lambda: None)
                for chunk in chunks(windows.of(sentences), size):
                    values = forward(chunk, summary.rows)
                    written.result()
                    written = writer.submit(_write, extension, chunk, values, columns)
                    advance(summary.add(chunk))
                written.result()
        if model.view is None:
            say(summary.text(pool, described, windows.cuts), self._progress)
        summary.warn(model.name, forward.peaks)

    def _sentences(self, store: Store) -> Iterator[tuple[Aligned, bool]]:
        view = store.manifest.provenance.get("view", self.model.view or "words")
        self.check_view(view)
        sentences = read_sentences(store, get_view(view).symbol_column)
        tokeniser, pool = self.model.tokeniser, self._pool(store)
        return (
            (align(sentence, pieces, pool, tokeniser.unknown), sentence.before is not None)
            for sentence, pieces in encoded(in_context(sentences, self._options.context), tokeniser)
        )

    def _pool(self, store: Store) -> str:
        by_piece, pool = has_piece_rows(store), self._options.pool
        if pool is not None and by_piece != (pool == "none"):
            raise ActstoreError(
                f"{store.root} has a row for each {'piece' if by_piece else 'word'}, which "
                f"--pool {pool} cannot fill. Ingest the corpus again, with the model and that pool."
            )
        return pool or ("none" if by_piece else "last")

    def _check_window(self) -> int | None:
        """How many pieces a window holds, besides special tokens."""
        model, asked = self.model, self._options.window
        length = asked or model.max_length
        specials = len(model.tokeniser.prefix) + len(model.tokeniser.suffix)
        if length is not None and not specials + 2 <= length <= (model.max_length or length):
            most = f" to {model.max_length:,}" if model.max_length else " on"
            raise ActstoreError(
                f"{model.name} cannot read windows of {length:,} pieces. Give a --window from "
                f"{specials + 2}{most}."
            )
        return None if length is None else length - specials

    def _alignment_columns(self, store: Store) -> tuple[list[str], bool]:
        """The columns that describe this alignment, and whether they have to be written."""
        options, fingerprint = self._options, self.model.tokeniser.fingerprint
        if self.model.view is not None:
            return [], False
        if has_piece_rows(store):
            return list(ALIGNMENT_COLUMNS), False
        names = [options.prefix + name for name in ALIGNMENT_COLUMNS]
        for group in store.manifest.columns:
            made = group.provenance.get("tokenizer"), group.provenance.get("context")
            if (
                fingerprint
                and made == (fingerprint, options.context)
                and {*names} <= {*group.names}
            ):
                return names, False
        if {*map(str.lower, names)} & {*map(str.lower, store.schema("tokens").names)}:
            stem = next(iter(self._layers), f"{options.prefix}surprisal")
            names = [f"{stem}_{name}" for name in ALIGNMENT_COLUMNS]
        return names, True

    def _provenance(self, pool: str, described: list[str]) -> dict[str, Any]:
        model, options = self.model, self._options
        return {
            **model.provenance,
            "taps": {name: str(site.tap) for name, site in self._layers.items()},
            "pool": pool,
            "context": options.context,
            "window": options.window or model.max_length,
            "special_ids": [model.tokeniser.prefix, model.tokeniser.suffix],
            "tokenizer": model.tokeniser.fingerprint,
            "alignment_columns": described,
            "torch": version("torch"),
        }


def _write(
    extension: Extension, chunk: list[Aligned], values: dict[str, Any], columns: dict[str, str]
) -> None:
    known = {
        "n_pieces": np.concatenate([window.n_pieces for window in chunk]).astype(np.int32),
        "alignment": pa.array(STATUSES).take(np.concatenate([window.status for window in chunk])),
        "surprisal": values.pop(OUTPUT).numpy() if OUTPUT in values else None,
    }
    if columns:
        extension.append_columns({name: known[role] for role, name in columns.items()})
    if values:
        extension.append_layers(values)
