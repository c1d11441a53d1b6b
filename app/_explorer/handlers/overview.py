"""What the page needs to know of a store before it asks anything else."""

from typing import Any

from actstore._explorer.handlers.catalogue import STATISTICS
from actstore._explorer.handlers.examples import examples
from actstore._explorer.handlers.queries import download_limit
from actstore._explorer.handlers.shape import Asked, Shape, quoted
from actstore.store.format.names import bookkeeping

DEPTHS = ("nesting", "depth", "dep_depth")
# Those columns of `sentences` that say where a sentence is, and nothing about it.
PLACES = ("text", "source", "line", "first_token", "last_token", "doc_id", "sent_id", "file")
NESTED = ("list", "large_list", "fixed_size_list", "struct", "map")
SMALL_LAYER_BYTES = 16_000_000  # a remote layer of up to this size is downloaded without asking
LOOKED_AT = 10_000  # tokens, to see whether they have tags


def store(shape: Shape, asked: Asked) -> dict[str, Any]:
    depths, hidden = shape.having(*DEPTHS)[:1], bookkeeping(shape.named())
    sources = {
        name: "tokens" if name in shape.columns() else "sentences"
        for name, type in shape.named().items()
        if name not in hidden
        and (name in shape.columns() or name.lower() not in PLACES)
        and not type.startswith(NESTED)
    }
    columns = list(sources)
    of_sentences = [name for name in columns if sources[name] == "sentences"][:2]
    pos = ["pos"] if shape.having("pos") and (depths or _has_tags(shape)) else []
    offered = [name for name in columns if pos or name.lower() != "pos"]
    numbers = [name for name in shape.numbers() if name in offered]
    classes = [name for name in offered if name not in numbers]
    targets = [*shape.having("depth_vp"), *depths, *numbers]
    tags = pos if depths else shape.having("ner", "kind")
    groups = [*tags, *depths, *targets[:1], *pos, *classes, "token_id"]
    if any(layer["provenance"].get("per") == "sentence" for layer in shape.info["layers"].values()):
        groups = [*of_sentences, *groups]
    stored = {name: layer["unit_columns"] for name, layer in shape.info["layers"].items()}
    is_remote = isinstance(shape.dataset.path, str)
    return {
        "info": shape.info,
        "python": f"import actstore\n\nds = actstore.open({shape.info['path']!r})",
        "sparse": shape.sparse,
        "remote": is_remote,
        "large": [
            name
            for name, layer in shape.info["layers"].items()
            if is_remote and not layer["sparse"] and layer["bytes"] > SMALL_LAYER_BYTES
        ],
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
        "targets": _some([*targets[:2], *tags, *shape.having("deprel"), *offered], 4, of_sentences),
        "examples": examples(shape, next(iter(targets), "token_id"), groups[0]),
    }


def _has_tags(shape: Shape) -> bool:
    """Whether `pos` is filled. Every corpus has that column, even one of prompts."""
    first = f"SELECT pos FROM tokens LIMIT {LOOKED_AT}"
    return len(shape.dataset.sql(f"FROM ({first}) WHERE pos IS NOT NULL LIMIT 1")) > 0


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
