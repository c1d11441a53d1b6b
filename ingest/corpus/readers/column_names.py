"""Telling a column file from its first lines, and guessing what its columns hold."""

import re
from collections import Counter
from collections.abc import Sequence

from actstore.ingest.corpus.readers.tags import are_tags

WORD_NAMES = ("word", "token", "form", "words", "tokens")
MARKUP = re.compile(r"<(/?)([A-Za-z][\w.:-]*)((?: [^\t]*?)?)(/?)>|<[?!][^\t]*>")
_COMMENT = re.compile(r"# ?[\w.]+( id)? ?= |# [^\t]*\t")
_USUAL_NAMES = {"pos", "upos", "xpos", "tag", "tags", "ner", "label", "lemma", "chunk", "bio"}
_CHUNKS = {"NP", "VP", "PP", "NC", "VC", "PC"}


def split(line: str, tabs: bool) -> list[str]:
    if tabs and "\t" in line:
        return [field.strip(" ") for field in line.rstrip("\t ").split("\t")]
    return [field for field in line.replace("\t", " ").split(" ") if field]


def is_comment(line: str, fields: int, width: int) -> bool:
    """Words start with # too."""
    return line[0] == "#" and bool(_COMMENT.match(line) or (line[:2] == "# " and fields != width))


class Sample:
    """The layout of a column file that starts with this text."""

    def __init__(self, start: str) -> None:
        lines = [line.strip() for line in start.strip().split("\n")]
        marks = [match for line in lines if (match := MARKUP.fullmatch(line))]
        lines = [line for line in lines if not MARKUP.fullmatch(line) and "-DOCSTART-" not in line]
        self.tags = {match[2] for match in marks}
        self.tabs = sum("\t" in line for line in lines) > sum(map(bool, lines)) / 2
        rows = [split(line, self.tabs) for line in lines if line and not is_comment(line, 0, 0)]
        widths = Counter(map(len, rows))
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.rows = [row for row in rows if len(row) == self.width]
        self._regular = len(self.rows) > 0.6 * len(rows)
        self.has_sentences = "s" in self.tags or "\n\n" in "\n".join(lines).strip()
        self.header = None
        if rows and _is_header([name.lower() for name in rows[0]]):
            self.header, self.rows = rows[0], self.rows[1:]
        declared = re.match(r"\s*# global\.columns = (.*)", start)
        self._own_names = declared[1].split() if declared else self.header

    def is_columns(self) -> bool:
        if not self._regular or sum(" " in "".join(row) for row in self.rows) > len(self.rows) / 2:
            return False
        if self.tabs or self.tags & {"s", "g"} or any(map(are_tags, self._columns()[1:])):
            return True
        return self.has_sentences and (self.width == 1 or _is_pos(self._columns()[-1]))

    def names(self) -> list[str]:
        if self._own_names:
            names = [name.lower() for name in self._own_names]
            return ["pos" if name == "upos" and "pos" not in names else name for name in names]
        names, words = [], None
        for number, values in enumerate(self._columns(), 1):
            if words is None:
                counts = number < self.width and all(value.isdigit() for value in values)
                name, words = ("id", None) if counts else ("word", values)
            else:
                name = _guess(values, words)
            if name in names:
                name += str(number)
            names.append(name or f"column{number}")
        return names or ["word"]

    def tagged(self, index: int) -> bool:
        return index < self.width and are_tags(row[index] for row in self.rows)

    def _columns(self) -> list[tuple[str, ...]]:
        return list(zip(*self.rows, strict=True))


def _is_header(names: list[str]) -> bool:
    return bool(set(names) & set(WORD_NAMES) and set(names) & _USUAL_NAMES)


def _guess(values: Sequence[str], words: Sequence[str]) -> str:
    if are_tags(values):
        return "chunk" if _CHUNKS & {value[2:] for value in values} else "ner"
    alike = sum(v[:2].lower() == w[:2].lower() for v, w in zip(values, words, strict=True))
    if alike > len(words) / 2:
        return "lemma"
    return "pos" if _is_pos(values) else ""


def _is_pos(values: Sequence[str]) -> bool:
    return sum(value[:1].isupper() and "=" not in value for value in values) > len(values) / 2
