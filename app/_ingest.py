"""From corpus files to an open store."""

from collections.abc import Sequence

from actstore._dataset import Dataset
from actstore.ingest.pipeline import ingest
from actstore.store.files import PathLike, local_path


def from_corpus(
    corpus: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    model: PathLike | None = None,
    layers: str | Sequence[str] | None = None,
    view: str | None = None,
    dtype: str = "float32",
    skip_bad: bool = False,
    encoding: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Dataset:
    """Make a store at `out` from files or folders of bracketed trees.

    Without `model` it holds only tables, and torch is not imported. With one, `layers` and
    `dtype` are as in `Dataset.capture`. `view` defaults to the model's, or else to "words".
    Malformed trees stop the run, unless `skip_bad`.
    """
    ingest(
        corpus,
        local_path(out),
        model=model,
        layers=layers,
        view=view,
        dtype=dtype,
        skip_bad=skip_bad,
        encoding=encoding,
        overwrite=overwrite,
        progress=progress,
    )
    return Dataset(out)
