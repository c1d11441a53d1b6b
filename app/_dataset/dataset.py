"""A store, opened for queries."""

import copy
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actstore._dataset.analyses import Analyses
from actstore._dataset.changes import Changes
from actstore._dataset.info import describe, format_info
from actstore._results.result import Result
from actstore.common.aliases import Names
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, warn
from actstore.common.files import PathLike
from actstore.store.io import locate
from actstore.store.reader import Store

if TYPE_CHECKING:
    import xarray

    from actstore.queries.data import Data
    from actstore.queries.export.batches import Batches
    from actstore.queries.export.sentence_batches import SentenceBatches


@shared_arguments
def open(
    path: PathLike,
    *,
    memory_limit: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Dataset":
    """Open a store, to query it or add to it.

    Args:
        path: The store's folder, or [its URL](sharing.md#opening-a-url), which may start with
            `https://`, `s3://` or `hf://`.
        memory_limit: How much [working memory](speed.md#memory) a query may use, in bytes or as a
            text such as `"4GB"`. The default is 512 MiB for each core and at least 1 GiB, but at
            most half of what the machine, its cgroups and SLURM allow.
        {storage_options}

    Returns:
        The store, as a [`Dataset`](#dataset).

    Example:
        ds = actstore.open("actstore-demo/demo.acts")
    """
    return Dataset(path, memory_limit=memory_limit, storage_options=storage_options)


class Dataset(Analyses, Changes):
    """An open store, as [`open`](#open) and [`from_corpus`](#from_corpus) return it.

    `len(ds)` is the number of tokens, and `print(ds)` shows the same summary as `actstore info`.
    Each call sees the data that was committed when the call began.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        memory_limit: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        from actstore.common.resources import Resources

        self._place = locate(path, storage_options)
        self._resources = Resources.parse(memory_limit)
        self._store()

    @property
    def path(self) -> Path | str:
        """The store's folder, or its URL without any credentials."""
        return self._place.root

    @property
    def layers(self) -> dict[str, int]:
        """A dict from the name of each layer to its number of units."""
        return {name: layer.spec.units for name, layer in Store(self._place).layers.items()}

    def __len__(self) -> int:
        """The number of tokens."""
        return Store(self._place).manifest.rows

    def __repr__(self) -> str:
        return format_info(self.info())

    def info(self) -> dict[str, Any]:
        """Describe the store in a dict of JSON values, without reading any activations.

        Keys of the dict:
            path, format_version, finished, provenance: Where the store is, and what [its
                manifest](format.md#the-manifest) says about it.
            tables: For each table, its number of `rows` and the type of each of its `columns`.
            layers: For each layer, its `units`, `dtype`, `sparse`, `tokens`, `nonzeros` (None if it
                is dense), `bytes` and `provenance`. `rounding` is the recorded error of storing it
                in that type, or None. `unit_columns` names its columns in the table `units`.
            attention: For each block with [attention](attention.md), its `name` in the store,
                `heads`, `dtype`, `tokens`, `pairs` (of a token and a key), `bytes` and
                `provenance`.
            stale: The layers and columns that lack values for [appended text](adding.md#more-text),
                each with advice on how to refresh it.
            unfinished: None, or the `names`, `rows_done` and `provenance` of an unfinished capture.
        """
        return describe(Store(self._place))

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        tables: Mapping[str, Any] | None = None,
    ) -> Result:
        """Run one [SQL query](sql.md) on the store's tables, in DuckDB's dialect.

        Args:
            query: The text of the query. Units count from 0, so `c[0]` is the first unit of `c`.
            params: Values for the query's parameters: a list for `?`, or a dict for `$name`.
            tables: Your own tables for the query to use, as a dict from a name to a DataFrame, an
                Arrow table or a `Result`.

        Returns:
            The answer, as a [`Result`](#result).

        Example:
            ds.sql("SELECT pos, avg(c[17]) FROM tokens WHERE split = ? GROUP BY pos", ["test"])
        """
        from actstore.queries.sql.run.answer_size import check_answer_size
        from actstore.queries.sql.run.query import run

        store, params, resources = self._store(), copy.deepcopy(params), self._resources
        ask = functools.partial(run, store, resources=resources, params=params, tables=tables)
        result = Result(functools.partial(ask, query))
        result._source = store, query, params
        result._check_size = functools.partial(
            check_answer_size, store, query, ask, resources.memory
        )
        return result

    @shared_arguments
    def batches(
        self,
        layers: Names,
        batch_size: int = 4096,
        *,
        columns: Names | None = None,
        where: str | None = None,
        seed: int = 0,
    ) -> "Batches":
        """Read the tokens in [shuffled batches](batches.md#tokens), to train a model of your own.

        Each token comes once in an epoch, even across the workers of a
        `DataLoader(batches, batch_size=None)`. Tokens that lack a value in one of the layers are
        left out.

        Args:
            {layers}
            batch_size: The number of tokens in a batch.
            columns: SQL expressions over `tokens` to include in each batch, such as labels.
            {where}
            seed: The seed of the shuffle.

        Returns:
            A torch `IterableDataset`. Each batch is a dict of tensors: `token_id`, the layers and
            the `columns`. A sparse layer comes as a sparse COO tensor. The dataset has a `len()`,
            its `set_epoch(epoch)` gives another order, and its `classes` lists the values of each
            column of text.

        Example:
            batches = ds.batches("c", 256, columns="pos", where="split = 'train'")
        """
        from actstore.queries.export.batches import token_batches

        return token_batches(self._data(), layers, batch_size, columns, where, seed)

    @shared_arguments
    def sentence_batches(
        self,
        layers: Names,
        batch_size: int = 32,
        *,
        columns: Names | None = None,
        where: str | None = None,
        seed: int = 0,
    ) -> "SentenceBatches":
        """Read [whole sentences](batches.md#whole-sentences) in shuffled, padded batches.

        Args:
            {layers}
            batch_size: The number of sentences in a batch.
            columns: SQL expressions over `tokens` to include in each batch. The column `head` comes
                as a position in the sentence.
            where: An SQL condition over `tokens`. Tokens that do not match it are masked out.
            seed: The seed of the shuffle.

        Returns:
            A torch `IterableDataset` with `len()`, `set_epoch(epoch)` and `classes`. Each batch is
            a dict of `token_id`, `mask` and the `columns`, all `[sentence, token]`, and the layers,
            `[sentence, token, unit]`. `mask` is true for the tokens that match `where` and lack no
            value, and the layers are 0 elsewhere. The dataset's `read(sentence_id)` gives a batch
            of the sentence with that id, or of a list of ids.

        Example:
            batch = ds.sentence_batches("c", columns="pos").read([7, 8])
        """
        from actstore.queries.export.sentence_batches import SentenceBatches

        return SentenceBatches(self._data(), layers, batch_size, columns, where, seed)

    def to_xarray(
        self, layers: Names | None = None, *, columns: Names | None = None
    ) -> "xarray.Dataset":
        """View layers as lazy xarray arrays, with the tokens' columns as coordinates.

        Args:
            layers: Names of layers or globs, in a list or separated by commas. By default all
                layers.
            columns: The columns to load as coordinates. By default all columns of `tokens`. Columns
                of `sentences` are loaded only if you name them.

        Returns:
            An `xarray.Dataset` of lazy float32 arrays `[token, unit]`. If the layers differ in
            width, the second dimension is named `unit_<width>`.

        Example:
            ds.to_xarray("c")["c"].groupby("pos").std().compute()
        """
        from actstore.queries.export.xarray_view import to_xarray

        data, columns = self._data(), [columns] if isinstance(columns, str) else columns
        return to_xarray(data.store, data.any_layers(layers), columns)

    def _store(self) -> Store:
        store = Store(self._place)
        if not store.manifest.finished:
            warn(
                f"{self._place} is unfinished: its writer stopped, or is still going, after "
                f"{store.manifest.rows:,} tokens. Answers cover only those."
            )
        return store

    def _data(self) -> "Data":
        from actstore.queries.data import Data

        return Data(self._store(), self._resources)

    def _writable(self, on_s3: bool = False) -> "Data":
        if not (self._place.is_local or (on_s3 and self._place.takes_captures)):
            raise ActstoreError(
                f"{self._place} is remote, and so read-only, except that a store on s3:// takes "
                "captures. Download it with `actstore copy`, and change the copy."
            )
        return self._data()
