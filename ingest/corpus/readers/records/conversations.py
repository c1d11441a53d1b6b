"""Records that hold a conversation: a document with a sentence for each message."""

import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import flatten, free_names
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.fields import Unreadable, parse_cell
from actstore.ingest.corpus.readers.roles import (
    CONVERSATION_FIELDS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    find_field,
)
from actstore.ingest.corpus.sentence import MAX_WORDS, MESSAGE_COLUMNS, Sentence
from actstore.ingest.corpus.text import find_tokens, find_words

_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(["gpt", "chatgpt", "bing", "bard"], "assistant"),
    "observation": "tool",
}


def conversation_fields(columns: dict[str, list[Any]], options: Options) -> list[str]:
    """The fields to read as conversations, in a table that starts with these values.

    Unless a field is named, a text comes first: it is often the conversation, already rendered.
    """
    if options.word or options.sentence:
        return []
    named = [
        name if name in columns else name.replace(".", "_") for name in options.fields(columns)
    ]
    if not named:
        name = find_field(columns, CONVERSATION_FIELDS)
        texts = [n for n in columns if n.strip().lower() in (*TEXT_FIELDS, *TOKEN_FIELDS)]
        has_text = any(isinstance(value, str | list) for n in texts for value in columns[n])
        named = [name] if name and not has_text else []
    found = [name for name in named if any(map(_holds_messages, columns.get(name, ())))]
    if found and found != named:
        raise ActstoreError(
            f"The field {found[0]!r} holds conversations, and {min({*named} - {*found})!r} does "
            "not. Name fields of one kind in --field."
        )
    return found


class Conversations:
    """Makes sentences of the messages in the `fields` of each record."""

    def __init__(self, fields: list[str], pretokenized: bool) -> None:
        self._fields, self._record_ids = fields, itertools.count()
        self._find = find_tokens if pretokenized else find_words

    def sentences(self, line: int, record: dict[str, Any]) -> list[Sentence]:
        """The record's messages, which all have its other fields. One fault spoils them all."""
        record, number = flatten(record), next(self._record_ids)
        conversations = {field: _messages(field, record.pop(field, None)) for field in self._fields}
        sentences = []
        for field, messages in conversations.items():
            pair = {"field": field, "record_id": number} if len(self._fields) > 1 else {}
            texts = json.dumps([text for _, text, _ in messages])
            key = hashlib.sha256(texts.encode()).hexdigest()
            for turn, (role, text, others) in enumerate(messages):
                words, starts, ends = self._find(text)
                if len(words) > MAX_WORDS:
                    raise Unreadable(f"its message {turn} has over {MAX_WORDS:,} words")
                if not words:  # a sentence needs a token
                    words, starts, ends = [""], [0], [0]
                as_json = json.dumps(others, ensure_ascii=False, default=str) if others else None
                labels = dict(zip(MESSAGE_COLUMNS, (role, turn, as_json), strict=True)) | pair
                names = free_names(record, labels)
                labels |= {names[name]: value for name, value in record.items()}
                nested = {k: v for k, v in others.items() if isinstance(v, list | dict)}
                plain = {f"message_{k}": v for k, v in others.items() if k not in nested}
                labels |= {name: plain[key] for key, name in free_names(plain, labels).items()}
                sentence = Sentence(line, words, text, starts, ends, labels=labels)
                sentences.append(sentence._replace(document=(number, field), split_key=[key]))
        return sentences


def _holds_messages(value: Any) -> bool:
    items = parse_cell(value)
    return isinstance(items, list) and any(
        isinstance(item, dict) and ("role" in item or {"from", "value"} <= item.keys())
        for item in items
    )


def _messages(field: str, value: Any) -> list[tuple[str, str, dict[str, Any]]]:
    """The role, the text and the other fields of each message."""
    items = parse_cell(value)
    if not isinstance(items, list) or not items:
        raise Unreadable(f"its field {field!r} holds no messages")
    messages = []
    for turn, item in enumerate(items):
        others = item.copy() if isinstance(item, dict) else {}
        if others.get("role") is None and isinstance(speaker := others.pop("from", None), str):
            others["role"] = _SHAREGPT_ROLES.get(speaker.strip().lower(), speaker)
            if "value" in others:
                others["content"] = others.pop("value")
        role, has_content = others.pop("role", None), "content" in others
        if not isinstance(role, str) or not role:
            raise Unreadable(f"its message {turn} has no role: {item!r:.60}")
        text = _text(others.pop("content", None), turn)
        others = {name: value for name, value in others.items() if value is not None}
        if not has_content and not others.keys() & {"tool_calls", "function_call"}:
            raise Unreadable(f"its message {turn} has no content: {item!r:.60}")
        messages.append((role, text, others))
    return messages


def _text(content: Any, turn: int) -> str:
    """A message's content as one text: none at all, a text, or parts that are texts."""
    parts: Sequence[Any] = content if isinstance(content, list) else [content]
    texts = [part.get("text", part) if isinstance(part, dict) else part for part in parts]
    if content is None:
        return ""
    for part, text in zip(parts, texts, strict=True):
        if not isinstance(text, str):
            raise Unreadable(f"its message {turn} holds {part!r:.60}, which is no text")
    return "".join(texts)
