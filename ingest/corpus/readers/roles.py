"""What a table's columns mean: as the user names them, or as their usual names show."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from actstore.common.errors import ActstoreError, unknown

TEXT_FIELDS = ("text", "sentence", "content", "sent")
TOKEN_FIELDS = ("tokens", "words")
CONVERSATION_FIELDS = ("messages", "conversations", "conversation")
DOCUMENT_FIELDS = ("document_id", "doc_id")
LABEL_FIELDS = ("label", "type", "tag", "entity", "entity_group", "category", "labels")
WORD_NAMES = ("word", "token", "form", "words", "tokens")
_SENTENCE_ID = re.compile(r"sent(ence)?[ _.-]?(id|idx|index|no|nr|num|number|#)?", re.IGNORECASE)
_ITEM_ID = re.compile(
    r"(item|story|doc|document|passage|article|paragraph)[ _.-]?(id|no|nr|num|number)?"
    r"|text[ _.-]?(id|no|nr|num|number)",
    re.IGNORECASE,
)
_WORD_NUMBER = re.compile(
    r"zone|position|wnum|ia_id"
    r"|(word|token|region)[ _.-]?(pos|position|idx|index|no|nr|num|number|order)",
    re.IGNORECASE,
)
ROLE_OPTIONS = ("word", "sentence", "document", "order")


class RoleOptions(Protocol):
    """The columns that the user named for each role."""

    @property
    def word(self) -> str | None: ...
    @property
    def sentence(self) -> list[str] | None: ...
    @property
    def document(self) -> list[str] | None: ...
    @property
    def order(self) -> list[str] | None: ...


class Roles(NamedTuple):
    """The columns of a table that has a word, or a region of words, in each row."""

    word: str
    sentence: Sequence[str] = ()  # without any, sentences are cut after final punctuation
    document: Sequence[str] = ()
    order: Sequence[str] = ()
    split: Sequence[str] = ()
    gather: bool = False  # rows belong together even if they are not adjacent
    gather_sentences: bool = False  # by their sentence, and not only by their document
    as_shown: bool = False  # the words may be as an experiment showed them, and not tokenised
    regions: bool = False

    @property
    def ids(self) -> list[str]:
        """The columns that belong to the sentence, and not to the word."""
        return list(dict.fromkeys([*self.document, *self.sentence, *self.split]))

    @property
    def gathered_by(self) -> list[str]:
        return self.ids if self.gather_sentences else list(self.document)

    def named(self, options: RoleOptions, names: Collection[str]) -> "Roles":
        """These roles, with those that the user named in their place."""
        if not names_roles(options):
            return self
        document = [column_named(name, names) for name in options.document or ()]
        sentence = [column_named(name, names) for name in options.sentence or ()]
        return self._replace(
            word=column_named(options.word, names) if options.word else self.word,
            sentence=sentence or [name for name in self.sentence if name not in document],
            document=document or [name for name in self.document if name not in sentence],
            order=[column_named(name, names) for name in options.order or ()],
            gather=bool(options.sentence or options.document or options.order),
            gather_sentences=bool(options.sentence or options.order),
            as_shown=True,
        )


def names_roles(options: RoleOptions) -> bool:
    return any(getattr(options, role) for role in ROLE_OPTIONS)


def column_named(name: str, names: Collection[str]) -> str:
    """The column that the user means: in any case, and with a dot for a nested field."""
    found = (
        name if name in names else find_field(names, [name.lower(), name.lower().replace(".", "_")])
    )
    if found is None:
        advice = "If a title stands above the names, remove it; if there are none, give --columns."
        raise ActstoreError(f"{unknown('column', name, names)} {advice}")
    return found


def find_field(names: Collection[str], wanted: Collection[str]) -> str | None:
    """The name that matches the earliest of `wanted`, in any case."""
    return next((name for want in wanted for name in names if name.strip().lower() == want), None)


def sentence_ids(names: Collection[str]) -> list[str]:
    return [name for name in names if _SENTENCE_ID.fullmatch(name.strip())]


def item_ids(names: Collection[str]) -> list[str]:
    return [name for name in names if _ITEM_ID.fullmatch(name.strip())]


def word_numbers(names: Collection[str]) -> list[str]:
    """The columns whose names say that they count words or regions."""
    return [name for name in names if _WORD_NUMBER.fullmatch(name.strip())]


def is_word_row_header(names: list[str]) -> bool:
    return bool(sentence_ids(names) and find_field(names, WORD_NAMES))
