"""A store, opened for queries."""

import copy
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actstore import _info
from actstore._result import Result
from actstore.store.errors import warn
from actstore.store.files import PathLike, local_path
from actstore.store.manifest import as_json
from actstore.store.reader import Store

if TYPE_CHECKING:
    import xarray


def open(path: PathLike, *, memory_limit: int | str | None = None) -> "Dataset":
    """Open the store at `path`.

    `memory_limit`, such as "4GB", bounds a query's working memory. The default is 512 MiB a core.
    """
    return Dataset(path, memory_limit=memory_limit)


class Dataset:
    """A store; see `open`. Each call sees what was committed when the call began."""

    def __init__(self, path: PathLike, *, memory_limit: int | str | None = None) -> None:
        from actstore.queries.resources import Resources

        self._root = local_path(path)
        self._resources = Resources.parse(memory_limit)
        self._store()

    @property
    def path(self) -> Path:
        return self._root

    @property
    def layers(self) -> dict[str, int]:
        """Each layer's name and number of units."""
        return {name: layer.spec.units for name, layer in Store(self._root).layers.items()}

    def __len__(self) -> int:
        """The number of tokens."""
        return Store(self._root).manifest.rows

    def __repr__(self) -> str:
        return _info.as_text(self.info())

    def info(self) -> dict[str, Any]:
        """The tables, columns, layers and provenance, as JSON values. Reads no activations."""
        return _info.collect(Store(self._root))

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
        return self._run(self._store(), query, copy.deepcopy(params), tables)

    def correlate(
        self,
        layer: str,
        target: str,
        *,
        where: str | None = None,
        by: str | Sequence[str] | None = None,
    ) -> Result:
        """Pearson's r of every unit with `target`: the columns `by`, unit, r and n.

        `target`, `where` and `by` are SQL expressions over `tokens`. r is NULL where either side
        is constant; n counts the tokens that have both a value and a target.
        """
        from actstore.queries import analyses

        store = self._store()
        return self._run(store, analyses.correlate(store, layer, target, where, by))

    def mean(
        self, layer: str, *, by: str | Sequence[str] | None = None, where: str | None = None
    ) -> Result:
        """The mean vector of each group: the columns `by`, n and mean.

        `by` and `where` are SQL expressions over `tokens`. Missing values are skipped, and n
        counts the tokens that were not (for the fullest unit, should units differ).
        """
        from actstore.queries import analyses

        store = self._store()
        return self._run(store, analyses.mean(store, layer, where, by))

    def capture(
        self,
        model: Any,
        layers: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> "Dataset":
        """Run a model over the store's sentences, add its layers, and return the store.

        `model` is a name on the Hugging Face Hub, a folder or a torch module. `layers` are names,
        dotted module paths or globs (see `list_layers`); a dict says what to store each as.

        What is stored: `prefix` for the names, `dtype`, `pool` (last, first or mean of a word's
        pieces), `surprisal`. What is read: `context` (sentence or document), `window`, `bos`,
        `eos`, `tokenizer`. The model: `untrained`, `seed`, `revision`, `trust_remote_code`,
        `allow_pickle`, `forward`. Speed: `device`, `compute_dtype`, `batch_tokens`.
        """
        from actstore.ingest.models.capture import Capture
        from actstore.ingest.models.options import Options

        store, chosen = self._store(), Options.of({"layers": layers, **options})
        Capture(model, chosen, progress).into(store)
        return self

    def add_layer(
        self,
        name: str,
        values: Any,
        *,
        dtype: Any = "float32",
        provenance: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> "Dataset":
        """Store an array [token, unit] as a layer, and return the store.

        `values` is a NumPy, torch, HDF5 or Zarr array with a row for each token, or an iterable of
        such arrays that cover the tokens in order. NaN marks a missing activation.
        """
        from actstore import _additions

        _additions.add_layer(self._store(), name, values, dtype, as_json(provenance), progress)
        return self

    def annotate(
        self,
        columns: Mapping[str, Any] | None = None,
        *,
        table: Any = None,
        on: str | Sequence[str] | None = None,
        spans: Any = None,
        kind: str | None = None,
        skip_bad: bool = False,
        overwrite: bool = False,
        progress: bool = True,
    ) -> "Dataset":
        """Add token columns or spans, without running any model, and return the store.

        Each of `columns` is an SQL expression, a function from a sentence's words to a value for
        each, or an array with a value for each token. `table` is a table or file whose rows meet
        tokens by the key columns `on`. `spans` is a table of spans, or a corpus file that has
        some; `kind` names their kind. Rows that do not match the store are listed in an error, or
        with `skip_bad` left out. `overwrite` replaces columns that were added earlier.
        """
        from actstore import _additions

        _additions.annotate(
            self._store(),
            self._resources,
            columns,
            table=table,
            on=on,
            spans=spans,
            kind=kind,
            skip_bad=skip_bad,
            overwrite=overwrite,
            progress=progress,
        )
        return self

    def to_xarray(
        self, layers: Sequence[str] | None = None, *, columns: Sequence[str] | None = None
    ) -> "xarray.Dataset":
        """Layers as lazy float32 arrays [token, unit], with token columns as coordinates.

        The coordinates are loaded; `columns` chooses fewer. If the layers differ in width, the
        second dimension is named unit_<width>.
        """
        from actstore.queries.labelled import to_xarray

        layers, columns = ([x] if isinstance(x, str) else x for x in (layers, columns))
        return to_xarray(self._store(), layers, columns)

    def _store(self) -> Store:
        store = Store(self._root)
        if not store.manifest.finished:
            warn(
                f"{self._root} is unfinished: its writer stopped, or is still going, after "
                f"{store.manifest.rows:,} tokens. Answers cover only those."
            )
        return store

    def _run(self, store: Store, query: str, *arguments: Any) -> Result:
        from actstore.queries.sql.engine import run

        return Result(functools.partial(run, store, query, self._resources, *arguments))
