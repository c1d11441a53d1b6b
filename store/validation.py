"""Reading a manifest, which may come from a stranger."""

from pathlib import Path

import msgspec

from actstore.store.errors import ActstoreError, damaged
from actstore.store.manifest import FORMAT_VERSION, MANIFEST, Header, Manifest


def read_manifest(root: Path) -> Manifest:
    path = root / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if root.exists() else "nothing is there"
        raise ActstoreError(
            f"{root} is not a store: {cause}. Check the path, or make a store with "
            "`actstore ingest` or actstore.create()."
        )
    content = path.read_bytes()
    try:
        version = msgspec.json.decode(content, type=Header).version
        if version > FORMAT_VERSION:
            raise ActstoreError(
                f"{root} has format version {version}, and this actstore reads up to "
                f"{FORMAT_VERSION}. Please upgrade actstore."
            )
        manifest = msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise damaged(path, f"is no valid manifest ({error})") from None
    counts = {layer.rows for layer in manifest.layers.values()}
    for parts in (manifest.tables.get("tokens", []), *(group.parts for group in manifest.columns)):
        counts.add(sum(part.rows for part in parts))
    if counts != {manifest.rows}:
        raise damaged(path, "gives its tokens, columns and layers different numbers of rows")
    return manifest
