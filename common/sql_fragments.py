"""The pieces of SQL that users give as filters, targets and keys, such as "pos = 'NN'"."""

import itertools
import re

from actstore.common.errors import ActstoreError


def split_fragments(text: str, argument: str) -> list[str]:
    """The pieces between semicolons, each without a leading WHERE or comments around it."""
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(text, "duckdb")
    except TokenError:
        raise ActstoreError(
            f"`{argument}` has a quote or a comment that is not closed: {text!r:.80}. Close it, "
            "and double a quote inside text: 'it''s'."
        ) from None
    pieces = []
    for is_end, group in itertools.groupby(tokens, lambda t: t.token_type == TokenType.SEMICOLON):
        piece = list(group)
        if piece[0].token_type == TokenType.WHERE:
            del piece[0]
        if piece and not is_end:
            pieces.append(text[piece[0].start : piece[-1].end + 1])
    return pieces


def fragment(text: object, argument: str) -> str:
    """One piece, in a form that can stand inside a larger query."""
    pieces = split_fragments(text, argument) if isinstance(text, str) else []
    if len(pieces) > 1:
        hint = " It becomes part of one query, so join conditions with AND, not a semicolon."
        raise not_one_expression(text, argument, hint)
    if not pieces:
        raise not_one_expression(text, argument)
    return pieces[0]


def not_one_expression(text: object, argument: str, hint: str = "") -> ActstoreError:
    return ActstoreError(
        f"`{argument}` must be one SQL expression, such as \"pos = 'NN'\", and {text!r:.80} is "
        f"not.{hint}"
    )


def missing_column(message: str) -> str | None:
    """The column that DuckDB did not find, if that is its error."""
    found = re.search(r'(?:Referenced column|have a column named) "(.+?)"', message)
    return found[1] if found else None


def quotes_hint(message: str, sql: str) -> str:
    """A line to add to DuckDB's error, if `sql` may have text in double quotes."""
    name = missing_column(message)
    if name is None or f'"{name}"' not in sql:
        return ""
    return f"\nDouble quotes name a column. Put text in single quotes: '{name}'."
