"""From corpus files, and perhaps a model, to a finished store."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError
from actstore.common.progress import say
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.corpus.tables.write import write_tables
from actstore.ingest.models.options import Options, Select
from actstore.store.format.manifest import Manifest, as_json
from actstore.store.reader import Store
from actstore.store.write.destination import check_destination, committed, holds_nothing, replacing
from actstore.store.write.lock import remove_staged

if TYPE_CHECKING:
    from actstore.ingest.capture.capture import Capture


def ingest(
    read: Callable[[], Corpus],
    out: Path,
    *,
    model: Any,
    options: Options,
    select: Select,
    view: str | None,
    where: str | None,
    overwrite: bool,
    progress: bool,
) -> None:
    """Write a corpus, and a model's layers, to `out`. An old store stays until the new is whole."""
    capture = None
    with write_errors(out):
        earlier = committed(out)
        check_destination(out, overwrite or bool(earlier and "corpus" in earlier.provenance))
    if model is not None:
        from actstore.ingest.capture.capture import Capture

        capture = Capture(model, options, select, progress)
        view = view or capture.model.view or "words"
        capture.check_view(view)
    elif given := options.given():
        flag = f"--{given[0].replace('_', '-').replace('where', 'capture-where')}"
        raise ActstoreError(f"{flag} is for a model. Name one with --model (model= in Python).")
    reading = get_view(view or "words")
    parsed = read()
    blocks = parsed.blocks(reading, where)
    provenance = {"view": reading.name, "corpus": {**parsed.provenance(), "where": where}}
    if capture is not None:
        blocks = capture.rows_of(blocks, reading.name)
        provenance |= {"pool": "none"} if options.pool == "none" else {}
        capture = None if capture.is_empty else capture
    run = _Run(blocks, as_json(provenance), capture)
    with write_errors(out):
        if holds_nothing(out):
            run.start(out)
        elif not overwrite:
            run.go_on(out, progress)
        elif not run.resumes(out):
            with replacing(out) as folder:
                if not run.resumes(folder, staged=True):
                    remove_staged(out)
                    run.start(folder)


@dataclass
class _Run:
    blocks: Iterator[Block]
    provenance: dict[str, Any]
    capture: "Capture | None"

    def start(self, folder: Path) -> None:
        write_tables(self.blocks, folder, self.provenance)
        if self.capture is not None:
            self.capture.into(Store(folder))

    def go_on(self, folder: Path, progress: bool) -> None:
        """Do what an earlier run of the same command has left to do, which may be nothing."""
        store = Store(folder)
        if causes := self._differences(store.manifest):
            raise ActstoreError(
                f"{folder} already holds a store that differs from this one: {'; '.join(causes)}. "
                "Choose another path, or replace it with --overwrite (overwrite=True in Python). "
                "To add layers to it, use `actstore capture`."
            )
        say(f"{folder} already holds the tables of this corpus.", progress)
        if self.capture is not None:
            self.capture.into(store)

    def resumes(self, folder: Path, staged: bool = False) -> bool:
        """Finish the capture in `folder`, if it is this one. A `staged` one may be whole."""
        old = committed(folder)
        if not (self.capture and old and (old.capture or staged)) or self._differences(old):
            return False
        if old.capture and (old.layers or old.columns):  # an overwrite must not keep those
            return False
        from actstore.ingest.capture.resume import DifferentCapture

        with suppress(DifferentCapture):
            if old.capture or self.capture.is_in(Store(folder)):
                self.capture.into(Store(folder))
                return True
        return False

    def _differences(self, manifest: Manifest) -> list[str]:
        old, new = _settings(manifest.provenance), _settings(self.provenance)
        found = [
            f"its {key} is {old.get(key)!r:.80}, not {new.get(key)!r:.80}"
            for key in {**old, **new}
            if old.get(key) != new.get(key) and key not in ("files", "skipped")
        ]
        for was, now in itertools.zip_longest(old.get("files", []), new["files"]):
            if was != now:
                names = [file["source"] if file else "no file" for file in (was, now)]
                change = "has changed" if names[0] == names[1] else f"stood where {names[1]} does"
                found.insert(0, f"it is of another corpus ({names[0]} {change})")
                break
        if "copies" in manifest.provenance:
            found.append("it is a partial copy")
        if "appended" in manifest.provenance:
            found.append("rows were appended to it")
        if self.capture is None and manifest.capture:
            found.append("it has an unfinished capture, and no --model is given")
        asked = self.capture.layers if self.capture and not manifest.capture else {}
        if manifest.layers and (missing := [n for n in asked if n not in manifest.layers]):
            found.append(f"it has the layers {', '.join(manifest.layers)}, not {missing[0]}")
        return found


def _settings(provenance: dict[str, Any]) -> dict[str, Any]:
    return {key: provenance.get(key) for key in ("view", "pool")} | provenance.get("corpus", {})
