"""Running the steps of a plan."""

import functools
from collections.abc import Sequence
from contextlib import closing

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.queries.engine import executor
from actstore.queries.engine.unit_job import LARGE_RESULT, UnitJob
from actstore.queries.selection.evaluate import GROUP, evaluate
from actstore.queries.selection.inputs import DescribedInputs, StoredInputs
from actstore.queries.selection.targets import SelectionError
from actstore.queries.sql.plan import (
    Constant,
    IndexedTop,
    Pass,
    SomeTokens,
    Step,
    TooManyGroups,
    TopK,
    UnitFilter,
    UnitsByLayer,
    UnitStatistics,
    needed,
)
from actstore.queries.sql.rewrite.activations import (
    activations_query,
    fetch_units,
    unit_table,
)
from actstore.queries.sql.run.describe import describe
from actstore.queries.sql.session import METADATA, Session
from actstore.queries.vectors.program import Irregular
from actstore.queries.vectors.sources import Labels, ResultSource
from actstore.queries.vectors.sparse_source import (
    RowChoice,
    among,
    are_few,
    firing_rows,
)
from actstore.store.tables.table import ChosenRows

FEW_PAIRS = 1 << 22  # of a group and a unit


class StepRunner:
    """Gives each step's name its content. No step runs twice."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._done: set[str] = set()
        self._units: dict[UnitFilter, UnitsByLayer] = {}

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.name not in self._done:
                self._done.add(step.name)
                self._run(step)

    def find_groups(self, steps: Sequence[Step]) -> None:
        """Only list the groups of those passes whose tokens the metadata alone selects."""
        for step in steps:
            if isinstance(step, Pass) and step.tables and step.name not in self._done:
                self._done.add(step.name)
                others = [other for other in steps if other is not step]
                if not (needed(others, step.query) or self._session.units_read(step.query)):
                    self._select(step)

    def _run(self, step: Step) -> None:
        session = self._session
        match step:
            case Constant():
                session.params[step.name] = session.execute(step.query).fetchall()[0][0]
            case UnitFilter():
                self._units[step] = units = fetch_units(session, step.query, "the subquery")
                session.add_table(unit_table(session, units), step.name)
                firing = self._firing if step.skips_zeros else None
                self._define(
                    step.rows, activations_query(session, units, step.reads_values, firing)
                )
            case SomeTokens():
                self._some_tokens(step.rows, step.name)
            case Pass():
                self._run_pass(step)
            case TopK():
                self._run_top_k(step)
            case UnitStatistics():
                for query in step.queries:
                    step.fill(session.fetch(query))

    def _run_pass(self, step: Pass) -> list[ResultSource]:
        session = self._session
        try:
            selected = self._select(step)
            count = max(session.scalar(f"count(*) FROM {step.name}"), 1) if step.tables else 1
            units = self._units[step.unit_filter] if step.unit_filter else None
            check_groups(session, step, count, selected, units)
            jobs = make_jobs(session, step, selected, count, units)
            executor.run(distinct(jobs), session.resources)
        except (SelectionError, duckdb.Error, pa.ArrowException, OSError):
            if any(aggregate.program for aggregate in step.aggregates):
                raise Irregular from None  # the program may not use that value at that token
            raise
        results = []
        for aggregate, its_jobs in zip(step.aggregates, jobs, strict=True):
            result, label = session.sources[aggregate.result], aggregate.inputs.label
            assert isinstance(result, ResultSource)
            pieces = [piece for job in its_jobs for piece in job.results[aggregate.statistic]]
            is_label = aggregate.statistic == "ids"
            labels = selected.labels(aggregate.inputs, pieces) if label and is_label else None
            result.fill(pieces, labels and Labels(*labels))
            results.append(result)
        return results

    def _select(self, step: Pass) -> StoredInputs | DescribedInputs:
        """Describe or evaluate the selection of a pass, and fill its table of groups."""
        session = self._session
        selected: StoredInputs | DescribedInputs
        if (description := describe(session, step.selection, _columns(step))) is None:
            selected = stored_inputs(session, step, grouped=True)
            is_empty = step.needs_token and selected.is_empty
        else:
            if step.tables:
                description.find_groups(step.selection, step.tables)
            coverage = functools.cache(description.coverage)
            wanted = {a.inputs: coverage(a.inputs.row, a.inputs.filter) for a in step.aggregates}
            selected = DescribedInputs(description.query, wanted, session.scratch)
            is_empty = step.needs_token and step.tables is None and description.is_empty()
        if step.tables is None:
            session.add_table(pa.table({GROUP: np.arange(0 if is_empty else 1)}), step.name)
        return selected

    def _run_top_k(self, step: TopK) -> None:
        """A unit with too few values, or with a tie at the cut that matters, is streamed whole."""
        session, k = self._session, step.k
        if isinstance(step.best, IndexedTop):
            units: UnitsByLayer = {step.best.source: step.best.units}
            results = _from_index(step.best)
        else:
            unit_filter = step.best.unit_filter
            units = self._units[unit_filter] if unit_filter else step.best.aggregates[0].units
            if not units:
                return
            results = self._run_pass(step.best)
        table = unit_table(session, units)
        best, ids = (result.block(np.zeros(1, int), np.arange(len(table))) for result in results)
        is_full = np.asarray(pc.list_value_length(best).fill_null(0)) > k
        settled = is_full | step.best.skips_zeros  # which leaves no NULL to follow the values
        if step.breaks_ties_otherwise:
            grid = np.asarray(best.filter(is_full).flatten()).reshape(-1, k + 1)
            settled[is_full] = grid[:, -1] != grid[:, -2]
        best, ids = best.filter(settled), ids.filter(settled)
        found = table.filter(settled).select(["layer", "unit"]).take(pc.list_parent_indices(best))
        found = found.append_column("value", best.flatten().cast(pa.float32()))
        found = found.append_column("token_id", ids.flatten().cast(pa.int64()))
        whole = table.filter(~settled).group_by("__source").aggregate([("unit", "list")])
        rest = {n: np.sort(some) for n, some in zip(*whole.to_pydict().values(), strict=True)}
        firing = self._firing if step.best.skips_zeros else None
        streamed = activations_query(session, rest, firing=firing)
        tokens = self._some_tokens(among(lambda: np.unique(found["token_id"])))
        kept = f"SELECT * FROM {tokens} JOIN {session.add_table(found)} USING (token_id)"
        self._define(step.name, f"{kept} UNION ALL {streamed}")

    def _some_tokens(self, rows: RowChoice, name: str | None = None) -> str:
        """Make a table with the metadata of these tokens."""
        session = self._session
        return session.add_tokens(ChosenRows(session.store.table("tokens"), rows), name)

    def _firing(self, source: int, units: Array) -> str:
        layer = self._session.sparse_layer(source)
        is_indexed = layer is not None and are_few(layer, units)
        return self._some_tokens(firing_rows(layer, units)) if layer and is_indexed else METADATA

    def _define(self, view: str, query: str) -> None:
        self._session.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {query}")


def _from_index(step: IndexedTop) -> list[ResultSource]:
    """The values and the ids, as a pass would give them."""
    results = []
    for found in step.find():
        results.append(ResultSource(len(found), "DOUBLE", as_list=True, has_labels=False))
        results[-1].fill([found[None]], None)
    return results


def check_groups(
    session: Session,
    step: Pass,
    groups: int,
    selected: StoredInputs | DescribedInputs,
    units: UnitsByLayer | None = None,
) -> None:
    """Raise TooManyGroups if a pass over sparse layers would leave mostly empty results."""
    if step.skips_zeros and step.selection.keys:
        units = step.aggregates[0].units if units is None else units
        tokens = max(rows.size for rows in selected.rows.values())
        specs = [layer.spec for layer in map(session.sparse_layer, units) if layer]
        entries = sum((spec.nonzeros or 0) * tokens // max(spec.rows, 1) for spec in specs)
        pairs = groups * sum(map(len, units.values()))
        if pairs > min(max(entries, FEW_PAIRS), LARGE_RESULT // 8):
            raise TooManyGroups


def stored_inputs(session: Session, step: Pass, grouped: bool) -> StoredInputs:
    """Evaluate the selection of a pass as a whole."""
    tables = step.tables if grouped else None
    with closing(evaluate(session, step.selection, tables, _columns(step))) as batches:
        return StoredInputs(batches, [each.inputs for each in step.aggregates], session.scratch)


def _columns(step: Pass) -> list[str]:
    """The columns of the selection that the aggregates read."""
    wanted = [aggregate.inputs for aggregate in step.aggregates]
    return list(dict.fromkeys(name for each in wanted for name in (*each.required, *each.numbers)))


def make_jobs(
    session: Session,
    step: Pass,
    selected: StoredInputs | DescribedInputs,
    groups: int,
    units: UnitsByLayer | None,
) -> list[list[UnitJob]]:
    """For each aggregate, a job for each layer. Aggregates with the same state share their jobs."""
    layers = list(session.store.layers.values())
    shared: dict[object, UnitJob] = {}
    jobs: list[list[UnitJob]] = []
    for aggregate in step.aggregates:
        rows, how = selected.rows[aggregate.inputs], (aggregate.reduction, aggregate.program)
        jobs.append([])
        for source, numbers in (aggregate.units if units is None else units).items():
            job = UnitJob(layers[source], numbers, rows, groups, *how, scratch=session.scratch)
            job = shared.setdefault((source, numbers.tobytes(), aggregate.inputs, how), job)
            job.statistics.add(aggregate.statistic)
            jobs[-1].append(job)
    return jobs


def distinct(jobs: list[list[UnitJob]]) -> list[UnitJob]:
    return list({id(job): job for some in jobs for job in some}.values())
