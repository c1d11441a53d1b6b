"""Finding the text, the words and the character spans in one record."""

import ast
import bisect
import json
import re
import warnings
from typing import Any, NamedTuple

from actstore.ingest.corpus.readers.roles import LABEL_FIELDS
from actstore.ingest.corpus.readers.tags import span_kind
from actstore.ingest.corpus.sentence import Span

_OFFSETS = [
    ("start", "end"),
    ("begin", "end"),
    ("start_offset", "end_offset"),
    ("start_char", "end_char"),
    ("char_start", "char_end"),
]
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?(?:e[-+]\d++)?|nan"""
_NUMPY_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM})\s*+)++\]")
_LIST_START = re.compile(r"""(array\()?[\[(]((np|numpy)\.str_\()?(['"]).+?\4\)?(,| ['"])""")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
_NAMED = {"nan": None, "True_": True, "False_": False}


class Unreadable(Exception):
    """Why a record is no sentence."""


class CharacterSpan(NamedTuple):
    field: str
    start: int
    end: int
    label: str | None
    text: Any


def parse_cell(cell: Any) -> Any:
    """The list that JSON, Python or NumPy wrote into a cell, or else the cell as it is."""
    if not isinstance(cell, str) or cell.removeprefix("array")[:1] + cell[-1:] not in ("[]", "()"):
        return cell
    # NumPy writes no commas, and Python would join the strings.
    literal = f"[{','.join(re.findall(_ITEM, cell))}]" if _NUMPY_LIST.fullmatch(cell) else cell
    for parse in (json.loads, _python_literal):
        try:
            value = json.loads(json.dumps(parse(literal), ensure_ascii=False).encode().decode())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return value if isinstance(value, list) and cell != "()" else cell
    return cell


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about what would be odd in a program
        return ast.literal_eval(_WithoutNumpy().visit(ast.parse(text, mode="eval")))


class _WithoutNumpy(ast.NodeTransformer):
    """np.str_('a') becomes 'a'. Nothing is run."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np" | "numpy")), [inner]):
                return self.visit(inner)
            case ast.Name(name) | ast.Attribute(ast.Name("np"), name) if name in _NAMED:
                return ast.Constant(_NAMED[name])
        return self.generic_visit(node)


def listed(value: Any) -> Any:
    """The values of a text that is a list, or that has spaces between them."""
    value = parse_cell(value)
    if not isinstance(value, str):
        return value
    values = value.split()
    return list(map(json.loads, values)) if all(map(_NUMBER.fullmatch, values)) else values


def listed_words(value: Any, name: str | None) -> list[Any]:
    if isinstance(value, str) and not value.startswith("( "):  # a word, and no tuple
        value = parse_cell(value)
    if isinstance(value, str) and _LIST_START.match(value):
        raise Unreadable(f"its field {name!r} starts like a list, but is none: {value[:40]!r}")
    words = value.split() if isinstance(value, str) else value or []
    if not isinstance(words, list):
        raise Unreadable(f"its field {name!r} is no list")
    return words


def character_spans(field: str, value: Any) -> list[CharacterSpan] | None:
    """The spans in a list of objects or of [start, end, label], or in an object of lists."""
    if isinstance(value, dict) and any(set(keys) <= value.keys() for keys in _OFFSETS):
        if not all(isinstance(column, list) for column in value.values()):
            return character_spans(field, [value])
        if len({len(column) for column in value.values()}) > 1:
            return None
        value = [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    if not isinstance(value, list):
        return None
    spans = []
    for item in value:
        if isinstance(item, list) and len(item) == 3 and isinstance(item[2], str):
            item = dict(zip(("start", "end", "label"), item, strict=True))
        if not isinstance(item, dict) or (span := _span(field, item)) is None:
            return None
        spans.append(span)
    return spans


def _span(field: str, item: dict[str, Any]) -> CharacterSpan | None:
    label = next((item[key] for key in LABEL_FIELDS if item.get(key) is not None), None)
    label = ",".join(map(str, label)) if isinstance(label, list) else label
    for start, end in ((item.get(start), item.get(end)) for start, end in _OFFSETS):
        if isinstance(start, int) and isinstance(end, int):
            label = None if label is None else str(label)
            return CharacterSpan(field, start, end, label, item.get("text"))
    return None


def check_span(span: CharacterSpan, text: str) -> None:
    found = text[span.start : span.end]
    if not 0 <= span.start < span.end <= len(text) or not found.strip():
        problem = f"holds no word of the text's {len(text)} characters, or leaves it"
    elif isinstance(span.text, str) and span.text != found:
        problem = f"holds {found[:40]!r}, not {span.text[:40]!r}"
    else:
        return
    raise Unreadable(_span_fault(span, problem))


def word_span(span: CharacterSpan, text: str, starts: list[int], ends: list[int]) -> Span:
    first, last = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end) - 1
    if first > last or starts[first] < span.start or ends[last] > span.end:
        raise Unreadable(_span_fault(span, f"cuts a token at {text[span.start : span.end][:40]!r}"))
    return Span(span_kind(span.field), span.label, first, last)


def _span_fault(span: CharacterSpan, problem: str) -> str:
    return (
        f"the span {span.start} to {span.end} in {span.field!r} {problem} (offsets count "
        "characters from 0, and the end is excluded)"
    )
