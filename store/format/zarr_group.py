"""Zarr's consolidated metadata, by which a reader finds the layers where it cannot list a folder.

Stale metadata would mislead such a reader. So a commit first removes it, and tidying adds it again.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from actstore.common.files import replace_file
from actstore.store.format.manifest import LAYERS

Json = dict[str, Any]

GROUP = f"{LAYERS}/zarr.json"
ZARR_GROUP = {"zarr_format": 3, "node_type": "group"}
MAX_GROUP_BYTES = 128 << 20  # a store may have 100,000 layers, and each takes under 1 kB
_KEY = "consolidated_metadata"


def group_metadata(nodes: Mapping[str, Json], group: Json = ZARR_GROUP) -> bytes:
    """The group's zarr.json, with the metadata of each array by its folder."""
    listing = {"kind": "inline", "must_understand": False, "metadata": dict(sorted(nodes.items()))}
    return json.dumps({**group, _KEY: listing}, separators=(",", ":")).encode()


def listed_nodes(group: Json) -> Json | None:
    """What a group's consolidated metadata lists, or None if it has none."""
    if (listing := group.get(_KEY)) is None:
        return None
    nodes = listing.get("metadata") if isinstance(listing, dict) else None
    return nodes if isinstance(nodes, dict) else {}


def consolidate(root: Path) -> None:
    """List every array in the folder, including any that a user put beside the layers."""
    path = root / GROUP
    if path.exists():
        content = group_metadata(_nodes(path.parent), _read(path) | ZARR_GROUP)
        if content != path.read_bytes():
            replace_file(path, content)


def unconsolidate(root: Path) -> None:
    group = _read(root / GROUP)
    if group.pop(_KEY, None) is not None:
        replace_file(root / GROUP, json.dumps(group).encode())


def parse(content: bytes) -> Json:
    """Parse a JSON object. Anything else gives an empty one."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(content), dict):
            return found
    return {}


def _read(path: Path) -> Json:
    return parse(path.read_bytes()) if path.is_file() else {}


def _nodes(folder: Path) -> dict[str, Json]:
    """The arrays and groups at any depth, by their paths."""
    nodes = {}
    for child in folder.iterdir():
        node = _read(child / "zarr.json")
        if "node_type" in node:
            nodes[child.name] = {key: value for key, value in node.items() if key != _KEY}
        if node.get("node_type") == "group":
            nodes |= {f"{child.name}/{name}": inner for name, inner in _nodes(child).items()}
    return nodes
