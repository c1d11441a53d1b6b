"""Which of train, dev and test a sentence belongs to."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from actstore.common.errors import warn

_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation", "testa"], "dev"),
    **dict.fromkeys(["test", "testing", "testb"], "test"),
}
_SHORT_NAMES = {"tr": "train", "va": "dev", "te": "test"}  # in a file's name they are languages


def file_splits(sources: Sequence[str], earlier: Sequence[str] = ()) -> list[str] | None:
    """Each file's split, if the names of the files or their folders divide the whole corpus.

    That includes the `earlier` files of a store that these are appended to.
    """
    before, named = ([_split_in_path(Path(s.lower())) for s in some] for some in (earlier, sources))
    splits = [split for split in named if split]
    if all([*before, *named]) and len({*before, *named}) > 1:
        if len(set(before)) == 1:
            warn(
                f"The new sentences get their split from their files' names. Those of {earlier[0]} "
                "keep the splits that a hash of their words gave them, so `split` is not the "
                "corpus's own. For that, ingest all of the files together."
            )
        return splits
    if len(splits) >= len(named) / 10:  # among many files, test-x.lisp is no split
        warn(
            f"{sources[named.index(splits[0])]} is named like a {splits[0]} split, but sentences "
            "are split by a hash of their words. To keep a corpus's own splits, give at least two "
            "of them and no other files."
        )
    return None


def named_split(name: object) -> str | None:
    name = str(name).strip().lower()
    return _NAMES.get(name) or _SHORT_NAMES.get(name)


def _split_in_path(source: Path) -> str | None:
    parts = [*source.parent.parts, *re.split(r"[^a-z]+", source.name)]
    return next((_NAMES[part] for part in reversed(parts) if part in _NAMES), None)


def hashed_split(words: Sequence[str]) -> str:
    """80% train, 10% dev, 10% test. Repeats of a sentence stay together, on any machine."""
    bucket = int.from_bytes(hashlib.sha256(" ".join(words).encode()).digest()[:8], "big") % 10
    return {8: "dev", 9: "test"}.get(bucket, "train")
