"""From corpus files, or hidden states that were saved elsewhere, to an open store."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from actstore._dataset.capturing import tokens_where
from actstore._dataset.dataset import Dataset
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown
from actstore.common.files import PathLike, local_path
from actstore.common.resources import Resources
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.preview import preview
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.growth.append import append_corpus
from actstore.ingest.models.options import Layers, Options
from actstore.ingest.pipeline import ingest
from actstore.store.format.manifest import is_store
from actstore.store.reader import Store
from actstore.store.write.destination import holds_nothing


def from_corpus(
    corpus: Any,
    out: PathLike,
    *,
    model: Any = None,
    layers: Layers = None,
    view: str | None = None,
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
    capture_where: str | None = None,
    skip_bad: bool = False,
    encoding: str | None = None,
    overwrite: bool = False,
    append: bool = False,
    progress: bool = True,
    **options: Any,
) -> Dataset:
    """Make a store at `out` from corpus files or folders, or from data in memory.

    That may be a pandas frame, an Arrow table, a Hugging Face dataset, or any iterable of texts or
    records. A record with `messages` is a conversation, with a sentence for each message.

    The `format` of files is detected, such as brackets, conllu, columns, text, jsonl or csv.
    `field` names the text or the tokens of a record, and `columns` the columns of a file without
    a header. `where` is an SQL expression that chooses sentences, such as "length < 50".

    In a table with a `word` in each row, rows that share their `document` and `sentence` values
    make one sentence, sorted by `order`. Several names in `field` give a sentence for each.
    A `pretokenized` text is cut at spaces only, and `paragraphs` cuts wrapped prose into sentences.

    Without `model` it holds only tables, and torch is not imported. With one, `layers` and
    `options` are as in `Dataset.capture`, whose `where` is `capture_where` here.
    `view` defaults to the model's, or else to "words".
    Malformed sentences stop the run, unless `skip_bad`. The same call resumes one that stopped.

    `append` adds the corpus to the store at `out`, if there is one, and repeats its captures on
    the new text. `model` is then needed only if it is not on the Hub or in a folder nearby.
    """
    read = functools.partial(
        Corpus,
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
    if overwrite and append:
        raise ActstoreError("A store is either replaced or appended to. Choose one of the two.")
    asked = Options.of({"layers": layers, "where": capture_where, **options})
    given = {"model": model, "options": asked, "view": view, "where": where, "progress": progress}
    if append and is_store(root := local_path(out)) and not holds_nothing(root):
        append_corpus(read, root, select=_fresh_tokens_where, extend=_extended, **given)
    else:
        ingest(read, local_path(out), select=tokens_where, overwrite=overwrite, **given)
    return Dataset(out)


def _fresh_tokens_where(store: Store, where: str) -> Array:
    from actstore.queries.derive.extend import stale_in

    if stale := stale_in(store, where):
        raise ActstoreError(f"{stale[0]} has no values for the new tokens.")
    return tokens_where(store, where)


def _extended(draft: Store) -> Store:
    from actstore.queries.data import Data
    from actstore.queries.derive.extend import extend_columns

    return extend_columns(Data(draft, Resources.parse(None)))


def from_safetensors(
    folder: PathLike,
    out: PathLike,
    *,
    layers: str | Sequence[str | int] | None = None,
    tokenizer: Any = None,
    dtype: Any = "float32",
    overwrite: bool = False,
    progress: bool = True,
) -> Dataset:
    """Make a store at `out` from a folder with a safetensors file for each request, as vLLM saves.

    Each file has `hidden_states` [token, layer, unit] and `token_ids`, and becomes a sentence.
    `layers` has a name for each layer, or vLLM's ids: 0 becomes `embed`, and 4 `block3`.
    The model's `tokenizer`, or its name, adds the text.
    """
    from actstore.ingest.hidden_states import import_requests
    from actstore.store.layers.layer_group import storage_dtype

    source, root = local_path(folder), local_path(out)
    import_requests(source, root, layers, tokenizer, storage_dtype(dtype), overwrite, progress)
    return Dataset(out)


def preview_corpus(
    corpus: Any,
    *,
    view: str | None = None,
    where: str | None = None,
    **options: Any,
) -> str:
    """Describe how `from_corpus` would read a corpus, given its `options` for reading.

    The text has the format, the roles of columns, the counts and the first sentences. The same
    warnings and errors are given, and nothing is written.
    """
    known = inspect.signature(Corpus).parameters.keys() - {"corpus", "follows"}
    if strays := sorted(options.keys() - known):
        raise unknown("option for reading", strays[0], sorted(known))
    return preview(Corpus(corpus, **options), get_view(view or "words"), where)
