"""A store counts its sentences from 0, so a user's ids may well mean other ones."""

from collections.abc import Collection

from actstore.common.errors import ActstoreError
from actstore.store.reader import Store

OWN = "corpus_"  # before a name of the corpus's own that the store uses too
OWN_ID = f"{OWN}sentence_id"
_RENUMBERED = ("sentence_id", "document_id")


def filters(store: Store) -> list[str]:
    """The conditions by which `ingest` and `copy` left tokens out."""
    return _filters([store.manifest.provenance.get("corpus"), *_copies(store)])


def _filters(notes: list[object]) -> list[str]:
    return [str(own["where"]) for own in notes if isinstance(own, dict) and own.get("where")]


def refuse_cut_sentences(store: Store, what: str) -> None:
    if any(isinstance(own, dict) and own.get("cut_sentences") for own in _copies(store)):
        raise ActstoreError(
            f"{what} needs whole sentences, and {store.root} is a copy that has only some words of "
            "them. Do this in the original, and copy it again."
        )


def _copies(store: Store) -> list[object]:
    copies = store.manifest.provenance.get("copies")
    return copies if isinstance(copies, list) else []


def check_numbering(store: Store, keys: Collection[str], is_checked: bool) -> None:
    """Refuse keys that were only detected, if they could name other rows than were meant."""
    names = {n.lower(): n for t in ("tokens", "sentences") for n in store.schema(t).names}
    for key in keys:
        if key != "word" and (own := names.get(OWN + key)):
            theirs = ",".join(own if name == key else name for name in keys)
            raise ActstoreError(
                f"The {key} that you give could be the store's, which counts from 0, or the "
                f"corpus's own, which is kept as {own}. Say which, with --on {','.join(keys)} or "
                f"--on {theirs} (on= in Python)."
            )
    if "token_id" in keys and "original_token_id" in names and not is_checked:
        raise ActstoreError(
            "This store is a copy of some tokens, so the ids that you give could be its own or the "
            "original's. Say which, with --on token_id or --on original_token_id (on= in Python)."
        )
    where = _filters([store.manifest.provenance.get("corpus")])  # a copy keeps these ids
    if where and not is_checked and (ids := [key for key in keys if key in _RENUMBERED]):
        raise ActstoreError(
            f"This store was made with --where {where[0]!r}, so its {ids[-1]} is not that of the "
            "whole corpus. Add a column text or word to check the match, or say that the ids are "
            f"the store's with --on {','.join(keys)} (on= in Python)."
        )
