"""Being a store's one writer, and clearing away what its manifest does not list."""

import errno
import json
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

import filelock
from msgspec.structs import replace

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import LOCK, replace_file, sync
from actstore.store.format.layout import MAGIC, TOKEN_IDS, layout_of
from actstore.store.format.manifest import LAYERS, MANIFEST, TABLES, UNFINISHED, Manifest, Part
from actstore.store.format.validation import commit, read_manifest
from actstore.store.format.zarr_group import consolidate
from actstore.store.layers.spare import SPARE

DRAFT = f".{MANIFEST}.draft"
WORK = ".work"  # the files of segments that are not committed yet
STAGED = ".new"  # a store that is to replace this one
MORE = ".more"  # a store whose rows are to be appended to this one

_TABLE = re.compile(rf"tokens|sentences|spans|(tokens|units)_[0-9a-f]{{12}}|{UNFINISHED}")
_PART = re.compile(r"[0-9]+\.(parquet|draft)")
_IN_LAYER = {"c", "zarr.json", ".zarr.json.draft", ".DS_Store", "Thumbs.db", "desktop.ini"}
_IN_LAYER |= {TOKEN_IDS, f".{TOKEN_IDS}.draft"}


def lock(root: Path) -> filelock.BaseFileLock:
    """Become the store's only writer. The system lets go of the lock if the process dies."""
    for name in (LOCK, DRAFT, WORK, STAGED, MORE, LAYERS, TABLES):
        _refuse_links(root / name)
    held = filelock.FileLock(root / LOCK, thread_local=False, fallback_to_soft=False)
    try:
        held.acquire(blocking=False)
    except filelock.Timeout:
        raise ActstoreError(
            f"Another writer has {root} open. Wait for it to end, or close it if it is yours."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP):
            raise
        raise ActstoreError(
            f"The file system of {root} has no locks ({error.strerror}), so two writers could "
            "spoil the store. Write it on another disk and move the folder here, where it can be "
            "read. Or have locks turned on: on Lustre, that is the mount option flock."
        ) from None
    return held


def _refuse_links(top: Path) -> None:
    """Refuse symbolic links, by which a stranger's store could steer writes and deletions."""
    below = (Path(at, name) for at, folders, files in os.walk(top) for name in (*folders, *files))
    if found := top if top.is_symlink() else next(filter(Path.is_symlink, below), None):
        raise ActstoreError(
            f"{found} is a symbolic link, and actstore never writes through one. Change a copy of "
            "the store that has real files."
        )


def new_group_folder(table: str = "tokens") -> str:
    return f"{table}_{uuid.uuid4().hex[:12]}"


def link(source: str | Path, target: str | Path) -> None:
    """Hard-link a file that never changes, or copy it where there are no hard links."""
    try:
        os.link(source, target)
    except OSError:
        sync(Path(shutil.copyfile(source, target)))


def link_folder(source: Path, target: Path) -> None:
    target.mkdir()
    for entry in source.iterdir():
        (link_folder if entry.is_dir() else link)(entry, target / entry.name)
    sync(target)


def remove_staged(root: Path, folder: str = STAGED) -> None:
    """Remove a staged store, its manifest first, so that half of it is never taken for one."""
    with suppress(FileNotFoundError):
        (root / folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(root / folder)


def tidy(root: Path) -> None:
    """Make the files agree with the manifest, for the programs that do not read it."""
    manifest = read_manifest(root)
    _sweep(root, manifest)
    # A layer gets its name at a commit. Its folder follows with another.
    astray = {
        name: replace(spec, folder=name)
        for name, spec in manifest.layers.items()
        if not (root / LAYERS / name).exists() and (root / LAYERS / spec.folder).exists()
    }
    if astray:
        for name in astray:
            link_folder(root / LAYERS / manifest.layers[name].folder, root / LAYERS / name)
        sync(root / LAYERS)
        commit(root, manifest := replace(manifest, layers={**manifest.layers, **astray}))
        _sweep(root, manifest)
    consolidate(root)


def tidy_up(root: Path) -> None:
    """Tidy, and only warn if that fails, since the work before it stands either way."""
    try:
        tidy(root)
    except OSError as error:
        warn(
            f"Could not tidy {root} ({error.strerror or error}). Its data is sound, but other "
            "programs may see stale files until actstore next writes to it."
        )
    except ActstoreError:  # a damaged store that was to be replaced
        pass


def _sweep(root: Path, manifest: Manifest) -> None:
    (root / DRAFT).unlink(missing_ok=True)
    (root / LAYERS / ".zarr.json.draft").unlink(missing_ok=True)
    shutil.rmtree(root / WORK, ignore_errors=True)  # a dead writer's workers may still be at it
    _sweep_layers(root, manifest)
    sweep_tables(root, manifest)


def _sweep_layers(root: Path, manifest: Manifest) -> None:
    listed = set(manifest.layer_folders)
    for folder in _entries(root / LAYERS):
        if folder.name not in listed and _is_layer(folder):
            (folder / "zarr.json").unlink(missing_ok=True)
            shutil.rmtree(folder)
    for spec in manifest.layers.values():
        layout = layout_of(root, spec)
        _cut_back(layout.folder / "zarr.json", layout.zarr_metadata(spec.stored.rows)["shape"][0])
        (layout.folder / ".zarr.json.draft").unlink(missing_ok=True)
        for name in ("draft", SPARE):
            (layout.folder / "c" / name).unlink(missing_ok=True)
        for shard in _entries(layout.folder / "c"):
            if shard.name.isdecimal() and int(shard.name) >= layout.shards:
                shutil.rmtree(shard)


def _is_layer(folder: Path) -> bool:
    """Whether a writer of ours made it. Arrays that someone else put there stay."""
    if not folder.is_dir() or {entry.name for entry in folder.iterdir()} - _IN_LAYER:
        return False
    try:
        metadata = (folder / "zarr.json").read_bytes()
    except FileNotFoundError:
        return True
    if shard := next(folder.glob("c/*/0"), None):
        with shard.open("rb") as file:
            return MAGIC.startswith(file.read(len(MAGIC)))
    # A copy that was cut short is empty.
    return not metadata or bool(re.search(rb'(?s)"sharding_indexed".*"(unit|tile)_', metadata))


def _cut_back(path: Path, rows: int) -> None:
    """Undo the shape of an append that was never committed."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        metadata = json.loads(path.read_bytes())
        if metadata["shape"][0] != rows:
            metadata["shape"][0] = rows
            replace_file(path, json.dumps(metadata, indent=2).encode())


def listed_parts(manifest: Manifest) -> dict[str, list[Part]]:
    """All Parquet files that the manifest lists, by their folder."""
    segments = manifest.capture.segments if manifest.capture else []
    return {**dict(manifest.table_parts), UNFINISHED: [s.columns for s in segments if s.columns]}


def sweep_tables(root: Path, manifest: Manifest) -> None:
    """Remove the parts and drafts that the manifest does not list."""
    listed = listed_parts(manifest)
    for folder in _entries(root / TABLES):
        if _TABLE.fullmatch(folder.name):
            files = {part.file for part in listed.get(folder.name, [])}
            for path in _entries(folder):
                if _PART.fullmatch(path.name) and path.name not in files:
                    path.unlink()
            if folder.is_dir() and not _entries(folder):
                folder.rmdir()


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []
