"""Rendering a conversation with a chat template, and finding each message in the result."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from actstore.ingest.models.sentences import Sentence

Messages = list[dict[str, Any]]
Render = Callable[[Messages], str]


class Unaligned(Exception):
    """Why the messages cannot be found in what the template makes of them."""


class Place(NamedTuple):
    """Where a message lies in the rendered text."""

    origin: int  # where its text would start, had the template trimmed none of it
    start: int  # of what the template kept of its text
    end: int


def as_messages(sentences: Sequence[Sentence]) -> Messages:
    """The conversation as `apply_chat_template` takes it."""
    return [
        {"role": s.message.role, "content": s.text, **json.loads(s.message.others or "{}")}
        for s in sentences
        if s.message
    ]


def shared_length(a: str, b: str) -> int:
    """For how many characters two texts start alike."""
    differences = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


class Rendering:
    """A rendered conversation, with the `places` of its messages and the `ends` of their turns.

    Searching for a message could find a role's name, a default prompt or an earlier message. So
    the conversation is rendered again with a mark after each, which must change nothing else.
    """

    def __init__(self, render: Render, messages: Messages) -> None:
        self._render, self._messages = render, messages
        self.text = render(messages)
        used = {*self.text}
        marks = (mark for mark in map(chr, range(0xF0000, 0x110000)) if mark not in used)
        self._open, self._close = next(marks), next(marks)
        found = self._find(trimmed=False) or self._find(trimmed=True)
        if not found:
            raise Unaligned(self._fault())
        self._marked, filled = found
        self.places: list[Place] = []
        for turn in range(len(messages)):
            self.places.append(filled.get(turn) or self._empty_place(turn, filled))
        self.ends = self._ends()

    def _find(self, trimmed: bool) -> tuple[Messages, dict[int, Place]] | None:
        """The marked messages, and the places of those that are not blank, by turn."""
        marked, wanted = [], {}
        for turn, message in enumerate(self._messages):
            text = message["content"]
            if text.strip():
                wanted[turn] = text.strip() if trimmed else text
                end = len(text.rstrip() if trimmed else text)
                text = f"{'' if trimmed else self._open}{text[:end]}{self._close}{text[end:]}"
            marked.append(message | {"content": text})
        parts = self._attempt(marked).replace(self._open, "").split(self._close)
        if "".join(parts) != self.text or len(parts) != len(wanted) + 1:
            return None
        places, end = {}, 0
        for (turn, text), part in zip(wanted.items(), parts, strict=False):
            if not part.endswith(text):
                return None
            end += len(part)
            lead = self._messages[turn]["content"].index(text)
            places[turn] = Place(end - len(text) - lead, end - len(text), end)
        return marked, places

    def _empty_place(self, turn: int, filled: dict[int, Place]) -> Place:
        """Where a blank message would have its text, if it had one."""
        messages = [*self._messages]
        messages[turn] = messages[turn] | {"content": self._close}
        place = shared_length(self._attempt(messages), self.text)
        latest = min((p.start for t, p in filled.items() if t > turn), default=len(self.text))
        place = min(max(place, self.places[-1].end if turn else 0), latest)
        return Place(place, place, place)

    def _ends(self) -> list[int]:
        """A turn ends with what would follow its message, were that the conversation's last."""
        ends, known = [], dict[tuple[str, str], int]()
        for turn, (place, following) in enumerate(zip(self.places, self.places[1:], strict=False)):
            gap = self.text[place.end : following.start]
            if place.start == place.end:
                whole = shared_length(self._attempt(self._messages[: turn + 1]), self.text)
                ends.append(min(max(whole, place.end), following.start))
                continue
            if (key := (self._messages[turn]["role"], gap)) not in known:
                tail = self._attempt(self._marked[: turn + 1]).rpartition(self._close)
                known[key] = shared_length(tail[2], gap) if tail[1] else 0
            ends.append(place.end + known[key])
        return [*ends, len(self.text)]

    def _attempt(self, messages: Messages) -> str:
        """Render a changed conversation, which a template may refuse."""
        try:
            return self._render(messages)
        except Exception:
            return ""

    def _fault(self) -> str:
        end = 0
        for turn, message in enumerate(self._messages):
            text = message["content"].strip()
            if (start := self.text.find(text, end)) < 0:
                done = "moves" if text in self.text else "rewrites or leaves out"
                return f"it {done} message {turn} ({message['role']}: {text[:40]!r})"
            end = start + len(text)
        return "it rewrites, repeats or leaves out a message"
