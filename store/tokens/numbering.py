"""Guards against mixing up a store's ids, which count from 0, with a corpus's or an original's."""

from collections.abc import Collection
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.store.format.manifest import Manifest
from actstore.store.reader import Store

CORPUS_PREFIX = "corpus_"  # for a column of the corpus whose name the store uses too
CORPUS_ID = f"{CORPUS_PREFIX}sentence_id"
_RENUMBERED = ("sentence_id", "document_id")


def corpora(manifest: Manifest) -> list[dict[str, Any]]:
    """What `ingest` noted of the corpus that made the store, and of each that it appended.

    There is none if a writer made it. Users may have a "corpus" in their provenance too.
    """
    notes = [note.get("corpus") for note in (manifest.provenance, *manifest.notes("appended"))]
    found = [note for note in notes if isinstance(note, dict) and "files" in note]
    return found if "view" in manifest.provenance and notes[0] in found else []


def filters(store: Store) -> list[str]:
    """The conditions by which `ingest` and `copy` left tokens out."""
    return _filters([*corpora(store.manifest), *store.manifest.notes("copies")])


def _filters(notes: list[dict[str, Any]]) -> list[str]:
    return [str(note["where"]) for note in notes if note.get("where")]


def refuse_cut_sentences(store: Store, what: str) -> None:
    if any(note.get("cut_sentences") for note in store.manifest.notes("copies")):
        raise ActstoreError(
            f"{what} needs whole sentences, and {store.root} is a copy that has only some words of "
            "them. Do this in the original, and copy it again."
        )


def check_numbering(store: Store, keys: Collection[str], is_checked: bool) -> None:
    """Refuse keys that were only detected, if they could name other rows than were meant."""
    names = {n.lower(): n for t in ("tokens", "sentences") for n in store.schema(t).names}
    for key in keys:
        if key != "word" and (kept := names.get(CORPUS_PREFIX + key)):
            theirs = ",".join(kept if name == key else name for name in keys)
            raise ActstoreError(
                f"The {key} that you give could be the store's, which counts from 0, or the "
                f"corpus's own, which is kept as {kept}. Say which, with --on {','.join(keys)} or "
                f"--on {theirs} (on= in Python)."
            )
    if "token_id" in keys and "original_token_id" in names and not is_checked:
        raise ActstoreError(
            "This store is a copy of some tokens, so the ids that you give could be its own or the "
            "original's. Say which, with --on token_id or --on original_token_id (on= in Python)."
        )
    where = _filters(corpora(store.manifest))  # a copy keeps these ids
    if where and not is_checked and (ids := [key for key in keys if key in _RENUMBERED]):
        raise ActstoreError(
            f"This store was made with --where {where[0]!r}, so its {ids[-1]} is not that of the "
            "whole corpus. Add a column text or word to check the match, or say that the ids are "
            f"the store's with --on {','.join(keys)} (on= in Python)."
        )
