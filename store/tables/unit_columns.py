"""The columns that were stored for the units of layers, such as their labels."""

from collections.abc import Iterable

import pyarrow as pa

from actstore.common.errors import ActstoreError

LABEL = "label"


def shared_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The columns of several layers in one table: `label` first, and numbers widened to fit all."""
    fields = {LABEL: pa.field(LABEL, pa.string())}
    for field in (field for schema in schemas for field in schema):
        earlier = fields.setdefault(field.name.lower(), field)
        both = [pa.schema([earlier]), pa.schema([earlier.with_type(field.type)])]
        try:
            wider = pa.unify_schemas(both, promote_options="permissive").field(0)
        except pa.ArrowException:
            wider = None
        if wider is None or pa.types.is_binary(wider.type) != pa.types.is_binary(earlier.type):
            raise ActstoreError(
                f"The column {earlier.name!r} of `units` holds {earlier.type}, so it cannot also "
                f"hold {field.type}. Give the new values that type, or another name."
            )
        fields[field.name.lower()] = wider
    return pa.schema(fields.values())
