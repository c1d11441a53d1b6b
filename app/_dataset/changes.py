"""The methods of a `Dataset` that change its store."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from actstore._dataset.capturing import Capturing
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError
from actstore.common.files import PathLike
from actstore.store.format.manifest import as_json


class Changes(Capturing):
    """These methods change the store, and return the same `Dataset`, so you can chain them.

    Queries see either [all of a change or none of it](durability.md).
    """

    @shared_arguments
    def add_layer(
        self,
        name: str,
        values: Any,
        *,
        dtype: Any = "float32",
        provenance: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> Self:
        """Store [an array of your own](adding.md#layers) as a new layer.

        Args:
            name: The name of the new layer.
            values: A NumPy, torch, HDF5 or Zarr array `[token, unit]` with a row for each token, or
                an iterable of such arrays that cover the tokens in order. NaN marks a missing
                activation. A SciPy sparse array or a sparse tensor makes [a sparse
                layer](writing.md#sparse-layers). A `Result`, DataFrame or Arrow table with
                `token_id` and a column of vectors makes a layer for just those tokens, which is
                NULL at the others.
            {dtype}
            {provenance}
            {progress}

        Returns:
            This same `Dataset`.

        Example:
            ds.add_layer("noise", numpy.random.normal(size=(len(ds), 8)))
        """
        from actstore.store.write.add_layer import add_layer

        add_layer(self._writable().store, name, values, dtype, as_json(provenance), progress)
        return self

    @shared_arguments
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
        """Compute [a function of stored layers](analyses.md#writing-back), and store the result.

        A vector for each token is stored as a layer, and a single value as a column. Tokens that
        lack a value get NULL.

        Args:
            name: The name of the new layer or column.
            function: A function that takes an array `[token, unit]` for each of `layers`. It can
                also be a torch module or one of its methods, a direction, a matrix, a
                [`Probe`](#probe) or a [`Projection`](#projection). An SAE from
                [`load_sae`](#load_sae) gives a sparse layer of its features.
            layers: The layers that the function reads. A probe or a projection reads its own layer
                by default.
            {dtype}
            overwrite: Replace a column of this name that was added earlier.
            {progress}

        Returns:
            This same `Dataset`.

        Example:
            ds.derive("change", lambda c, before: c - before, ["c", "untrained_c"])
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

    @shared_arguments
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
        """[Add columns, spans or labels of units](adding.md), without running a model.

        Args:
            columns: New columns of `tokens`, as a dict by name. Each is an SQL expression, a
                function from a sentence's words to a value for each word, or an array with a value
                for each token.
            table: A table or a file with new columns, and with key columns that match its rows to
                tokens.
            on: The key columns of `table` or `spans`. By default they are detected.
            labels: New columns from [files of labels](adding.md#a-file-of-labels), as a dict from a
                name to a path. Each file has a line of labels for each sentence.
            spans: New spans, as a table, a file, or a corpus that has spans.
            kind: The kind of the new spans. By default the kind that their source gives.
            units: [Labels of units](adding.md#labels-of-units), as a table, a file or a folder. It
                has the columns `layer` and `unit` and new ones such as `label`, or holds
                Neuronpedia's explanations.
            layer: The layer that all the rows of `units` are for.
            skip_bad: Leave out rows that do not match the store. By default they are listed in an
                error.
            overwrite: Replace columns that were added earlier, or the labels of the listed units.
            {progress}

        Returns:
            This same `Dataset`.

        Example:
            ds.annotate({"is_noun": "pos = 'NN'"})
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

    @shared_arguments
    def drop(self, *names: str, progress: bool = True) -> Self:
        """[Delete](durability.md#dropping-and-renaming) layers, or columns that were added.

        Args:
            *names: The layers and columns to delete. Naming a layer of an unfinished capture gives
                up that whole capture, which also works on S3.
            {progress}

        Returns:
            This same `Dataset`.

        Example:
            ds.drop("change", "is_noun")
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

    @shared_arguments
    def index(self, layers: str | Sequence[str] = "*", *, progress: bool = True) -> Self:
        """Rebuild [the index](speed.md#a-units-top-tokens) of each unit's extreme tokens.

        With the index, a unit's top tokens and conditions such as `c[17] > 9` need no scan. New
        layers are indexed automatically, so you need this only for layers that an older version of
        actstore wrote or appended to.

        Args:
            layers: Names of layers or globs, in a list or separated by commas. Only dense layers
                are indexed.
            {progress}

        Returns:
            This same `Dataset`.
        """
        from actstore.common.progress import say
        from actstore.store.write.extension import index

        data = self._writable()
        done = index(data.store, [layer.name for layer in data.layers(layers)], progress)
        nothing = "Nothing to index: sparse layers have an index, and small ones need none."
        say(f"Indexed {', '.join(done)}." if done else nothing, progress)
        return self

    def rename(self, old: str, new: str) -> Self:
        """Give a layer another name.

        Args:
            old: The layer's present name.
            new: Its new name.

        Returns:
            This same `Dataset`.
        """
        from actstore.store.write.extension import rename

        rename(self._writable().store, old, new)
        return self
