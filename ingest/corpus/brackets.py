"""Parsing Penn Treebank brackets. docs/treebanks.md gives the conventions."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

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


class Tree(NamedTuple):
    """A sentence as nodes in reading order, so that no depth can overflow the stack.

    A word has a label (its tag) and a word. A phrase opens with a label alone, and closes with
    neither.
    """

    line: int
    labels: list[str | None]
    words: list[str | None]


class Malformed(NamedTuple):
    line: int
    cause: str


class _Fault(Exception):
    """Its arguments are the number of the token in its run, and the cause."""


def looks_like_trees(start: str) -> bool:
    return bool(_TREE_START.match(_COMMENT.sub("", start)))


def parse(text: str) -> Iterator[Tree | Malformed]:
    """Each tree that has words, or the reason why it cannot be read."""
    for line, run in _runs(_COMMENT.sub("", text)):
        try:
            trees = list(_trees(run))
        except _Fault as fault:
            token, cause = fault.args
            offset = next(itertools.islice(_line_offsets(run), token, None))
            last = line + run.rstrip().count("\n")
            note = f" (this spoils lines {line} to {last})" if last > line else ""
            yield Malformed(line + offset, cause + note)
            continue
        offsets = list(_line_offsets(run)) if trees[1:] else [0]
        for token, labels, words in trees:
            if labels:
                yield Tree(line + offsets[token], labels, words)


def _runs(text: str) -> Iterator[tuple[int, str]]:
    """Cut the text wherever its layout shows that a tree starts, and number each piece's line.

    Counting brackets alone would let one missing bracket swallow the trees after it, and one
    extra bracket pass half a tree as whole.
    """
    first = re.search(r"^\ufeff?([^\S\n]*)\(", text, re.MULTILINE)
    margin = len(first[1]) if first else 0
    cuts = re.compile(
        rf"^\ufeff?[^\S\n]{{0,{margin}}}(?=[^\s)])|\)[\s\ufeff]*+(?={_WRAPPER})", re.MULTILINE
    )
    wrapper = re.compile(_WRAPPER)
    line, start, counted, depth, unindented = 1, 0, 0, 0, False
    for cut in [*(match.end() for match in cuts.finditer(text)), len(text)]:
        piece = text[counted:cut]
        depth += piece.count("(") - piece.count(")")
        counted, wraps = cut, bool(wrapper.match(text, cut))
        if depth > 0 and cut < len(text):
            # A tree needs no indentation if it has a wrapper, or breaks a line after a label.
            unindented |= not piece.rstrip().endswith(")")
            new_line = piece.rstrip(" \t\ufeff").endswith("\n")
            if not new_line or (not wraps and (unindented or text[cut] != "(")):
                continue
        run = text[start:cut]
        if content := run.lstrip():
            yield line + run.count("\n", 0, len(run) - len(content)), content
        line += run.count("\n")
        start, depth, unindented = cut, 0, wraps


def _line_offsets(run: str) -> Iterator[int]:
    offset = counted = 0
    for token in _TOKEN.finditer(run):
        offset += run.count("\n", counted, token.start())
        counted = token.start()
        yield offset


def _trees(run: str) -> Iterator[tuple[int, list[str | None], list[str | None]]]:
    """The first token, labels and words of each tree in a run. Mostly there is one."""
    labels: list[str | None] = []
    words: list[str | None] = []
    stack: list[tuple[str, int, int]] = []  # a label, its token, and the nodes before it
    start, tokens = 0, _TOKEN.findall(run)
    for token, (label, word, other) in enumerate(tokens):
        if not other:
            if word and label:
                if not _is_dropped(label, len(stack)):
                    labels.append(label)
                    words.append(word.rstrip() or word)  # a word may be nothing but a space
            elif stack and not label and tokens[token + 1 : token + 2] != [("", "", ")")]:
                raise _Fault(token, "a bracket inside the tree has no label")
            else:
                stack.append((label, token, len(labels)))
                if len(stack) > 1 or label not in WRAPPERS:
                    labels.append(label)
                    words.append(None)
        elif other != ")":
            where = f"in ({stack[-1][0][:40]} ...) has no tag" if stack else "is outside any tree"
            raise _Fault(token, f"{other[:40]!r} {where}")
        elif not stack:
            raise _Fault(token, "there is one ')' too many")
        else:
            label, opened, before = stack.pop()
            if opened == token - 1 and label not in WRAPPERS + DROPPED:
                raise _Fault(token, f"({label[:40]}) has no word")
            left_empty = len(words) == before + 1 and not words[-1]
            if left_empty or _is_dropped(label, len(stack)):
                del labels[before:], words[before:]
            elif stack or label not in WRAPPERS:
                labels.append(None)
                words.append(None)
        if not stack:
            yield start, labels, words
            labels, words, start = [], [], token + 1
    if stack:
        raise _Fault(start, f"{len(stack)} ')' missing before the next tree or unindented line")


def _is_dropped(label: str, depth: int) -> bool:
    return label in DROPPED or (label == "ID" and depth == 1)
