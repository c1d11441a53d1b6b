"""The methods of a `Dataset` that change its store."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from actstore._dataset.capturing import Capturing
from actstore.common.errors import ActstoreError
from actstore.common.files import PathLike
from actstore.store.format.manifest import as_json


class Changes(Capturing):
    """Each commits all of its work or none, as queries see it, and returns the store."""

    def add_layer(
        self,
        name: str,
        values: Any,
        *,
        dtype: Any = "float32",
        provenance: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> Self:
        """Store an array [token, unit] as a layer, and return the store.

        `values` is a NumPy, torch, HDF5 or Zarr array with a row for each token, or an iterable of
        such arrays that cover the tokens in order. NaN marks a missing activation. A SciPy sparse
        array or a sparse tensor gives a sparse layer.

        It may also be a Result, a frame or an Arrow table with `token_id` and a column of vectors.
        The layer then holds only those tokens, and is NULL at the others.
        """
        from actstore.store.write.add_layer import add_layer

        add_layer(self._writable().store, name, values, dtype, as_json(provenance), progress)
        return self

    def derive(
        self,
        name: str,
        function: Any,
        layers: str | Sequence[str] | None = None,
        *,
        dtype: Any = "float32",
        overwrite: bool = False,
        progress: bool = True,
    ) -> Self:
        """Store a function of `layers` as a layer, or if it gives single values as a column.

        `function` gets an array [token, unit] of each layer. It may also be a torch module or a
        method of one, a direction, a matrix, or the result of `probe` or `pca`. Tokens that lack
        a value are NULL. `overwrite` replaces a column that was added earlier. An SAE from
        `load_sae` gives a sparse layer of its features.
        """
        from actstore._dataset.recipes import as_sae, recipe_for
        from actstore.queries.derive.function import derive

        data = self._writable()
        if layers is not None and (sae := as_sae(function)):
            from actstore.ingest.sae.derive import derive_features

            derive_features(data.store, name, sae, data.layers(layers), dtype, progress)
            return self
        with ExitStack() as stack:
            recipe = recipe_for(data, function, layers, stack)
            derive(data, name, recipe, dtype, overwrite, progress)
        return self

    def annotate(
        self,
        columns: Mapping[str, Any] | None = None,
        *,
        table: Any = None,
        on: str | Sequence[str] | None = None,
        labels: Mapping[str, PathLike] | None = None,
        spans: Any = None,
        kind: str | None = None,
        units: Any = None,
        layer: str | None = None,
        skip_bad: bool = False,
        overwrite: bool = False,
        progress: bool = True,
    ) -> Self:
        """Add token columns, spans or labels of units, without a model, and return the store.

        Each of `columns` is an SQL expression, a function from a sentence's words to a value for
        each, or an array with a value for each token. `table` is a table or file whose rows meet
        tokens by the key columns `on`. `spans` is a table of spans, or a corpus file that has
        some; `kind` names their kind. Rows that do not match the store are listed in an error, or
        with `skip_bad` left out. `overwrite` replaces columns that were added earlier.
        `labels` maps column names to files with a line of labels for each sentence.

        `units` is a table or file with `layer`, `unit` and new columns such as `label`, or
        Neuronpedia's explanations. `layer` says which layer all of its rows are for.
        """

        from actstore.ingest.corpus.files.unit_tables import unit_table
        from actstore.ingest.corpus.files.user_tables import as_table
        from actstore.ingest.spans.label_files import label_columns
        from actstore.ingest.spans.place import place_spans
        from actstore.queries.derive.annotate import annotate

        data = self._writable()
        if not isinstance(columns, Mapping | None) or not (
            columns or labels or any(given is not None for given in (table, spans, units))
        ):
            raise ActstoreError(
                "Give something to add: columns such as {'is_noun': \"pos = 'NN'\"} (--column "
                "NAME=SQL), table= (--table), labels= (--labels), spans= (--spans) or units= "
                "(--units)."
            )
        if layer is not None and units is None:
            raise ActstoreError("`layer` is for a table of units. Give units= (--units) too.")
        keys = [key.strip() for key in on.split(",")] if isinstance(on, str) else on
        labelled = label_columns(data.store, labels or {}, skip_bad)
        if both := labelled.keys() & (columns or {}).keys():
            raise ActstoreError(f"{min(both)!r} names both a column and labels. Rename one.")
        annotate(
            data,
            {**(columns or {}), **labelled},
            None if table is None else as_table(table, "table"),
            keys,
            None if spans is None else place_spans(data.store, spans, kind, keys or (), skip_bad),
            None if units is None else unit_table(data.store, units, layer),
            skip_bad=skip_bad,
            overwrite=overwrite,
            progress=progress,
        )
        return self

    def drop(self, *names: str, progress: bool = True) -> Self:
        """Delete layers, or columns that were added, and return the store.

        Naming a layer of an unfinished capture gives up that whole capture, also on S3.
        """
        from actstore.common.progress import say
        from actstore.store.write.extension import drop
        from actstore.store.write.fencing import drop_unfinished

        store = self._writable(on_s3=True).store
        asked = {str(name).lower() for name in names}
        begun = {name.lower() for name in store.manifest.unfinished}
        if not store.place.is_local and asked and asked <= begun:
            gone = drop_unfinished(store.place, store.manifest)
        else:
            gone = drop(self._writable().store, names)
        say(f"Dropped {', '.join(gone) or 'nothing'}.", progress)
        return self

    def index(self, layers: str | Sequence[str] = "*", *, progress: bool = True) -> Self:
        """List each unit's highest and lowest tokens anew, and return the store.

        Top tokens and conditions such as `c[17] > 9` then need no scan. New dense layers get this
        index by themselves, so it is for those that an older actstore wrote or appended to.
        """
        from actstore.common.progress import say
        from actstore.store.write.extension import index

        data = self._writable()
        done = index(data.store, [layer.name for layer in data.layers(layers)], progress)
        nothing = "Nothing to index: sparse layers have an index, and small ones need none."
        say(f"Indexed {', '.join(done)}." if done else nothing, progress)
        return self

    def rename(self, old: str, new: str) -> Self:
        """Give a layer another name, and return the store."""
        from actstore.store.write.extension import rename

        rename(self._writable().store, old, new)
        return self
