"""What the footer of a part says of the parts that it replaced, and how to get their rows back."""

from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa

_KEY = b"actstore.origins"


class Origin(msgspec.Struct, array_like=True, omit_defaults=True, frozen=True):
    """A part, known by its first row in the table and its checksum.

    If columns got a type since, `untyped` has those that lacked one: 0 for NULL, 1 for [NULL], ...
    """

    first: int
    crc32c: int
    untyped: dict[str, int] = {}

    def retyped(self, schema: pa.Schema) -> "Origin":
        """The same part, once a file of this schema that held its rows is written anew."""
        depths = {f.name: depth for f in schema if (depth := _null_depth(f.type)) is not None}
        return Origin(self.first, self.crc32c, depths | self.untyped)

    def restored(self, rows: pa.Table) -> pa.Table:
        """Its rows from a later part, with the types that they had here."""
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for name in columns.keys() & self.untyped:  # Arrow has no cast to NULL
            kind = _emptied(columns[name].type, self.untyped[name])
            columns[name] = pa.array(columns[name].to_pylist(), kind)
        return pa.table(columns)


def origins_note(origins: Sequence[Origin]) -> dict[bytes, bytes]:
    return {_KEY: msgspec.json.encode(origins)}


def noted_origins(footer: Mapping[bytes, bytes]) -> list[Origin]:
    try:
        return msgspec.json.decode(footer.get(_KEY, b"[]"), type=list[Origin])
    except msgspec.DecodeError:
        return []


def _null_depth(kind: pa.DataType, depth: int = 0) -> int | None:
    if pa.types.is_list(kind):
        return _null_depth(kind.value_type, depth + 1)
    return depth if pa.types.is_null(kind) else None


def _emptied(kind: pa.DataType, depth: int) -> pa.DataType:
    is_list = depth > 0 and pa.types.is_list(kind)
    return pa.list_(_emptied(kind.value_type, depth - 1)) if is_list else pa.null()
