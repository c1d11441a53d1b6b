"""From corpus files, and perhaps a model, to a finished store."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables import write_tables
from actstore.ingest.corpus.views import get_view
from actstore.ingest.models.options import Options
from actstore.store.destination import check_destination, replacing, write_errors
from actstore.store.errors import ActstoreError
from actstore.store.files import PathLike
from actstore.store.reader import Store


def ingest(
    corpus: PathLike | Sequence[PathLike],
    out: Path,
    *,
    model: Any,
    options: Options,
    view: str | None,
    format: str | None,
    field: str | None,
    columns: str | Sequence[str] | None,
    where: str | None,
    skip_bad: bool,
    encoding: str | None,
    overwrite: bool,
    progress: bool,
) -> None:
    """Options are checked first. A store at `out` stays until the new one has its layers."""
    capture = None
    with write_errors(out):
        check_destination(out, overwrite)
    if model is not None:
        from actstore.ingest.models.capture import Capture

        capture = Capture(model, options, progress)
        view = view or capture.model.view or "words"
        capture.check_view(view)
    elif given := options.given():
        flag = f"--{given[0].replace('_', '-')}"
        raise ActstoreError(f"{flag} is for a model. Name one with --model (model= in Python).")
    reading = get_view(view or "words")
    parsed = Corpus(
        corpus,
        format=format,
        field=field,
        columns=columns,
        skip_bad=skip_bad,
        encoding=encoding,
        progress=progress,
    )
    blocks = parsed.blocks(reading, where)
    provenance = {"view": reading.name, "corpus": {**parsed.provenance(), "where": where}}
    if capture is not None:
        blocks = capture.rows_of(blocks, reading.name)
        provenance |= {"pool": "none"} if options.pool == "none" else {}
    with write_errors(out), replacing(out, overwrite) as folder:
        write_tables(blocks, folder, provenance)
        if capture is not None:
            capture.into(Store(folder))
