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
from actstore.common.errors import ActstoreError, warn
from actstore.common.files import PathLike
from actstore.store.io import locate
from actstore.store.reader import Store

if TYPE_CHECKING:
    import xarray

    from actstore.queries.data import Data
    from actstore.queries.export.batches import Batches
    from actstore.queries.export.sentence_batches import SentenceBatches


def open(
    path: PathLike,
    *,
    memory_limit: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Dataset":
    """Open the store at `path`: a folder, or a URL such as https://, s3:// or hf://.

    `memory_limit`, such as "4GB", sizes a query's working memory. The default is 512 MiB a core
    and at least 1 GiB, but at most half of what the machine, its cgroups and SLURM allow.
    `storage_options` are for the URL's file system, such as {"anon": True}.
    """
    return Dataset(path, memory_limit=memory_limit, storage_options=storage_options)


class Dataset(Analyses, Changes):
    """A store; see `open`. Each call sees what was committed when the call began."""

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
        """The folder, or the URL without its credentials."""
        return self._place.root

    @property
    def layers(self) -> dict[str, int]:
        """Each layer's name and number of units."""
        return {name: layer.spec.units for name, layer in Store(self._place).layers.items()}

    def __len__(self) -> int:
        """The number of tokens."""
        return Store(self._place).manifest.rows

    def __repr__(self) -> str:
        return format_info(self.info())

    def info(self) -> dict[str, Any]:
        """The tables, columns, layers and provenance, as JSON values. Reads no activations."""
        return describe(Store(self._place))

    def sql(
        self,
        query: str,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        tables: Mapping[str, Any] | None = None,
    ) -> Result:
        """Run a query in DuckDB's dialect over tokens, sentences, spans and activations.

        `params` is a list for ? or a dict for $name. `tables` names DataFrames, Arrow tables or
        Results that the query may use. Subscripts on vectors count from 0.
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

    def batches(
        self,
        layers: Names,
        batch_size: int = 4096,
        *,
        columns: Names | None = None,
        where: str | None = None,
        seed: int = 0,
    ) -> "Batches":
        """A torch IterableDataset of shuffled batches: dicts of token_id, `columns` and `layers`.

        Each token that fits `where` and lacks no value comes once an epoch, also across the
        workers of a DataLoader(batch_size=None). Call its `set_epoch` for another order. A sparse
        layer comes as a sparse COO tensor.
        """
        from actstore.queries.export.batches import token_batches

        return token_batches(self._data(), layers, batch_size, columns, where, seed)

    def sentence_batches(
        self,
        layers: Names,
        batch_size: int = 32,
        *,
        columns: Names | None = None,
        where: str | None = None,
        seed: int = 0,
    ) -> "SentenceBatches":
        """Like `batches`, but of whole sentences, padded to [sentence, token].

        `mask` marks the tokens that fit `where` and lack no value; layers are 0 elsewhere. The
        column `head` comes as a place in the sentence. `read(sentence_id)` gives chosen sentences.
        """
        from actstore.queries.export.sentence_batches import SentenceBatches

        return SentenceBatches(self._data(), layers, batch_size, columns, where, seed)

    def to_xarray(
        self, layers: Names | None = None, *, columns: Names | None = None
    ) -> "xarray.Dataset":
        """Layers as lazy float32 arrays [token, unit], with token columns as coordinates.

        The coordinates are loaded; `columns` chooses fewer. If the layers differ in width, the
        second dimension is named unit_<width>.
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
