"""The plan of a query: steps that run in order, and then SQL that DuckDB runs on their results.

Each step defines a `name` that later SQL uses. While planning, the name stands for an empty table
or a NULL of the right type, so that DuckDB can check that SQL before anything has run.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import Reduction
from actstore.queries.selection.evaluate import GroupTables
from actstore.queries.selection.inputs import Inputs
from actstore.queries.selection.selection import Selection
from actstore.queries.vectors.indexes import Best
from actstore.queries.vectors.program import Program
from actstore.queries.vectors.sparse_source import RowChoice

UnitsByLayer = Mapping[int, Array]  # ascending units, by the number of their layer in the store


class TooManyGroups(Exception):
    """A pass has more pairs of a group and a unit than entries, which DuckDB then groups."""


@dataclass(frozen=True)
class Constant:
    """Sets the parameter `name` to the one value that `query` gives."""

    name: str
    query: str


@dataclass(frozen=True, eq=False)
class UnitFilter:
    """Chooses units of `activations` by a subquery.

    The table `name` lists them, and the view `rows` has their rows of `activations`.
    """

    name: str
    query: str
    candidates: UnitsByLayer
    reads_values: bool
    skips_zeros: bool

    @property
    def rows(self) -> str:
        return f"{self.name}rows"


@dataclass(frozen=True, eq=False)
class SomeTokens:
    """Makes the table `name`: the metadata of the tokens that a layer's index or ids give."""

    name: str
    rows: RowChoice
    query = ""


@dataclass(frozen=True, eq=False)
class Aggregate:
    """One statistic of some units, for each group of a pass."""

    units: UnitsByLayer
    program: Program | None
    reduction: Reduction
    statistic: str
    inputs: Inputs
    result: int  # the number of the source that receives it


@dataclass(frozen=True, eq=False)
class Pass:
    """Reads each tile that its aggregates need once. The table `name` lists the groups."""

    name: str
    selection: Selection
    tables: GroupTables | None  # None if all tokens are one group, and DuckDB aggregates nothing
    needs_token: bool  # whether there is no group if no token is selected
    aggregates: Sequence[Aggregate]
    unit_filter: UnitFilter | None  # if any, its units replace those of the aggregates
    description: str
    skips_zeros: bool  # whether its layers are sparse, and WHERE leaves out their zeros

    @property
    def query(self) -> str:
        """SQL that names all that it depends on."""
        units = f"FROM {self.unit_filter.name}" if self.unit_filter else ""
        return "; ".join([self.selection.query(), self.tables.query if self.tables else "", units])


@dataclass(frozen=True, eq=False)
class IndexedTop:
    """Stands for a pass that finds the best of all tokens for some units, by an index."""

    source: int
    units: Array
    find: Best
    description: str
    query = ""
    skips_zeros = False


@dataclass(frozen=True, eq=False)
class IndexedExtremes:
    """Stands for a pass whose results the indexes gave. The table `name` has its one group."""

    name: str
    units: Sequence[UnitsByLayer]  # of each aggregate
    description: str
    query = ""


@dataclass(frozen=True, eq=False)
class TopK:
    """Makes the view `name`: the rows of `activations` that may be among each unit's best `k`.

    `best` finds the values and the token ids of k + 1, and breaks ties by token_id.
    """

    name: str
    best: Pass | IndexedTop
    k: int
    breaks_ties_otherwise: bool

    @property
    def query(self) -> str:
        return self.best.query


@dataclass(frozen=True, eq=False)
class UnitStatistics:
    """Gives the table `name` the statistics that `queries` finish from the passes before."""

    name: str
    queries: Sequence[str]
    fill: Callable[[pa.Table], None]

    @property
    def query(self) -> str:
        return "; ".join(self.queries)


Step = Constant | UnitFilter | SomeTokens | Pass | IndexedExtremes | TopK | UnitStatistics


@dataclass(frozen=True)
class Plan:
    steps: Sequence[Step]
    sql: str
    not_pushed: Sequence[str]  # why some aggregates and functions are left to DuckDB
    fallbacks: Sequence[str]  # the parts of the SQL that run only where compiled code gives up
    dense_folds: Sequence[str]  # those of them whose compiled code visits sparse layers' zeros


@dataclass
class Draft:
    """A plan while it is being made."""

    pushdown: bool  # whether anything is compiled or pushed down
    avoids: Collection[type[Exception]]  # what the steps of earlier plans for the query raised
    has_collation: bool  # whether the query has a COLLATE anywhere
    # DuckDB finds the columns of a PIVOT by running its source, so those steps cannot wait.
    run_early: Callable[[Sequence[Step]], None]
    steps: list[Step] = field(default_factory=list)
    not_pushed: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    dense_folds: list[str] = field(default_factory=list)

    def survives_copy(self, type: str) -> bool:
        """Whether values mean the same after leaving DuckDB. DESCRIBE does not show collations."""
        return not (self.has_collation and "VARCHAR" in type)

    def finish(self, sql: str) -> Plan:
        return Plan(needed(self.steps, sql), sql, self.not_pushed, self.fallbacks, self.dense_folds)


def needed(steps: Sequence[Step], sql: str) -> list[Step]:
    """Those that `sql` depends on. The planner also leaves steps of rewrites that it gave up."""
    found: list[Step] = []
    for step in reversed(steps):
        if step.name in sql.lower():
            found.append(step)
            sql += step.query
    return found[::-1]
