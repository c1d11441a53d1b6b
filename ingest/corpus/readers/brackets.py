"""Penn Treebank brackets."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import ClassVar

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed, spoilt_lines
from actstore.ingest.corpus.files.text_file import MAX_LINE, File
from actstore.ingest.corpus.readers.reader import Fault, Options, Reader
from actstore.ingest.corpus.sentence import MAX_NESTING, TOO_DEEP, Sentence, Tree
from actstore.ingest.corpus.text import detokenise

WRAPPERS = ("", "ROOT", "TOP")
DROPPED = ("-NONE-", "CODE")

_COMMENT = re.compile(
    r"^[ \t]*(?:\*x\*|(?:[#;%]|//)(?![^\s()]*\s*\))|<[^()\n]*>[ \t]*$).*", re.MULTILINE
)
# Any Unicode space separates brackets, but only an ASCII one ends a word.
_TOKEN = re.compile(
    r"""
      \( \s*+ ([^\s()]*+) (?: \s+ ([^ \t\n\f\v()]++) [ \t\n\f\v]*+ \) )?  # (LABEL or (TAG word)
    | ( \) | [^\s\ufeff()]+ )
    """,
    re.VERBOSE,
)
_WRAPPER = r"\(\s*+(?:ROOT|TOP)?\s*+\("
_TREE_START = re.compile(r"\s*(\(\s*[^\s()]*+\s*+)+\([^\s()]+\s+[^\s()]+\s*\)")
_ESCAPES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "\\/": "/",
    "\\*": "*",
}


def _is_dropped(label: str, word: str, depth: int) -> bool:
    """Whether a node is no part of the sentence. A phrase has the word ""."""
    return label in DROPPED or (label == "ID" and depth == 1)


class Brackets(Reader):
    ALIASES: ClassVar[tuple[str, ...]] = ("ptb",)
    SUFFIXES: ClassVar[tuple[str, ...]] = (
        ".mrg",
        ".ptb",
        ".tree",
        ".trees",
        ".parse",
        ".psd",
        ".penn",
    )
    UNIT = "tree"
    is_dropped = staticmethod(_is_dropped)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return bool(_TREE_START.match(_COMMENT.sub("", start)))

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        for line, segment in _segments(file):
            try:
                trees = list(parse_trees(segment, self.is_dropped))
            except Fault as fault:
                token, cause = fault.args
                offset = next(itertools.islice(_line_offsets(segment), token, None))
                last = line + segment.rstrip().count("\n")
                yield Malformed(line + offset, cause + spoilt_lines(line, last))
                continue
            offsets = list(_line_offsets(segment)) if trees[1:] else [0]
            for token, labels, nodes in trees:
                if any(nodes):
                    yield self.sentence(file, line + offsets[token], Tree(labels, nodes), segment)

    def sentence(self, file: File, line: int, tree: Tree, source: str) -> Sentence:
        """The sentence of a tree, which was parsed from the text `source`."""
        words = [word for word in tree.words if word]
        return Sentence(line, words, *detokenise(words), tree=tree)


def _segments(file: File) -> Iterator[tuple[int, str]]:
    """The text between one start of a tree and the next, and the line that it starts on."""
    line, rest, margin = 1, "", None
    for chunk in itertools.chain(file.chunks(), [None]):
        text, start = rest + _COMMENT.sub("", chunk or ""), 0
        if margin is None and (first := re.search(r"^\ufeff?([^\S\n]*)\(", text, re.MULTILINE)):
            margin = len(first[1])
        for cut in [*_tree_starts(text, margin or 0), *([len(text)] if chunk is None else [])]:
            segment, start = text[start:cut], cut
            if content := segment.lstrip():
                yield line + segment.count("\n", 0, len(segment) - len(content)), content
            line += segment.count("\n")
        if len(rest := text[start:]) > MAX_LINE:
            raise ActstoreError(
                f"{file.path}:{line}: no tree ends within {MAX_LINE:,} characters. Check the "
                "brackets, and start each tree at the left margin."
            )


def _tree_starts(text: str, margin: int) -> Iterator[int]:
    """The offsets at which the layout shows that a tree starts.

    Counting brackets alone would let one missing bracket swallow the trees after it, and one
    extra bracket pass half a tree as whole.
    """
    cuts = re.compile(
        rf"^\ufeff?[^\S\n]{{0,{margin}}}(?=[^\s)])|\)[\s\ufeff]*+(?={_WRAPPER})", re.MULTILINE
    )
    wrapper = re.compile(_WRAPPER)
    counted, depth, unindented = 0, 0, False
    for cut in (match.end() for match in cuts.finditer(text)):
        piece = text[counted:cut]
        depth += piece.count("(") - piece.count(")")
        counted, wraps = cut, bool(wrapper.match(text, cut))
        if depth > 0:
            # A tree needs no indentation if it has a wrapper, or breaks a line after a label.
            unindented |= not piece.rstrip().endswith(")")
            new_line = piece.rstrip(" \t\ufeff").endswith("\n")
            if not new_line or (not wraps and (unindented or text[cut] != "(")):
                continue
        yield cut
        depth, unindented = 0, wraps


def _line_offsets(segment: str) -> Iterator[int]:
    offset = counted = 0
    for token in _TOKEN.finditer(segment):
        offset += segment.count("\n", counted, token.start())
        counted = token.start()
        yield offset


def parse_trees(
    segment: str, is_dropped: Callable[[str, str, int], bool] = _is_dropped
) -> Iterator[tuple[int, list[str | None], list[str | None]]]:
    """The first token, labels and words of each tree in a segment. Faults give a token's number."""
    labels: list[str | None] = []
    words: list[str | None] = []
    stack: list[tuple[str, int, int]] = []  # a label, its token, and the nodes before it
    start, tokens = 0, _TOKEN.findall(segment)
    for token, (label, word, other) in enumerate(tokens):
        if not other:
            if word and label:
                if not is_dropped(label, word, len(stack)):
                    labels.append(label)
                    words.append(unescaped(word))
            elif stack and not label and tokens[token + 1 : token + 2] != [("", "", ")")]:
                raise Fault(token, "a bracket inside the tree has no label")
            elif len(stack) == MAX_NESTING:
                raise Fault(token, TOO_DEEP)
            else:
                stack.append((label, token, len(labels)))
                if len(stack) > 1 or label not in WRAPPERS:
                    labels.append(label)
                    words.append(None)
        elif other != ")":
            where = f"in ({stack[-1][0][:40]} ...) has no tag" if stack else "is outside any tree"
            raise Fault(token, f"{other[:40]!r} {where}")
        elif not stack:
            raise Fault(token, "there is one ')' too many")
        else:
            label, opened, before = stack.pop()
            if opened == token - 1 and label not in WRAPPERS + DROPPED:
                raise Fault(token, f"({label[:40]}) has no word")
            left_empty = len(words) == before + 1 and not words[-1]
            if left_empty or is_dropped(label, "", len(stack)):
                del labels[before:], words[before:]
            elif stack or label not in WRAPPERS:
                labels.append(None)
                words.append(None)
        if not stack:
            yield start, labels, words
            labels, words, start = [], [], token + 1
    if stack:
        raise Fault(start, f"{len(stack)} ')' missing before the next tree or unindented line")


def unescaped(word: str) -> str:
    if "B-" in word or "\\" in word:
        for escape, character in _ESCAPES.items():
            word = word.replace(escape, character)
    return word.rstrip() or word  # a word may be nothing but a space
