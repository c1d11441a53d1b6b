"""Claiming a path for a new store, without harming what is there."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import LOCK, sync
from actstore.store.format.manifest import (
    CARD,
    LAYERS,
    MANIFEST,
    TABLES,
    UNITS,
    ColumnGroup,
    Manifest,
    Part,
    is_store,
)
from actstore.store.format.validation import commit, read_manifest
from actstore.store.tables.table_writer import next_number, part_name
from actstore.store.write.lock import (
    DRAFT,
    STAGED,
    link,
    link_folder,
    lock,
    new_group_folder,
    remove_staged,
    tidy,
    tidy_up,
)


def committed(path: Path) -> Manifest | None:
    """The manifest at `path`, if there is a sound one."""
    try:
        return read_manifest(path)
    except ActstoreError:
        return None


def holds_nothing(path: Path) -> bool:
    """Whether there is at most what a writer leaves that is killed before it commits a row."""
    if not path.is_dir():
        return not path.exists()
    if manifest := committed(path):
        return not (manifest.finished or manifest.tables)
    return all(entry.name in (LOCK, DRAFT) for entry in path.iterdir())


def check_destination(path: Path, overwrite: bool) -> None:
    if holds_nothing(path):
        return
    if not is_store(path):
        raise ActstoreError(
            f"{path} already exists and is not a store, so it is never overwritten. Choose "
            "another path."
        )
    if not overwrite:
        raise ActstoreError(
            f"{path} already holds a store. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


class Destination:
    """A locked path, and the `folder` to write a store in.

    One that replaces another is built in a folder inside it. With `append`, a store that is there
    is the one to write. With `resume`, a replacement that was begun earlier is left to go on with.
    """

    def __init__(
        self, path: Path, overwrite: bool, *, append: bool = False, resume: bool = False
    ) -> None:
        check_destination(path, overwrite or append)
        self.path = self.folder = path
        self._existed = path.exists()
        path.mkdir(parents=True, exist_ok=True)
        self._lock = lock(path)
        try:
            check_destination(path, overwrite or append)  # another writer may just have ended
            self.is_new = holds_nothing(path)
            if not (self.is_new or append):
                self.folder = path / STAGED
                if not (resume and committed(self.folder)):
                    remove_staged(path)
                self.folder.mkdir(exist_ok=True)
            elif is_store(path):
                tidy(path)
            sync(path.parent)
        except BaseException:
            self.release()
            raise

    @property
    def replaces(self) -> bool:
        return self.folder != self.path

    def publish(self) -> None:
        """Make the committed store in `folder` the one at `path`, which is `folder` from now on."""
        try:
            if self.replaces:
                commit(self.path, _linked(self.folder, self.path))
                self.folder = self.path
                with suppress(OSError):
                    remove_staged(self.path)
                if (self.path / CARD).exists():
                    warn(f"{self.path / CARD} is kept, but describes the store that was replaced.")
        finally:
            tidy_up(self.path)

    def release(self) -> None:
        self._lock.release()

    def abandon(self) -> None:
        """Keep what has been committed at `path`, and remove the rest."""
        with suppress(OSError):
            if self.replaces:
                remove_staged(self.path)
            elif holds_nothing(self.path):
                self._remove()
            else:
                tidy_up(self.path)
        self.release()

    def _remove(self) -> None:
        for name in (LAYERS, TABLES):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.path / name)
        for name in (MANIFEST, DRAFT, LOCK):
            (self.path / name).unlink(missing_ok=True)
        if not self._existed:
            self.path.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to build, in several steps, a store that replaces the one at `path` if all succeed.

    What an earlier attempt had captured is still there.
    """
    destination = Destination(path, overwrite=True, resume=True)
    try:
        yield destination.folder
        destination.publish()
    except BaseException:
        built = committed(destination.folder)
        if not (built and (built.capture or built.layers)):
            destination.abandon()
        raise
    finally:
        destination.release()


def _linked(staged: Path, root: Path) -> Manifest:
    """Put the files of `staged` beside those of the store at `root`, under names that are free."""
    manifest = read_manifest(staged)
    layers = {}
    for folder in (root / LAYERS, root / TABLES):
        folder.mkdir(exist_ok=True)
    if not (root / LAYERS / "zarr.json").exists():
        link(staged / LAYERS / "zarr.json", root / LAYERS / "zarr.json")
    for name, spec in manifest.layers.items():
        is_taken = (root / LAYERS / name).exists()
        layers[name] = replace(spec, folder=f"new_{uuid.uuid4().hex}" if is_taken else name)
        link_folder(staged / LAYERS / spec.folder, root / LAYERS / layers[name].folder)
        if spec.unit_groups:
            groups = [_linked_group(staged, root, group, UNITS) for group in spec.unit_groups]
            layers[name] = replace(layers[name], unit_columns=groups)
    groups = [_linked_group(staged, root, group, "tokens") for group in manifest.columns]
    tables = {
        name: _linked_parts(staged / TABLES / name, root / TABLES / name, parts)
        for name, parts in manifest.tables.items()
    }
    for folder in (root / LAYERS, root / TABLES, root):
        sync(folder)
    return replace(manifest, layers=layers, columns=groups, tables=tables)


def _linked_group(staged: Path, root: Path, group: ColumnGroup, table: str) -> ColumnGroup:
    linked = replace(group, folder=new_group_folder(table))
    link_folder(staged / TABLES / group.folder, root / TABLES / linked.folder)
    return linked


def _linked_parts(source: Path, target: Path, parts: list[Part]) -> list[Part]:
    target.mkdir(exist_ok=True)
    moved = [replace(part, file=part_name(n)) for n, part in enumerate(parts, next_number(target))]
    for old, new in zip(parts, moved, strict=True):
        link(source / old.file, target / new.file)
    sync(target)
    return moved
