"""Spans that are written as a tag on each word: BIO, IOB1, BIOES and BILOU."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from actstore.ingest.corpus.sentence import Span

_TAG = re.compile(r"O|[BIESLUM]-.+|[BI]")
_BARE = re.compile(r"[^\W\d_]\S+")
_ENTITY = re.compile(r"(ner?|bio|iob2?)(_?(tag|label)s?)?|ents|entit(y|ies)|(tag|label|span)s?")


def is_tag(value: object) -> bool:
    return isinstance(value, str) and bool(_TAG.fullmatch(value))


def continues_span(value: str) -> bool:
    return is_tag(value) and value[0] in "IMEL"


def are_tags(values: Iterable[object]) -> bool:
    """Whether a column marks spans. A stray value does not hide that, and is reported later."""
    values = list(values)
    tags = [str(value) for value in values if is_tag(value)]
    return len(tags) > 0.6 * len(values) and any(tag == "O" or "-" in tag for tag in tags)


def are_bare_tags(values: Iterable[object]) -> bool:
    """Whether a column marks spans without B- and I-, as PERSON PERSON O."""
    counts = Counter(map(str, values))
    outside = counts.pop("O", 0)
    prefixed = sum(count for value, count in counts.items() if is_tag(value))
    bare = sum(count for value, count in counts.items() if _BARE.fullmatch(value)) - prefixed
    if prefixed and bare <= 4 * prefixed:
        return False
    others = counts.total()
    return outside > 1.5 * others or (outside >= 0.4 * (outside + others) and bare == others > 0)


def span_kind(column: str) -> str:
    name = column.lower()
    return "entity" if _ENTITY.fullmatch(name) else re.sub(r"_tags?$", "", name)


def tagged_spans(column: str, tags: Sequence[str]) -> list[Span]:
    """The spans that tags mark. A bare label counts as I-, and a stray I- starts a span."""
    spans: list[Span] = []
    kind, is_open = span_kind(column), False
    for position, tag in enumerate(tags):
        mark, label = (tag[0], tag[2:] or None) if is_tag(tag) else ("I", tag)
        if tag in ("", "_", "-"):
            mark = "O"
        if is_open and mark in "IMEL" and label == spans[-1].label:
            spans[-1] = spans[-1]._replace(last=position)
        elif mark != "O":
            spans.append(Span(kind, label, position, position))
        is_open = mark in "BIM"
    return spans
