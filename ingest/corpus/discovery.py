"""Finding the files of a corpus, and the one format that they are in."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import PathLike, local_path
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.formats import FORMATS, detect
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.roles import names_roles
from actstore.ingest.corpus.readers.unsupported import unsupported

MAX_DOUBTED = 20  # files whose starts are checked for signs of a misreading

_BACKUPS = {".bak", ".old", ".orig", ".save", ".swp", ".tmp"}
_NO_PROSE = re.compile(
    r"\.(md|rst|html?|xml|pdf|json|ya?ml|toml|ini|cfg|log|py|pl|sh|r|[ch]|ipynb)"
)
_PAPERWORK = re.compile(r"licen[cs]e|readme|copying|notice|changelog|citation", re.IGNORECASE)


def find_files(
    names: Sequence[PathLike],
    format: str | None,
    encoding: str | None,
    options: Options,
) -> tuple[list[File], str]:
    """The files named and those in the folders named, in sorted order, and their format."""
    if not names:
        raise ActstoreError(
            "No corpus was given. Name at least one file or folder, or give some texts or records. "
            "A generator can be read only once."
        )
    found: dict[Path, File] = {}
    formats: dict[str, list[File]] = {}
    paths = [local_path(name) for name in names]
    several_folders = len({path.parent for path in paths}) > 1  # then sources name the folder
    for name, path in zip(names, paths, strict=True):
        base = path.parent.parent if several_folders and path.is_file() else path.parent
        if path.is_dir():
            inside = [_file(member, base, encoding) for member in _walk(path, set())]
            files, detected = _corpus_files(path, inside, format, options)
        elif path.is_file():
            files = [_file(path, base, encoding)]
            if error := unsupported(files[0], format):
                raise error
            detected = format or detect(files[0], options) or "text"
            if not format and detected == "text" and names_roles(options):
                detected = "columns"
        elif path.exists():
            raise ActstoreError(f"{name} is no regular file. Save it as one first.")
        else:
            raise ActstoreError(f"The corpus {name} does not exist. Check the path.")
        if files[0].is_blank():
            continue
        formats.setdefault(detected, files)
        for file in files:
            found.setdefault(file.path.resolve(), file)
    if len(formats) > 1:
        raise _mixture("The corpus", formats, "Give files of one format, or name it with --format.")
    if not found:
        raise ActstoreError(f"No sentence was found in {names[0]}, which is empty. Check the path.")
    files, detected = list(found.values()), next(iter(formats))
    if not format:
        _warn_of_doubt(files[:MAX_DOUBTED], detected, options)
    return files, detected


def _warn_of_doubt(files: list[File], format: str, options: Options) -> None:
    for file in files:
        if doubt := FORMATS[format].doubt(file.preview(), options):
            warn(f"{file.path} {doubt}")
            return


def _file(path: Path, base: Path, encoding: str | None) -> File:
    source = os.fsencode(path.relative_to(base).as_posix()).decode(errors="replace")
    return File(path, encoding, source)


def _corpus_files(
    folder: Path, files: list[File], format: str | None, options: Options
) -> tuple[list[File], str]:
    """The files of a folder that belong to the corpus, and their format."""
    errors = {file: e for file in files if file.path.is_file() and (e := unsupported(file, format))}
    groups = _by_format([file for file in files if file not in errors], options)
    if not groups and errors:
        raise next(iter(errors.values()))
    if not groups:
        raise ActstoreError(
            f"The folder {folder} holds no corpus in a known format. Check the path, or name the "
            "files themselves, or their text field with --field."
        )
    format = format or _main_format(folder, groups)
    chosen = set(groups.get(format) or (file for group in groups.values() for file in group))
    others = [file.path.name for file in files if file not in chosen]
    if names := [name for name in others if not _PAPERWORK.match(name)]:
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        warn(f"Left out of {folder}, as backups or as not in the format {format}: {listed}.")
    return [file for file in files if file in chosen], format


def _main_format(folder: Path, groups: dict[str, list[File]]) -> str:
    counts = {name: len(files) for name, files in groups.items()}
    if counts.get("text", 0) <= sum(counts.values()) / 2:
        counts.pop("text", None)  # prose beside an annotated corpus is notes, or its raw text
    main = max(counts, key=counts.__getitem__)
    if counts[main] < 0.9 * sum(counts.values()):
        remedy = "Choose one with --format, or name the files."
        raise _mixture(f"The folder {folder}", {name: groups[name] for name in counts}, remedy)
    return main


def _by_format(files: list[File], options: Options) -> dict[str, list[File]]:
    groups: dict[str, list[File]] = {}
    for file in files:
        if file.suffix in _BACKUPS or not file.path.is_file() or file.is_blank():
            continue
        name = detect(file, options)
        paperwork = _PAPERWORK.match(file.path.name) or _NO_PROSE.fullmatch(file.suffix)
        if name in ("text", "columns") and paperwork:
            continue
        if name and FORMATS[name].holds_sentences(file.preview(), options):
            groups.setdefault(name, []).append(file)
    if texts := [file for file in groups.get("text", []) if file.suffix == ".txt"]:
        groups["text"] = texts
    return groups


def _mixture(place: str, groups: dict[str, list[File]], remedy: str) -> ActstoreError:
    listed = ", ".join(f"{name} (such as {files[0].source})" for name, files in groups.items())
    return ActstoreError(f"{place} mixes formats: {listed}. {remedy}")


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise ActstoreError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None
    for path in entries:
        if path.name.startswith(".") or path.name.endswith("~") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)
