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
    curve = next(iter(shape.having(*DEPTHS)), None)
    target = next(iter([*shape.having("depth_vp", *DEPTHS), *numbers]), None)
    # Plain text has the column pos, with nothing in it.
    is_tagged = bool(curve or not shape.having("char_start"))
    tags = shape.having("pos") if is_tagged else []
    groups = [*tags, *shape.having("ner", "kind"), *filter(None, [target]), *classes, "token_id"]
    return {
        "info": shape.info,
        "python": f"import actstore\n\nds = actstore.open({shape.info['path']!r})",
        "keys": shape.keys,
        "text": shape.text(),
        "columns": columns,
        "curve": curve,
        "groups": list(dict.fromkeys([*groups[:1], *filter(None, [curve]), *groups]))[:3],
        "targets": list(dict.fromkeys(filter(None, [target, curve, *tags, *columns])))[:4],
        "examples": examples(shape, target or "token_id", groups[0]),
    }
