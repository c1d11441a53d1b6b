"""Columns and layers that are NULL for appended tokens, because nothing could compute them.

The mark lies in their provenance, so that it needs no new format version.
"""

from collections.abc import Iterable

from actstore.common.errors import warn
from actstore.store.format.manifest import Manifest

STALE = "stale_from"  # the first token that lacks a value; in a group, a dict by column


def stale_columns(manifest: Manifest) -> dict[str, int]:
    """Each stale column, with the first token that lacks its value."""
    marks = ((group, group.provenance.get(STALE)) for group in manifest.columns)
    return {
        name: first
        for group, firsts in marks
        if isinstance(firsts, dict)
        for name, first in firsts.items()
        if name in group.names and isinstance(first, int)
    }


def stale_layers(manifest: Manifest) -> list[str]:
    return [name for name, spec in manifest.layers.items() if STALE in spec.provenance]


def stale_names(manifest: Manifest) -> list[str]:
    return [*stale_columns(manifest), *stale_layers(manifest)]


def remedy(manifest: Manifest, name: str) -> str:
    """How to give a stale column or layer its values for all tokens."""
    if name in manifest.layers:
        made = manifest.layers[name].provenance
        verb = "capture" if "tap" in made else "derive" if "derived_from" in made else "add"
        return f"drop it and {verb} it again"
    made = next(group.provenance for group in manifest.columns if name in group.names)
    if "weights_crc32c" in made:
        return "drop it and capture it again"
    if isinstance(recipes := made.get("sql"), dict) and name in recipes:
        return f"run ds.annotate({ ({name: recipes[name]}) }, overwrite=True)"
    return f"{'derive' if 'derived_from' in made else 'annotate'} it again with overwrite=True"


def warn_of_stale(manifest: Manifest, used: Iterable[str]) -> None:
    """Warn of each stale column or layer among the names `used`."""
    if stale := stale_names(manifest):
        lower = {name.lower() for name in used}
        for name in (name for name in stale if name.lower() in lower):
            is_attention = name in manifest.layers and manifest.layers[name].is_attention
            lack = "has no rows" if is_attention else "is NULL"
            warn(
                f"{name!r} is stale: it {lack} for the tokens that were appended after it was "
                f"made. To refresh it, {remedy(manifest, name)}."
            )
