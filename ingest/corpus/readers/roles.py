"""The names by which a column is known to hold the text, the word, a sentence id and so on."""

import re
from collections.abc import Collection

TEXT_FIELDS = ("text", "sentence", "content", "sent")
TOKEN_FIELDS = ("tokens", "words")
DOCUMENT_FIELDS = ("document_id", "doc_id")
LABEL_FIELDS = ("label", "type", "tag", "entity", "entity_group", "category", "labels")
WORD_NAMES = ("word", "token", "form", "words", "tokens")
_SENTENCE_ID = re.compile(r"sent(ence)?[ _.-]?(id|idx|index|no|nr|num|number|#)?", re.IGNORECASE)


def find_field(names: Collection[str], wanted: Collection[str]) -> str | None:
    """The name that matches the earliest of `wanted`, in any case."""
    return next((name for want in wanted for name in names if name.strip().lower() == want), None)


def sentence_ids(names: Collection[str]) -> list[str]:
    return [name for name in names if _SENTENCE_ID.fullmatch(name.strip())]


def is_word_row_header(names: list[str]) -> bool:
    return bool(sentence_ids(names) and find_field(names, WORD_NAMES))
