"""Telling a column file from its first lines, and guessing what its columns hold."""

import re
from collections import Counter
from collections.abc import Sequence

from actstore.ingest.corpus.files.column_types import MISSING
from actstore.ingest.corpus.readers.markup import MARKUP
from actstore.ingest.corpus.readers.roles import WORD_NAMES, sentence_ids
from actstore.ingest.corpus.readers.tags import are_bare_tags, are_tags, is_tag

BLANKS = ("_", "-")  # among numbers
_COMMENT = re.compile(r"# ?[\w.]+( id)? ?= |# [^\t]*\t")
_USUAL_NAMES = {"pos", "upos", "xpos", "tag", "tags", "ner", "label", "lemma", "chunk", "bio"}
_CHUNKS = {"NP", "VP", "PP", "NC", "VC", "PC"}
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_POS = re.compile(r"[A-Z][A-Z\d$][^=]*|[A-Z]|Noun|Verb|Ad[jv]|Det|Pron|Prep|Conj|Punct?")
_ID = re.compile(r"[A-Za-z_]{0,8}\d[\w.:-]*(?<=\d)")  # as 1.2 or s3_w1
_HAS_LETTER = re.compile(r".*[^\W\d_].*")
_PROSE = re.compile(r".{25,}|.{3,}[\u3002\uff01\uff1f]")  # in a script without spaces


def split(line: str, tabs: bool) -> list[str]:
    if tabs and "\t" in line:
        return [field.strip(" ") for field in line.rstrip("\t ").split("\t")]
    return [field for field in line.replace("\t", " ").split(" ") if field]


def declared_names(start: str) -> list[str]:
    """The names in a first line `# global.columns = ID FORM ...`, with UPOS as pos."""
    declared = re.match(r"\s*#[ \t]*global\.columns[ \t]*=(.*)", start)
    return _usual(declared[1].split()) if declared else []


def _usual(names: list[str]) -> list[str]:
    names = [name.lower() for name in names]
    return ["pos" if name == "upos" and "pos" not in names else name for name in names]


