"""Compiling the functions that give one number for a token's vectors, such as list_sum(c * c)."""

from collections.abc import Callable, Sequence

from actstore.queries.sql.rewrite.programs import NotCompiled, ProgramBuilder, supported_type
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Vector
from actstore.queries.vectors.expression import LIMITS
from actstore.queries.vectors.row_functions import ROW_FUNCTIONS, RowNumbers


def row_number_sql(
    scope: Scope, name: str, vectors: Sequence[Vector], build: Callable[[Sequence[str]], str]
) -> str:
    """SQL for a function of ROW_FUNCTIONS. `build` writes it for DuckDB's lists.

    That plain form stays in the query, for the rows that the compiled one cannot answer.
    Raises NotCompiled.
    """
    session, function, builder = scope.session, ROW_FUNCTIONS[name], ProgramBuilder(scope)
    if len(vectors) != function.arguments:
        raise NotCompiled(f"{name} has other arguments than vectors")
    plain = build([vector.as_list() for vector in vectors])
    type = supported_type(builder.result_type(build, vectors, "[]"))
    # Both vectors of a distance are cast to the type of its result.
    arguments = [builder.expression(v, type if len(vectors) > 1 else None) for v in vectors]
    kinds, outputs = zip(*function.folds(*arguments), strict=True)
    program = builder.program(outputs)
    numbers = RowNumbers(function, program, kinds, LIMITS[type])
    key = plain, outputs, program.constants
    scope.draft.fallbacks.append(plain)
    if not program.folds_entries(kinds):
        scope.draft.dense_folds.append(plain)
    fields = [f"i{number}" for number in range(len(builder.columns))]
    parameters = [f"STRUCT({', '.join(f'{field} DOUBLE' for field in fields)})"]
    values = session.shared_function((key, "values"), numbers.values, parameters, type)
    check = session.shared_function((key, "check"), numbers.is_irregular, parameters, "BOOLEAN")
    inputs = ", ".join(map("{}: {}".format, fields, builder.columns))
    # Without the CASE, DuckDB would share the lists of several calls, and read them for all rows.
    return f"coalesce({values}({{{inputs}}}), CASE WHEN {check}({{{inputs}}}) THEN {plain} END)"
