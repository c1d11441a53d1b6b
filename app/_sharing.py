"""Checking a store, copying it to or from other people, and exporting it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actstore._dataset.dataset import Dataset
from actstore.common.aliases import Names, UnitsArgument
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, inert, warn
from actstore.common.files import PathLike, local_path
from actstore.common.progress import progress_bar
from actstore.queries.data import Data
from actstore.store.copy.copy import Copy, Request
from actstore.store.copy.verify import Damage, find_damage
from actstore.store.io import locate
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.reader import Store

StorageOptions = Mapping[str, Any] | None


@dataclass(frozen=True, repr=False)
class Verification:
    """What [`verify`](#verify) found. It prints as a report, and is true if nothing is damaged.

    Attributes:
        store: The store's path or URL.
        damage: A list of what is damaged. Each item has a `file`, the `first_token` and
            `last_token` that it affects, and the `problem`.
        finished: Whether the store is finished, including any capture.
        unfinished: The layers and columns of an unfinished capture. These were not checked.
    """

    store: str
    damage: list[Damage]
    finished: bool
    unfinished: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.damage

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [
            f"{file}{'' if first is None else f' (tokens {first} to {last})'} {problem}."
            for file, first, last, problem in self.damage
        ]
        count = len({damage.file for damage in self.damage})
        state = f"has {count:,} damaged file{'s' if count > 1 else ''}" if count else "is sound"
        lines.append(
            f"{self.store} {state}, and is {'finished' if self.finished else 'UNFINISHED'}."
        )
        if self.unfinished:
            lines.append(
                f"Not checked, as their capture is unfinished: {', '.join(self.unfinished)}."
            )
        return "\n".join(map(inert, lines))


@shared_arguments
def verify(
    store: PathLike | Dataset, *, storage_options: StorageOptions = None, progress: bool = True
) -> Verification:
    """[Check every file](sharing.md#verifying) of a store, and report all the damage.

    It raises an error only if the store cannot be reached, or its manifest cannot be read.

    Args:
        store: A path, a URL or a `Dataset`.
        {storage_options}
        {progress}

    Returns:
        A [`Verification`](#verification).

    Example:
        assert actstore.verify("actstore-demo/demo.acts").ok
    """
    opened = Store(store._place if isinstance(store, Dataset) else locate(store, storage_options))
    size = sum(layer.nbytes for layer in opened.all_layers.values())
    with progress_bar("Verifying", size, progress and size > 0) as advance:
        damage = find_damage(opened, advance)
    if damage and Store(opened.place).manifest != opened.manifest:
        warn(f"{opened.root} changed while it was checked, so it may be sound. Check it again.")
    begun = opened.manifest.unfinished
    return Verification(str(opened.root), damage, opened.manifest.finished and not begun, begun)


@shared_arguments
def copy(
    source: PathLike | Dataset,
    destination: PathLike,
    *,
    layers: Names | None = None,
    units: UnitsArgument = None,
    where: str | None = None,
    dtype: Any = None,
    compress: bool = False,
    licence: str | None = None,
    storage_options: StorageOptions = None,
    destination_options: StorageOptions = None,
    progress: bool = True,
) -> Dataset:
    """[Copy a store](sharing.md#copying), or part of one, to publish or download it.

    The copy gets a dataset card. If copying stops, the same call resumes.

    Args:
        source: The store to copy: a path, a URL or a `Dataset`.
        destination: A new folder, or a URL that you can write to.
        layers: Names of layers or globs, in a list or separated by commas. By default all layers
            are copied, and with `[]` only the tables.
        units: The units to copy from each layer, as a number, a list or a slice, or a dict of these
            by layer. They are taken in ascending order, each once, and count from 0 again in the
            copy.
        where: An SQL condition over `tokens`. Only the tokens that match it are copied, and their
            ids count from 0 again.
        dtype: [The type to store](writing.md#storing-less): `"float32"`, `"float16"`, `"bfloat16"`
            or `"int8"`. By default each layer keeps its type.
        compress: Compress the layers with zstd. The copy is a little smaller, and slower to read.
        licence: A licence for the dataset card, such as `"cc-by-4.0"`.
        storage_options: Options for the file system of [the source's
            URL](sharing.md#opening-a-url).
        destination_options: Options for the file system of the destination's URL.
        {progress}

    Returns:
        The copy, as a [`Dataset`](#dataset).

    Example:
        actstore.copy(ds, "small.acts", layers="c", where="split = 'test'", dtype="float16")
    """
    if not isinstance(licence, str | None):
        raise ActstoreError(f"`licence` is {licence!r}. Give a text such as 'cc-by-4.0'.")
    data, place = _data_of(source, storage_options), locate(destination, destination_options)
    stored = None if dtype is None else storage_dtype(dtype)
    chosen = Data(data.store.with_attention(), data.resources).units_by_layer(layers, units)
    rows = data.subset(where)
    work = Copy(data.store, Request(chosen, rows, where, stored, bool(compress), licence))
    with progress_bar("Copying", work.values, progress and work.values > 0) as advance:
        work.to(place, advance)
    return Dataset(destination, storage_options=destination_options)


@shared_arguments
def export(
    store: PathLike | Dataset,
    out: PathLike,
    *,
    layers: Names | None = None,
    units: UnitsArgument = None,
    where: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool = True,
) -> Path:
    """[Write a store as one file](sharing.md#exporting) that other programs can read.

    Args:
        store: A path, a URL or a `Dataset`.
        out: The file to write. Its suffix chooses the format. `.parquet` holds `tokens`, with a
            list for each layer, and `.duckdb` the tables without layers. `.npy` holds one layer
            `[token, unit]`, and `.npz` the layers and `token_id`. For a sparse layer, `.parquet`
            and `.npz` hold only the values that are not zero.
        layers: Names of layers or globs, in a list or separated by commas. By default all layers.
        units: The units to write from each layer, as a number, a list or a slice, or a dict of
            these by layer. They are taken in ascending order, each once.
        where: An SQL condition over `tokens`. Only the tokens that match it are written, and they
            keep their ids.
        overwrite: Replace a file at `out`.
        {storage_options}
        {progress}

    Returns:
        The path of the file.

    Example:
        actstore.export(ds, "nouns.parquet", layers="c", where="pos = 'NN'")
    """
    from actstore.queries.export.files import write_file

    path = local_path(out)
    write_file(_data_of(store, storage_options), path, layers, units, where, overwrite, progress)
    return path


def _data_of(store: PathLike | Dataset, options: StorageOptions) -> Data:
    dataset = store if isinstance(store, Dataset) else Dataset(store, storage_options=options)
    return dataset._data()