class Sample:
    """The layout of a column file that starts with this text."""

    def __init__(self, start: str) -> None:
        lines = [line.strip() for line in start.strip().split("\n")]
        marks = [match for line in lines if (match := MARKUP.fullmatch(line))]
        lines = [line for line in lines if not MARKUP.fullmatch(line) and "-DOCSTART-" not in line]
        self.tags = {match[2] for match in marks}
        self.tabs = sum("\t" in line for line in lines) > sum(map(bool, lines)) / 2
        rows = [split(line, self.tabs) for line in lines if line and not _COMMENT.match(line)]
        plain = [row for row in rows if row[0][:1] != "#"]
        widths = Counter(map(len, plain or rows))
        self.width = max(widths, key=widths.__getitem__, default=0)
        self._numbered = self.width > 1 and bool(plain) and all(r[0].isdigit() for r in plain)
        rows = [row for row in rows if not self._is_remark(row)]
        self.rows = [row for row in rows if len(row) == self.width]
        self._regular = len(self.rows) > 0.6 * len(rows)
        self.has_sentences = "s" in self.tags or "\n\n" in "\n".join(lines).strip()
        self.header = None
        if rows and _is_header(rows[0], self.rows[1:]):
            self.header, self.rows = rows[0], [row for row in self.rows if row != rows[0]]
        self._declared_names = declared_names(start) or _usual(self.header or [])

    def is_comment(self, line: str, row: list[str]) -> bool:
        """Whether a line above a sentence is a comment, and not a row whose word starts with #."""
        return line[0] == "#" and bool(_COMMENT.match(line) or self._is_remark(row))

    def _is_remark(self, row: list[str]) -> bool:
        if self._numbered and row[0][:1] == "#":  # it is no word's number, but may head them
            return not set(map(str.lower, row)) & set(WORD_NAMES) or len(row) != self.width
        return (row[0] == "#" or row[0][:2] == "# ") and len(row) != self.width

    def is_columns(self) -> bool:
        if not self._regular or sum(" " in "".join(row) for row in self.rows) > len(self.rows) / 2:
            return False
        if self.tabs or self.tags & {"s", "g"} or any(map(are_tags, self._columns()[1:])):
            return True
        if self.has_sentences and any(map(are_bare_tags, self._columns()[1:])):
            return True
        if self.header and self.width > 1 and set(map(str.lower, self.header)) & set(WORD_NAMES):
            return self.has_sentences or bool(sentence_ids(self.header))
        last = [row[-1] for row in self.rows]
        if self.width == 1:
            return self.has_sentences and not _mostly(_PROSE, last)
        return self.has_sentences and _mostly(_POS, last)

    def may_be_columns(self) -> bool:
        """Whether the lines have as many fields each, and end in a tag or a number."""
        last = [row[-1] for row in self.rows]
        is_regular = self._regular and self.has_sentences and self.width > 1
        return is_regular and (_is_pos(last) or _are_numbers(last))

    def names(self) -> list[str]:
        if self._declared_names:
            return self._declared_names
        names, words = [], None
        for number, values in enumerate(self._columns(), 1):
            if words is None:
                counts = number < self.width and all(value.isdigit() for value in values)
                counts = counts or self.compound_ids(number - 1)
                name, words = ("id", None) if counts else ("word", values)
            else:
                name = _guess(values, words)
            if name in names:
                name += str(number)
            names.append(name or f"column{number}")
        return names or ["word"]

    def tagged(self, index: int) -> bool:
        return self.bare(index) or (index < self.width and are_tags(r[index] for r in self.rows))

    def bare(self, index: int) -> bool:
        """Whether a column's tags lack B- and I-, or are all O so far."""
        return index < self.width and are_bare_tags(row[index] for row in self.rows)

    def compound_ids(self, index: int) -> bool:
        """Whether a column holds ids such as 1.10, with words in a later one."""
        values, *later = self._columns()[index:] or [()]
        if all(map(str.isdigit, values)) or not all(map(_ID.fullmatch, values)):
            return False
        return any(map(_are_words, later))

    def may_start_with_ids(self) -> bool:
        """Whether nearly all lines start with a digit, and have a word in a later column."""
        firsts, *later = self._columns()
        is_numbered = sum(first[:1].isdigit() for first in firsts) >= 0.75 * len(firsts)
        return is_numbered and any(map(_are_words, later))

    def may_be_numbers(self, index: int) -> bool:
        values = _known([row[index] for row in self.rows])
        return not values or _are_numbers(values)

    def _columns(self) -> list[tuple[str, ...]]:
        return list(zip(*self.rows, strict=True))


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """Whether the first row has usual names, or differs in kind from the rows below it."""
    names = [name.lower() for name in first]
    has_word = bool(set(names) & set(WORD_NAMES))
    if has_word and (set(names) & _USUAL_NAMES or sentence_ids(names)):
        return True
    rows = rows[1:] if rows[:1] == [first] else rows
    below = list(zip(first, zip(*rows, strict=True), strict=False))
    others = [(name, values) for name, values in below if name.lower() not in WORD_NAMES]
    if not all(_is_name(name) and name not in values for name, values in others[not has_word :]):
        return False
    if any(_are_numbers(values) for _, values in others) and all(map(_is_name, first)):
        return True
    return (
        has_word
        and 0 < len(others) == len(first) - 1
        and not any(_POS.fullmatch(name) for name, _ in others)
    )


def _is_name(cell: str) -> bool:
    is_value = cell in MISSING or cell.lower() in ("inf", "none") or is_tag(cell)
    return cell[:1].isalpha() and not is_value


def _known(values: Sequence[str]) -> list[str]:
    return [value for value in values if value not in MISSING and value not in BLANKS]


def _are_numbers(values: Sequence[str]) -> bool:
    return _mostly(_NUMBER, _known(values))


def _mostly(pattern: re.Pattern[str], values: Sequence[str]) -> bool:
    return sum(bool(pattern.fullmatch(value)) for value in values) > len(values) / 2


def _guess(values: Sequence[str], words: Sequence[str]) -> str:
    if are_bare_tags(values):
        return "chunk" if _CHUNKS & set(values) else "ner"
    if are_tags(values):
        return "chunk" if _CHUNKS & {value[2:] for value in values} else "ner"
    alike = sum(v[:2].lower() == w[:2].lower() for v, w in zip(values, words, strict=True))
    if alike > len(words) / 2:
        return "lemma"
    return "pos" if _is_pos(values) else ""


def _are_words(values: Sequence[str]) -> bool:
    is_tagging = are_tags(values) or are_bare_tags(values) or _mostly(_POS, values)
    return _mostly(_HAS_LETTER, values) and not is_tagging


def _is_pos(values: Sequence[str]) -> bool:
    return sum(value[:1].isupper() and "=" not in value for value in values) > len(values) / 2
