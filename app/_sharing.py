"""Checking a store, copying it to or from other people, and exporting it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actstore._dataset.dataset import Dataset
from actstore.common.aliases import Names, UnitsArgument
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
    """What `verify` found. It prints as a report, and is true if nothing is damaged.

    Each of `damage` has a `file`, `first_token`, `last_token` and `problem`. `unfinished` names
    the layers and columns of a capture that has yet to end, which were not checked.
    """

    store: str
    damage: list[Damage]
    finished: bool
    unfinished: list[str]

    @property
    def ok(self) -> bool:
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


def verify(
    store: PathLike | Dataset, *, storage_options: StorageOptions = None, progress: bool = True
) -> Verification:
    """Read and check every tile and table of a store, local or remote, and report all damage.

    Only a store that cannot be reached, or whose manifest is damaged, raises an error.
    """
    opened = Store(store._place if isinstance(store, Dataset) else locate(store, storage_options))
    size = sum(layer.nbytes for layer in opened.all_layers.values())
    with progress_bar("Verifying", size, progress and size > 0) as advance:
        damage = find_damage(opened, advance)
    if damage and Store(opened.place).manifest != opened.manifest:
        warn(f"{opened.root} changed while it was checked, so it may be sound. Check it again.")
    begun = opened.manifest.unfinished
    return Verification(str(opened.root), damage, opened.manifest.finished and not begun, begun)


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
    """Copy a store to a new folder or URL, with a dataset card, and return the copy.

    The same call resumes. `layers` are names or globs, `units` are for each of them or a dict by
    layer, and `where` chooses tokens; units and tokens then count from 0 again. `dtype` "float16",
    "bfloat16" or "int8" saves space, `compress` uses zstd, and `licence` goes on the card.
    `storage_options` are for the source's URL, and `destination_options` for the other.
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
    """Write a store as the file `out`, whose suffix says how, and return its path.

    .parquet: `tokens`, with a list for each layer. .duckdb: the tables, without layers. .npy: one
    layer [token, unit]. .npz: the layers and `token_id`. `layers`, `units` and `where` are as in
    `copy`, but token ids stay as they are. Of a sparse layer, .parquet and .npz hold the non-zeros.
    """
    from actstore.queries.export.files import write_file

    path = local_path(out)
    write_file(_data_of(store, storage_options), path, layers, units, where, overwrite, progress)
    return path


def _data_of(store: PathLike | Dataset, options: StorageOptions) -> Data:
    dataset = store if isinstance(store, Dataset) else Dataset(store, storage_options=options)
    return dataset._data()
