"""What the page needs to know of a store before it asks anything else."""

from typing import Any

from actstore._explorer.handlers.examples import examples
from actstore._explorer.handlers.shape import Asked, Shape

DEPTHS = ("nesting", "depth", "dep_depth")
BOOKKEEPING = ("token_id", "document_id", "sentence_id", "char_start", "char_end", "head")


def store(shape: Shape, asked: Asked) -> dict[str, Any]:
    columns = [name for name in shape.columns() if name.lower() not in BOOKKEEPING]
    numbers = [name for name in shape.numbers() if name in columns]
    classes = [name for name in columns if name not in numbers]
    depths = shape.having(*DEPTHS)[:1]
    targets = [*shape.having("depth_vp"), *depths, *numbers]
    # A corpus with depths has tags. In others the column pos may be empty.
    tags = shape.having("pos") if depths else shape.having("ner", "kind")
    groups = [*tags, *depths, *targets[:1], *shape.having("pos"), *classes, "token_id"]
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
        "curve": next(iter(depths), None),
        "groups": list(dict.fromkeys(groups))[:3],
        "targets": list(dict.fromkeys([*targets[:2], *tags, *columns]))[:4],
        "examples": examples(shape, next(iter(targets), "token_id"), groups[0]),
    }
