"""A store counts its sentences from 0, so a user's ids may well mean other ones."""

from collections.abc import Collection

from actstore.store.errors import ActstoreError
from actstore.store.reader import Store

_RENUMBERED = ("sentence_id", "document_id")


def check_numbering(store: Store, keys: Collection[str], is_checked: bool) -> None:
    """Refuse keys that were only detected, if they could name other rows than were meant."""
    names = {n.lower(): n for t in ("tokens", "sentences") for n in store.schema(t).names}
    for key in keys:
        if key != "word" and (own := names.get(f"corpus_{key}")):
            theirs = ",".join(own if name == key else name for name in keys)
            raise ActstoreError(
                f"The {key} that you give could be the store's, which counts from 0, or the "
                f"corpus's own, which is kept as {own}. Say which, with --on {','.join(keys)} or "
                f"--on {theirs} (on= in Python)."
            )
    corpus = store.manifest.provenance.get("corpus")
    where = corpus.get("where") if isinstance(corpus, dict) else None
    if where and not is_checked and (ids := [key for key in keys if key in _RENUMBERED]):
        raise ActstoreError(
            f"This store was made with --where {where!r}, so its {ids[-1]} is not that of the "
            "whole corpus. Add a column text or word to check the match, or say that the ids are "
            f"the store's with --on {','.join(keys)} (on= in Python)."
        )
