"""The interactive SQL prompt."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import TokenType

from actstore.common.errors import ActstoreError, inert_lines
from actstore.queries.sql.parse.dialect import tokenize

GREETING = "End a query with a semicolon. Try DESCRIBE tokens; Ctrl-C cancels, Ctrl-D leaves."
HISTORY_LINES = 1000


def prompt(answer: Callable[[str], None]) -> None:
    print(GREETING, file=sys.stderr)
    with _history():
        while True:
            try:
                query = _read_query()
                if query is None:
                    return
                answer(query)
            except KeyboardInterrupt:
                print("\nCancelled.", file=sys.stderr)
            except ActstoreError as error:
                print(f"Error: {inert_lines(str(error))}", file=sys.stderr)


def _read_query() -> str | None:
    text = ""
    while True:
        try:
            text += input("      ...> " if text.strip() else "actstore> ") + "\n"
        except EOFError:
            print()
            return None
        if text.strip().lower().strip(".;\\") in ("q", "quit", "exit"):
            return None
        with suppress(TokenError):  # inside a string or a comment
            tokens = tokenize(text)
            if tokens and tokens[-1].token_type == TokenType.SEMICOLON:
                return text


@contextmanager
def _history() -> Iterator[None]:
    import readline

    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    file = state / "actstore" / "history"
    readline.set_history_length(HISTORY_LINES)
    with suppress(OSError):
        readline.read_history_file(file)
    try:
        yield
    finally:
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            readline.write_history_file(file)
