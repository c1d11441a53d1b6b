"""Merging the small parts that frequent commits leave at the end of a table.

A part is written anew only if that at least doubles its rows, and never beyond one row group. So a
table has few parts, and the work of a commit does not grow with the commits before it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from actstore.common import settings
from actstore.store.format.manifest import Part
from actstore.store.io import locate
from actstore.store.tables.origins import Origin
from actstore.store.tables.part import PartFile

MERGED_BYTES = 8 << 20  # in memory


class Merge(NamedTuple):
    """The rows of a table's last `parts`, and all parts that have held any of them."""

    parts: int
    rows: pa.Table
    origins: list[Origin]


class Merger:
    """Watches the end of one table, and holds the rows of the parts that may yet be merged."""

    def __init__(self, root: Path, folder: str) -> None:
        self._place, self._folder = locate(root), folder
        self._held: dict[Part, tuple[list[pa.Table], list[Origin]]] = {}

    def remember(self, parts: Sequence[Part], rows: pa.Table) -> None:
        """Take the `rows` that were just written as the last part, to save reading them back."""
        if rows.nbytes * settings.sizes.fewest_merged_parts <= MERGED_BYTES:
            first = sum(part.rows for part in parts[:-1])
            self._held[parts[-1]] = [rows], [Origin(first, parts[-1].crc32c)]

    def due(self, parts: Sequence[Part], schema: pa.Schema) -> Merge | None:
        """The longest run of last parts that is worth merging, if there is one."""
        if len(parts) < (sizes := settings.sizes).fewest_merged_parts:
            return None
        known, self._held = self._held, {}
        total, rows, size, chosen = sum(part.rows for part in parts), 0, 0, 0
        for count, part in enumerate(reversed(parts), 1):
            if (rows := rows + part.rows) > sizes.row_group_rows:
                break
            groups, _ = self._held[part] = known.get(part) or self._read(part, total - rows)
            if len(groups) != 1 or (size := size + groups[0].nbytes) > MERGED_BYTES:
                break
            if count >= sizes.fewest_merged_parts and 2 * part.rows <= rows:
                chosen = count
        if not chosen:
            return None
        held = [self._held[part] for part in parts[-chosen:]]
        merged = pa.concat_tables(groups[0].cast(schema) for groups, _ in held)
        return Merge(chosen, merged, [origin for _, origins in held for origin in origins])

    def _read(self, part: Part, first: int) -> tuple[list[pa.Table], list[Origin]]:
        """Its row groups, or none if it has several. Damage is an error, so none is passed on."""
        file = PartFile(self._place, self._folder, part, first)
        groups = list(file.tables()) if file.row_groups == 1 else []
        return groups, file.origins
