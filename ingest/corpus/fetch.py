"""Downloading open treebanks."""

import logging
from pathlib import Path

from actstore.common.disk import write_errors
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, unknown
from actstore.common.files import PathLike, local_path
from actstore.common.progress import progress_bar, say
from actstore.ingest.corpus.treebanks import REGISTRIES, TREEBANKS

GITHUB = "https://raw.githubusercontent.com"
RETRIES = 2


@shared_arguments
def fetch(
    name: str, out: PathLike | None = None, *, mirror: str | None = None, progress: bool = True
) -> Path:
    """Download an open treebank from a pinned revision on GitHub, and print its licence.

    Each file is checked against its SHA-256, and files that you already have are kept.

    Args:
        name: The treebank: `"craft"`, `"gum"` or `"ewt"`. [`actstore fetch`](cli.md#fetch)
            describes them.
        out: The folder to download into. By default a folder named after the treebank.
        mirror: The URL of a server with the same paths as `raw.githubusercontent.com`.
        {progress}

    Returns:
        The path of the folder.

    Example:
        actstore.from_corpus(actstore.fetch("ewt"), "ewt.acts")
    """
    import pooch

    if name not in TREEBANKS:
        raise unknown("treebank", name, TREEBANKS)
    treebank, folder = TREEBANKS[name], local_path(name if out is None else out)
    base = f"{(mirror or GITHUB).rstrip('/')}/{treebank.path}/"
    source = pooch.create(folder, base, retry_if_failed=RETRIES)
    source.load_registry(REGISTRIES / f"{name}.txt")
    hashes = source.registry
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for file, expected in hashes.items():
            if (folder / file).exists() and pooch.file_hash(str(folder / file)) != expected:
                raise ActstoreError(
                    f"{folder / file} differs from the published file. Move it away, or choose "
                    "another folder."
                )
    logger, level = pooch.get_logger(), pooch.get_logger().level
    logger.setLevel(logging.WARNING)
    try:
        with progress_bar("Downloading", len(hashes), progress) as advance:
            for file in hashes:
                source.fetch(file)
                advance(1)
    except (OSError, ValueError) as error:
        cause = "it is not the published file" if "hash" in str(error) else str(error)[:200]
        raise ActstoreError(
            f"Cannot download {file} into {folder}: {cause}. Check the network or the mirror, and "
            "run this again to go on."
        ) from None
    finally:
        logger.setLevel(level)
    say(f"{treebank.title}\nLicence: {treebank.licence}\nCredit: {treebank.credit}", progress)
    return folder
