"""Queries to start from, written for the layers and columns that a store has."""

from actstore._explorer.handlers.shape import Shape, literal, quoted


def examples(shape: Shape, number: str, group: str) -> list[dict[str, str]]:
    """Titled queries, which correlate with the column `number` and group by `group`."""
    text, target, key = shape.text(), quoted(number), quoted(group)
    without = f" EXCLUDE ({', '.join(map(quoted, shape.sparse))})" if shape.sparse else ""
    found = {
        "The first tokens": f"SELECT *{without} FROM tokens LIMIT 100",
        f"Tokens by {group}": (
            f"SELECT {key}, count(*) AS n FROM tokens\nGROUP BY {key} ORDER BY n DESC, {key}"
        ),
    }
    if shape.layers:
        found[f"Units that track {number}"] = (
            f"SELECT layer, unit, corr(value, {target}) AS r FROM activations\n"
            "GROUP BY layer, unit ORDER BY abs(r) DESC LIMIT 20"
        )
    if shape.sparse:
        entries = f"layer = {literal(shape.sparse[0])} AND value > 0"
        found["Features that fire most often"] = (
            f"SELECT layer, unit, count(*) AS n FROM activations WHERE {entries}\n"
            "GROUP BY layer, unit ORDER BY n DESC, unit LIMIT 20"
        )
    if name := next((name for name in shape.layers if name not in shape.sparse), None):
        layer, context = quoted(name), ", context(token_id) AS context" if text else ""
        found[f"Mean vector by {group}"] = (
            f"SELECT {key}, count(*) AS n, avg({layer}) AS mean FROM tokens\n"
            f"GROUP BY {key} ORDER BY n DESC, {key} LIMIT 100"
        )
        found[f"Where {name}[0] is highest"] = (
            f"SELECT token_id, value{context} FROM (\n"
            f"  SELECT token_id, {layer}[0] AS value FROM tokens\n"
            "  ORDER BY value DESC, token_id LIMIT 20\n) ORDER BY value DESC, token_id"
        )
        found["Units that hardly move"] = (
            "SELECT layer, unit, stddev(value) AS sd, min(value) AS min, max(value) AS max\n"
            "FROM activations GROUP BY layer, unit ORDER BY sd, layer, unit LIMIT 20"
        )
        if shape.has_rows("spans", "label", "last_token"):
            found["The state at the end of each span"] = (
                f"SELECT spans.label, count(*) AS n, avg(tokens.{layer}) AS mean\n"
                "FROM spans JOIN tokens ON tokens.token_id = spans.last_token\n"
                "GROUP BY spans.label ORDER BY n DESC, spans.label"
            )
    if text:
        found["The commonest words"] = (
            f"SELECT {shape.word()}, count(*) AS n FROM tokens\n"
            f"GROUP BY {text} ORDER BY n DESC, 1 LIMIT 100"
        )
    if shape.has_rows("sentences"):
        found["The first sentences"] = "SELECT * FROM sentences LIMIT 100"
    return [{"title": title, "query": query} for title, query in found.items()]
