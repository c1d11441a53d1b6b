"""What the page needs to know of a store before it asks anything else."""

from typing import Any

from actstore._explorer.handlers.catalogue import STATISTICS
from actstore._explorer.handlers.examples import examples
from actstore._explorer.handlers.queries import download_limit
from actstore._explorer.handlers.shape import Asked, Shape, quoted

DEPTHS = ("nesting", "depth", "dep_depth")
BOOKKEEPING = ("token_id", "document_id", "sentence_id", "char_start", "char_end", "head")
# Those columns of `sentences` that say where a sentence is, and nothing about it.
PLACES = ("text", "source", "line", "first_token", "last_token", "doc_id", "sent_id", "file")
NESTED = ("list", "large_list", "fixed_size_list", "struct", "map")


def store(shape: Shape, asked: Asked) -> dict[str, Any]:
    depths, pos = shape.having(*DEPTHS)[:1], shape.having("pos")
    # A corpus with depths has tags. In others the column pos may be empty, and in plain text it is.
    corpus = shape.info["provenance"].get("corpus")
    is_empty = not depths and isinstance(corpus, dict) and corpus.get("format") == "text"
    pos, unused = ([], (*BOOKKEEPING, "pos")) if is_empty else (pos, BOOKKEEPING)
    sources = {
        name: "tokens" if name in shape.columns() else "sentences"
        for name, type in shape.named().items()
        if name.lower() not in unused
        and (name in shape.columns() or name.lower() not in PLACES)
        and not type.startswith(NESTED)
    }
    columns = list(sources)
    of_sentences = [name for name in columns if sources[name] == "sentences"][:2]
    numbers = [name for name in shape.numbers() if name in columns]
    classes = [name for name in columns if name not in numbers]
    targets = [*shape.having("depth_vp"), *depths, *numbers]
    tags = pos if depths else shape.having("ner", "kind")
    groups = [*tags, *depths, *targets[:1], *pos, *classes, "token_id"]
    if any(layer["provenance"].get("per") == "sentence" for layer in shape.info["layers"].values()):
        groups = [*of_sentences, *groups]
    stored = {name: layer["unit_columns"] for name, layer in shape.info["layers"].items()}
    return {
        "info": shape.info,
        "python": f"import actstore\n\nds = actstore.open({shape.info['path']!r})",
        "sparse": shape.sparse,
        "labelled": any("label" in names for names in stored.values()),
        "decoded": [layer for layer, names in stored.items() if "promotes" in names],
        "keys": shape.keys,
        "text": shape.text(),
        "columns": columns,
        "sources": sources,
        "tables": _tables(shape),
        "download_limit": download_limit(),
        "curve": next(iter(depths), None),
        "groups": _some(groups, 3, of_sentences),
        "targets": _some([*targets[:2], *tags, *shape.having("deprel"), *columns], 4, of_sentences),
        "examples": examples(shape, next(iter(targets), "token_id"), groups[0]),
    }


def _some(names: list[str], count: int, more: list[str]) -> list[str]:
    """The first `count` different names, and then `more`."""
    return list(dict.fromkeys([*list(dict.fromkeys(names))[:count], *more]))


def _tables(shape: Shape) -> dict[str, list[dict[str, str]]]:
    """The columns of every table that SQL can read, each as it must be written there."""
    tables = {name: shape.columns(name) for name in shape.info["tables"]}
    vectors = {name: f"{units:,} units" for name, units in shape.layers.items()}
    unit = {"layer": "string", "unit": "int64"}
    added = [name for layer in shape.info["layers"].values() for name in layer["unit_columns"]]
    tables["tokens"] = vectors | shape.columns()
    tables["activations"] = unit | {"value": "float"} | shape.columns()
    if shape.info["attention"]:
        tables["attention"] = unit | {"key_id": "int64", "value": "float"} | shape.columns()
    tables["units"] = unit | {"n": "int64"} | dict.fromkeys(STATISTICS, "double")
    tables["units"] |= dict.fromkeys(added, "") | {"label": "string"}
    return {
        table: [{"name": name, "sql": quoted(name), "type": type} for name, type in columns.items()]
        for table, columns in tables.items()
    }
