"""Aggregates over several units of `activations`, put together from those of each unit.

Streamed, `SELECT layer, avg(value) FROM activations GROUP BY layer` would make every zero of a
sparse layer.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from actstore.queries.engine.reductions import Top
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.pushdown.aggregate_calls import Request
from actstore.queries.sql.pushdown.group_by import NotPushed
from actstore.queries.sql.pushdown.pass_builder import PassBuilder

SPANS_UNITS = "a group spans several units or layers"
_SPREADS = "var_pop", "var_samp", "stddev_pop", "stddev_samp"


class Pool:
    """`keys` are those of `__layer` and `__unit` to group by. Its methods may raise NotPushed."""

    def __init__(self, builder: PassBuilder, keys: Sequence[str]) -> None:
        self._builder, self._keys = builder, list(dict.fromkeys(keys))
        self._of_units: list[str] = []
        self._windows: list[str] = []

    def carried(self, node: Node, name: str) -> str:
        """The aggregate of the group, from the column `name`, which DuckDB computes for a unit."""
        call = node.this if isinstance(node, exp.Filter) else node
        is_plain = not any(part.find(exp.Distinct) for part in call.expressions)
        if dialect.function_name(call) != "count" or not is_plain:
            raise NotPushed(SPANS_UNITS)
        return f"sum({name})::BIGINT"

    def pushed(self, request: Request, type: str, text: str) -> str:
        """The same from the statistics that this adds to the pass."""

        def column(statistic: str, type: str = "DOUBLE") -> str:
            results = self._builder.add(replace(request, statistic=statistic), type, text)
            name = f"__part{len(self._of_units)}"
            self._of_units.append(f"{results.pick('__place')} AS {name}")
            return name

        statistic, reduction = request.statistic, request.reduction
        if statistic in ("count", "total", "sum"):
            return f"sum({column(statistic, type)})::{type}"
        if statistic == "mean":
            return f"sum({column('total')}) / nullif(sum({column('count')}), 0)"
        if statistic == "values" and isinstance(reduction, Top) and not request.as_list:
            return f"{'max' if reduction.largest else 'min'}({column(statistic, type)})"
        if statistic not in _SPREADS:
            raise NotPushed(SPANS_UNITS)
        n, mean, squares = map(column, ("regr_count", "regr_avgx", "regr_sxx"))
        window = f"OVER ({'PARTITION BY ' * bool(self._keys)}{', '.join(self._keys)})"
        self._windows.append(f"sum({n} * {mean}) {window} / sum({n}) {window} AS {mean}_all")
        freedom = f"sum({n}) - {int(statistic.endswith('samp'))}"
        variance = f"sum({squares} + {n} * ({mean} - {mean}_all) ** 2) / nullif({freedom}, 0)"
        return variance if statistic.startswith("var") else f"sqrt({variance})"

    def query(self, outputs: Sequence[str], source: str) -> str:
        """A row for each group. `source` is what follows FROM, and has a row for each unit."""
        for items in (self._of_units, self._windows):
            source = f"(SELECT {', '.join(['*', *items])} FROM {source})"
        grouped = f"GROUP BY {', '.join(self._keys)}" if self._keys else ""
        return f"SELECT {', '.join([*self._keys, *outputs])} FROM {source} {grouped}"
