"""From corpus files, or hidden states that were saved elsewhere, to an open store."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from actstore._dataset.capturing import tokens_where
from actstore._dataset.dataset import Dataset
from actstore.common.arrays import Array
from actstore.common.docstrings import shared_arguments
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


@shared_arguments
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
    """Make a store from [a corpus](corpora.md), and optionally capture a model over it.

    If it stops, the same call resumes. Without a `model`, the store holds only tables, and torch is
    not imported.

    Args:
        corpus: A file or folder, a list of them, or [data in memory](corpora.md#from-memory): a
            DataFrame, an Arrow table, a Hugging Face dataset, or any iterable of texts or records.
            A record with `messages` is [a conversation](chats.md), and each message becomes a
            sentence.
        out: The folder of the new store.
        model: A model to capture: a name on the Hugging Face Hub, a folder or a torch module.
        layers: The model's layers to store: names, dotted module paths or globs, or a dict that
            also chooses their stored names.
        view: [The sequence of symbols](treebanks.md#views) that become tokens, such as `"pos"` or
            `"paren"`. By default the view that the model was trained on, or else `"words"`.
        {corpus_options}
        capture_where: An SQL condition over `tokens`. The model's layers are stored only for the
            tokens that match it. `capture` calls this option `where`.
        overwrite: Replace a store at `out`, once the new one is complete.
        append: [Add the corpus](adding.md#more-text) to the store at `out`, if there is one, and
            repeat its captures on the new text. You need to give `model` only if it is neither on
            the Hub nor in a folder nearby.
        {progress}
        **options: With a `model`, any of the options of [`capture`](#datasetcapture).

    Returns:
        The store, as a [`Dataset`](#dataset).

    Example:
        actstore.from_corpus(["The dog barks."], "dog.acts", model="distilbert/distilgpt2")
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


@shared_arguments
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
    """Make a store from [the hidden states that vLLM saved](importing.md#from-vllm).

    Args:
        folder: A folder with a safetensors file for each request. Each file holds `hidden_states`
            `[token, layer, unit]` and `token_ids`, and becomes a sentence.
        out: The folder of the new store.
        layers: A name for each layer in the files, or vLLM's id for each: 0 becomes `embed`, and 4
            becomes `block3`. By default they are `hidden0`, `hidden1` and so on.
        tokenizer: The model's tokenizer, or its name. With it, the store also holds the text.
        {dtype}
        overwrite: Replace a store at `out`, once the new one is complete.
        {progress}

    Returns:
        The store, as a [`Dataset`](#dataset).

    Example:
        actstore.from_safetensors("states", "run.acts", layers=[0, 12])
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
    """Show [how a corpus would be read](corpora.md#checking-what-was-read), and write nothing.

    You get the same warnings and errors as from [`from_corpus`](#from_corpus).

    Args:
        corpus: A file or folder, a list of them, or data in memory.
        view: [The sequence of symbols](treebanks.md#views) that become tokens. By default
            `"words"`.
        where: An SQL condition that chooses the sentences to keep, such as `"length < 50"`.
        **options: The arguments of [`from_corpus`](#from_corpus) that say how to read the corpus,
            such as `format`, `field` and `word`.

    Returns:
        The text that `actstore ingest --dry-run` prints: the format, the roles of the columns, the
        counts and the first sentences.

    Example:
        print(actstore.preview_corpus("actstore-demo/synthetic.mrg"))
    """
    known = inspect.signature(Corpus).parameters.keys() - {"corpus", "follows"}
    if strays := sorted(options.keys() - known):
        raise unknown("option for reading", strays[0], sorted(known))
    return preview(Corpus(corpus, **options), get_view(view or "words"), where)
