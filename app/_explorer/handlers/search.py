"""Finding sentences by their words and by a filter."""

import re
from typing import Any

import actstore
from actstore._explorer.handlers.sentences import contexts
from actstore._explorer.handlers.shape import Asked, Shape, literal
from actstore._explorer.handlers.steps import query

HITS = 8
CURLY = "\u2019"  # an apostrophe that is hard to type


def search(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The first token that fits in each sentence, or else every such token.

    They come a page at a time, with the one before the page and the one after it.
    """
    found = fits = None
    if asked["word"]:
        found = "WITH found AS (\n" + "\n  UNION\n".join(_finding(shape, asked["word"])) + "\n)"
        fits = "token_id IN (FROM found)"
    offset, by_sentence = asked.number("page") * HITS, _has_distinct_sentences(shape)
    keys = ", ".join(shape.keys) if by_sentence else "token_id"
    hits = query(
        shape,
        found,
        "SELECT min(token_id) AS token_id, count(*) OVER () AS total,",
        "       row_number() OVER (ORDER BY min(token_id)) - 1 AS place",
        f"FROM {shape.selection(fits, asked.given('where'))} GROUP BY {keys}",
        f"QUALIFY place BETWEEN {offset - 1} AND {offset + HITS} ORDER BY place",
    )
    return {
        "page_size": HITS,
        "noun": "sentence" if by_sentence else "token",
        "hits": hits.json(),
        "contexts": contexts(shape, hits.table["token_id"].to_pylist()).json(),
    }


def _finding(shape: Shape, typed: str) -> list[str]:
    """Queries for the tokens at which these words begin."""
    if not (text := shape.text()):
        raise actstore.ActstoreError("This store has no column `word`. Search with a filter.")
    word, wanted = _folded(f"trim({text}::VARCHAR)"), _folded(f"trim({literal(typed)})")
    queries = [f"  SELECT token_id FROM tokens WHERE {word} = {wanted}"]
    typed = " ".join(typed.replace(CURLY, "'").split())
    if len(typed) > 1 and not typed.isalnum():
        queries.append(_as_tokens(shape, word, typed))
    has_offsets = len(shape.having("char_start", "char_end")) == 2
    needed = shape.having("text", *shape.keys, table="sentences")
    if len(typed) > 1 and has_offsets and shape.keys and len(needed) > len(shape.keys):
        queries.append(_as_written(shape, typed))
    return queries


def _as_tokens(shape: Shape, word: str, typed: str) -> str:
    """Tokens in a row, such as New York. A word with punctuation may be cut, as do n't is."""
    words = [
        (r"\t?" if not own.isalnum() else "").join(map(re.escape, own)) for own in typed.split()
    ]
    pattern = literal("(?i)^" + r"[\t ]".join(words) + r"\t")
    return (
        "  SELECT token_id FROM (\n"
        f"    SELECT token_id, {''.join(f'{key}, ' for key in shape.keys)}{word} AS piece,\n"
        "           token_id - row_number() OVER (ORDER BY token_id) AS stretch\n"
        f"    FROM tokens WHERE contains(lower({literal(typed)}), {word})\n"
        "  ) QUALIFY regexp_matches(string_agg(piece || chr(9), '') OVER (\n"
        f"    PARTITION BY {', '.join([*shape.keys, 'stretch'])} ORDER BY token_id\n"
        f"    ROWS BETWEEN CURRENT ROW AND {len(typed)} FOLLOWING), {pattern})"
    )


def _as_written(shape: Shape, typed: str) -> str:
    """The sentence's own text, from the start of a token to the end of one: cannot, or du."""
    keys, wanted, size = ", ".join(shape.keys), f"lower({literal(typed)})", len(typed)
    begins = f"substr(written, char_start + 1, {size}) = {wanted}"
    return (
        "  SELECT token_id FROM tokens JOIN (\n"
        f"    SELECT {keys}, {_folded('text')} AS written FROM sentences\n"
        f"  ) USING ({keys})\n"
        f"  WHERE contains(written, {wanted}) AND ({begins}\n"
        f"    OR substr(written, char_end - {size - 1}, {size}) = {wanted})\n"
        f"  QUALIFY {begins}\n"
        f"    AND list_contains(list(char_end) OVER (PARTITION BY {keys}), char_start + {size})"
    )


def _folded(sql: str) -> str:
    return f"replace(lower({sql}), '{CURLY}', '''')"


def _has_distinct_sentences(shape: Shape) -> bool:
    """Whether no id comes again later, so that grouping by it hides no sentence."""
    repeated = (
        f"SELECT 1 FROM tokens GROUP BY {', '.join(shape.keys)} "
        "HAVING max(token_id) - min(token_id) >= count(*) LIMIT 1"
    )
    return bool(shape.keys) and not len(query(shape, repeated).table)
