"""Lisp source: Common Lisp, Scheme, Racket, Emacs Lisp and Clojure."""

import functools
import re
from collections.abc import Iterator

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import MAX_LINE, File
from actstore.ingest.corpus.readers.reader import Fault, Options, Reader
from actstore.ingest.corpus.sentence import (
    MAX_NESTING,
    MAX_WORDS,
    TOO_DEEP,
    TOO_LONG,
    Sentence,
    Tree,
)

NO_HEAD = "()"  # the label of a list that does not start with a symbol

_COMMON_LISP = (".lisp", ".lsp", ".cl", ".asd")
_CLOJURE = (".clj", ".cljs", ".cljc")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEFINITION = re.compile(
    r"^\((def[\w*-]+|in-package|require|provide|lambda|let\*?|setq|ns|import|module)\s",
    re.MULTILINE,
)
_NUMBER = re.compile(
    r"[-+]?(\d+/\d+|(\d+\.?\d*|\.\d+)([edfsl][-+]?\d+)?)|#[box][-+]?[\da-f]+", re.I
)
_BLOCK_COMMENT = re.compile(r"#\||\|#")


class _Unfinished(Fault):
    """The text ends inside a form."""


class Lisp(Reader):
    SUFFIXES = (*_COMMON_LISP, *_CLOJURE, ".scm", ".ss", ".sld", ".sls", ".rkt", ".el")
    UNIT = "form"

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return start.lstrip().startswith(("(", ";", "#")) and bool(_DEFINITION.search(start))

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        tokens, chunks = _tokens(file.suffix), file.chunks()
        text, start, line = "", 0, 1
        while True:
            try:
                sentence, end = _Form(text, start, tokens).read(line)
            except Fault as fault:
                offset, cause = fault.args
                may_go_on = isinstance(fault, _Unfinished) and len(text) - start <= MAX_LINE
                if may_go_on and (chunk := next(chunks, None)) is not None:
                    text, start = text[start:] + chunk, 0
                    continue
                if not cause:
                    return
                yield Malformed(line + text.count("\n", start, offset), cause)
                # By convention, only a top-level form starts at the left margin.
                while (end := text.find("\n(", offset)) < 0:
                    line += text.count("\n", start, len(text) - 1)
                    if (chunk := next(chunks, None)) is None:
                        return
                    text, start, offset = text[-1:] + chunk, 0, 0
            else:
                if sentence.words:
                    yield sentence
            line, start = line + text.count("\n", start, end), end


@functools.cache
def _tokens(suffix: str) -> re.Pattern[str]:
    opens, closes = "(", ")"
    if suffix not in _COMMON_LISP:
        opens, closes = (r"(\[{", r")\]}") if suffix in (*_CLOJURE, ".rkt") else (r"(\[", r")\]")
    bars = "" if suffix in (*_CLOJURE, ".el") else "|"
    barred = r"| \|(?:[^|\\]|\\.)*+\|" if bars else ""
    atom = rf"""(?: [^\s{opens}{closes}";'`,\\{bars}]++ | \\. {barred} )"""
    commas = "," if suffix in _CLOJURE else ""
    character = {".el": r"\?\\?.", **dict.fromkeys(_CLOJURE, r"\\.")}.get(suffix, r"\#\\.")
    return re.compile(
        rf"""
        (?: [\s\ufeff{commas}]++ | ;[^\n]*+ | \#(?:lang\b|![/ ])[^\n]*+ )*+
        (?: (?P<open> [{opens}] ) | (?P<close> [{closes}] )
          | (?P<block> \#\| ) | (?P<skip> \#; )
          | (?P<string> (?:\#\w*)? "(?:[^"\\]++|\\.)*+" )
          | (?P<character> {character} {atom}*+ )
          | (?P<prefix> ,@ | \#?['`,] | \#[-+.] | \#\w*(?=[{opens}]) )
          | (?P<symbol> {atom} (?: {atom} | '(?!\() )*+ )
          | (?P<unclosed> . ) | \Z )
        """,
        re.VERBOSE | re.DOTALL,
    )


class _Form:
    """One top-level list, with the atoms before it. Faults give an offset instead of a line."""

    def __init__(self, text: str, start: int, tokens: re.Pattern[str]) -> None:
        self._text, self._start, self._tokens = text, start, tokens
        self._end = start
        self._tree = Tree([], [], is_code=True)
        self._ranges: list[tuple[int, int]] = []

    def read(self, line: int) -> tuple[Sentence, int]:
        """The sentence and its end, given the line of the start."""
        labels, words, _ = self._tree
        stack: list[int] = []
        first = None
        for kind, start in self._uncommented():
            token, first = self._text[start : self._end], start if first is None else first
            if kind == "open":
                stack.append(start)
                labels.append(NO_HEAD)
                words.append(None)
            elif kind == "close":
                if not stack or _CLOSERS[self._text[stack.pop()]] != token:
                    raise Fault(start, f"this {token!r} closes nothing")
                labels.append(None)
                words.append(None)
                if not stack:
                    return self._sentence(line, first), self._end
            else:
                self._add_atom(kind, token, start)
            if len(stack) > MAX_NESTING or len(self._ranges) > MAX_WORDS:
                raise Fault(start, TOO_DEEP if len(stack) > MAX_NESTING else TOO_LONG)
        if stack:
            raise _Unfinished(stack[0], f"{len(stack)} ')' missing from the form that starts here")
        raise _Unfinished(self._end, "")

    def _add_atom(self, kind: str, token: str, start: int) -> None:
        labels, words, _ = self._tree
        if kind == "symbol" and _NUMBER.fullmatch(token):
            kind = "number"
        elif kind == "symbol" and labels[-1:] == [NO_HEAD]:
            labels[-1] = token.lower()
        labels.append(kind)
        words.append(token)
        self._ranges.append((start, self._end))

    def _uncommented(self) -> Iterator[tuple[str, int]]:
        """The kind and start of each token that is in no comment."""
        skipping = depth = 0  # the forms that #; has commented out, and the lists open in them
        while (match := self._tokens.match(self._text, self._end)) and (kind := match.lastgroup):
            start, self._end = match.span(kind)
            if kind == "unclosed":
                raise _Unfinished(start, f"this {match[kind]} is never closed")
            if kind == "block":
                self._skip_block_comment(start)
            elif kind == "skip":
                skipping += not depth
            elif not skipping or (kind == "close" and not depth):
                yield kind, start
            else:
                depth += (kind == "open") - (kind == "close")
                skipping -= not depth and kind != "prefix"

    def _skip_block_comment(self, start: int) -> None:
        depth = 0
        for mark in _BLOCK_COMMENT.finditer(self._text, start):
            depth += 1 if mark[0] == "#|" else -1
            if not depth:
                self._end = mark.end()
                return
        raise _Unfinished(start, "this #| is never closed")

    def _sentence(self, line: int, first: int) -> Sentence:
        return Sentence(
            line + self._text.count("\n", self._start, first),
            [word for word in self._tree.words if word],
            self._text[first : self._end],
            [start - first for start, _ in self._ranges],
            [end - first for _, end in self._ranges],
            tree=self._tree,
        )
