"""Which of train, dev and test a sentence belongs to."""

import hashlib
import re
from collections.abc import Sequence

_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def own_splits(sources: Sequence[str]) -> list[str] | None:
    """Each file's split, if the names of the files or their folders divide the whole corpus."""
    splits = []
    for source in sources:
        marks = [_NAMES[part] for part in re.split(r"[^a-z]+", source.lower()) if part in _NAMES]
        if not marks:
            return None
        splits.append(marks[-1])
    return splits if "train" in splits and len(set(splits)) > 1 else None


def hashed_split(text: str) -> str:
    """80% train, 10% dev, 10% test. Repeats of a sentence stay together, on any machine."""
    bucket = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") % 10
    return {8: "dev", 9: "test"}.get(bucket, "train")
