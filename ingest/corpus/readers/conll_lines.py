"""The lines of a CoNLL file: a block for each sentence, and the fields of each word."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.markup import BREAKS, DOCUMENTS, MARKUP, attributes
from actstore.ingest.corpus.sentence import MAX_WORDS

MAX_LINES = 3 * MAX_WORDS  # a longer block is cut off here

Lines = list[tuple[int, str]]  # with their numbers


class LineBlock(NamedTuple):
    """The lines between two breaks, with what the markup around them says."""

    lines: Lines
    labels: dict[str, str]
    document: int


def line_blocks(file: File) -> Iterator[LineBlock]:
    """The blocks that blank lines or markup such as <s> separate. Other markup is ignored."""
    structures: dict[str, dict[str, str]] = {}
    lines: Lines = []
    document = 0
    for number, line in enumerate(itertools.chain(map(str.strip, file.lines()), [""]), 1):
        markup = MARKUP.fullmatch(line) if line[:1] == "<" else None
        if line and not markup:
            if len(lines) < MAX_LINES:
                lines.append((number, line))
        elif not markup or markup[2] in BREAKS:
            # Comments above a <s> belong to the sentence inside it.
            if lines and not (markup and all(text[0] == "#" for _, text in lines)):
                labels = {k: v for structure in structures.values() for k, v in structure.items()}
                yield LineBlock(lines, labels, document)
                lines = []
            if markup:
                structures[markup[2]] = attributes(markup)
                document += markup[2] in DOCUMENTS


def fields(line: str) -> list[str]:
    """A line's fields: those between tabs, or without any tab those between spaces."""
    return [field.strip(" ") for field in line.split("\t")] if "\t" in line else line.split()


def word_rows(start: str) -> list[list[str]]:
    """The fields of the lines that start with a word's number."""
    return [fields(line.strip()) for line in re.findall(r"^ *\d+[ \t].*", start, re.MULTILINE)]
