"""Predicates and their arguments, as spans."""

import re
from collections.abc import Iterable, Sequence

from actstore.ingest.corpus.readers.reader import Fault
from actstore.ingest.corpus.sentence import Span

_ARGUMENT = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")

Extent = tuple[str | None, int, int]  # a label, and the first and last position


def proposition(number: int, predicate: Extent, arguments: Iterable[Extent]) -> list[Span]:
    """The spans of a sentence's nth predicate. They have one full label, such as nap.01#1."""
    name = f"{predicate[0] or ''}#{number}"
    return [Span("predicate", *predicate, name), *(Span("argument", *a, name) for a in arguments)]


def from_columns(
    predicates: Sequence[Extent], rows: Sequence[Sequence[str]], line: int
) -> list[Span]:
    """The spans of rows that have a field for each predicate, with a role on its head word."""
    for row in rows:
        if len(row) < len(predicates) or set(row[len(predicates) :]) - {"_"}:
            raise Fault(line, f"it has {len(predicates)} predicates, but {len(row)} role fields")
    spans = []
    for index, predicate in enumerate(predicates):
        arguments = [
            (role, position, position)
            for position, row in enumerate(rows)
            for role in row[index].split("|")
            if role not in ("_", "") and (role, position) != ("V", predicate[1])
        ]
        spans += proposition(index + 1, predicate, arguments)
    return spans


def from_lists(
    rolesets: Sequence[str | None], lists: Sequence[str | None], line: int
) -> list[Span]:
    """The spans of predicates that list their arguments by word ids, as A0:1|A1:3-4."""
    spans = []
    positions = [position for position, roleset in enumerate(rolesets) if roleset]
    for number, position in enumerate(positions, 1):
        arguments = []
        for item in filter(None, (lists[position] or "").split("|")):
            match = _ARGUMENT.fullmatch(item)
            first, last = (int(match[2]), int(match[3] or match[2])) if match else (0, 0)
            if not match or not 1 <= first <= last <= len(rolesets):
                raise Fault(line, f"the argument {item[:40]!r} names no words of the sentence")
            arguments.append((match[1], first - 1, last - 1))
        spans += proposition(number, (rolesets[position], position, position), arguments)
    return spans
