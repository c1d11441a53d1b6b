"""The answer to a query."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from actstore import _display
from actstore.common.aliases import Names
from actstore.common.disk import write_errors
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, unknown, whole_number
from actstore.common.files import PathLike, local_path
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tables.columns import without_decimals

if TYPE_CHECKING:
    import pandas

    import actstore

HELD_BYTES = 256 << 20

Draw = Callable[..., None]  # of a canvas, the table and any details


def models_of(layers: Iterable[Layer]) -> dict[str, str]:
    """The model that each layer was captured from, by which a plot tells its lines apart."""
    return {layer.name: str(layer.spec.provenance.get("model", "")) for layer in layers}


class Result:
    """The table that a query or an analysis returns. It prints in terminals and notebooks.

    `len(result)` is its number of rows. It follows the Arrow stream protocol, so you can pass it
    straight to Polars, DuckDB or `pyarrow.RecordBatchReader.from_stream`.

    An answer of up to 256 MB is complete when you get it. A larger one is computed as you read it.
    `len()`, `to_arrow` and `to_pandas` then keep all of it in memory. A stream holds only one batch
    at a time, and each further stream runs the query again.
    """

    def __init__(self, run: Callable[[], Iterator[pa.RecordBatch]]) -> None:
        self._run = run
        self._source: tuple[Store, str, Any] | None = None  # with the query and its parameters
        self._check_size: Callable[[pa.Table], None] = lambda head: None  # before all is held
        self._with_plot(None)
        self._hidden: tuple[str, ...] = ()  # columns that are too wide for a terminal
        self._head: list[pa.RecordBatch] = []
        self._complete = True
        self._rest: Iterator[pa.RecordBatch] | None = run()
        size = 0
        for batch in self._rest:
            self._head.append(batch)
            size += batch.nbytes
            if size > HELD_BYTES:
                self._complete = False
                break

    @classmethod
    def _of(cls, table: pa.Table, draw: Draw | None = None, *details: Any) -> Self:
        empty = pa.RecordBatch.from_pylist([], table.schema)
        return cls(lambda: iter(table.to_batches() or [empty]))._with_plot(draw, *details)

    def _with_plot(self, draw: Draw | None, *details: Any) -> Self:
        self._draw, self._details = draw, details
        return self

    def _mapped(self, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> Self:
        """Apply `change` to each batch, also to those that are yet to be computed."""
        run, self._head = self._run, list(map(change, self._head))
        self._run, self._rest = lambda: map(change, run()), self._rest and map(change, self._rest)
        return self

    @property
    def columns(self) -> list[str]:
        """The names of the columns, as a list."""
        return self._head[0].schema.names

    def to_arrow(self) -> pa.Table:
        """Convert the result to an Arrow table, in which vectors are fixed-size lists."""
        if not self._complete:
            self._check_size(pa.Table.from_batches(self._head))
        self._head, self._complete = list(self._batches()), True
        return pa.Table.from_batches(self._head)

    def to_pandas(self) -> "pandas.DataFrame":
        """Convert the result to a pandas DataFrame, in which each vector is a NumPy array.

        Example:
            matrix = numpy.stack(ds.mean("c", by="pos").to_pandas()["mean"])
        """
        table = self.to_arrow()
        columns = [without_decimals(column) for column in table.columns]
        try:
            return pa.Table.from_arrays(columns, names=table.column_names).to_pandas()
        except (ValueError, OverflowError, NotImplementedError) as error:
            raise ActstoreError(
                f"pandas cannot hold a column of this answer ({error}). Cast it to VARCHAR, or use "
                "to_arrow()."
            ) from None

    def to_latex(
        self, path: PathLike | None = None, *, columns: Names | None = None, digits: int = 3
    ) -> str:
        """Format every row as a LaTeX `tabular` for booktabs, with its text escaped.

        Args:
            path: A file to save the table in.
            columns: The columns to include, in order. By default all of them.
            digits: The number of decimals for numbers that are not whole.

        Returns:
            The LaTeX source.

        Example:
            ds.rank("c", "depth_vp", top=5).to_latex("best.tex", columns=["unit", "score"])
        """
        from actstore._results.latex import lines
        from actstore.queries.sql.parse.arguments import listed

        table, digits = self.to_arrow(), whole_number("digits", digits, 0, 17)
        if columns is not None:
            is_text = isinstance(columns, str) and columns not in self.columns
            names = [n.strip() for n in str(columns).split(",")] if is_text else listed(columns)
            for name in names or [""]:
                if name not in self.columns:
                    raise unknown("column", name, self.columns)
            table = table.select([self.columns.index(name) for name in names])
        text = "".join(lines(table.schema, table.to_batches(), digits))
        if path is not None:
            with write_errors(file := local_path(path)):
                file.write_text(text, encoding="utf-8")
        return text

    @shared_arguments
    def to_store(
        self,
        path: PathLike,
        *,
        group: Names | None = None,
        dtype: Any = "float32",
        overwrite: bool = False,
    ) -> "actstore.Dataset":
        """Write the result as [a new store](sql.md#a-result-as-a-store), which you can analyse.

        Each row becomes a token, and each column of vectors becomes a layer.

        Args:
            path: The folder of the new store.
            group: Names of columns. Analyses keep the rows that agree in them together, in splits
                and intervals. By default they keep the rows of one sentence together, if the result
                has a `sentence_id` or a `token_id`.
            {dtype}
            overwrite: Replace a store at `path`.

        Returns:
            The new store, as a [`Dataset`](#dataset).

        Example:
            ds.sql("SELECT word, avg(c) AS c FROM tokens GROUP BY word").to_store("words.acts")
        """
        import actstore
        from actstore.queries.export.new_store import Source, write_store

        keys = [key.strip() for key in group.split(",")] if isinstance(group, str) else group
        root, source = local_path(path), self._source and Source(*self._source)
        schema = self._head[0].schema
        write_store(root, schema, self._batches(), source, list(keys or []), dtype, overwrite)
        return actstore.open(root)

    def plot(self, path: PathLike | None = None, *, ax: Any = None) -> Any:
        """[Draw the result](plots.md) with matplotlib.

        Each analysis has its own plot. The answer to a query is drawn as its shape suggests: a
        score by layer as lines, or a value by group as bars.

        Args:
            path: A file to save the figure in, such as a PNG, PDF or SVG.
            ax: Your own axes to draw on, instead of a new figure. A list of axes gives each panel
                its own.

        Returns:
            The new figure, or `ax` if you gave it.

        Example:
            ds.sql("SELECT pos, avg(c[17]) AS mean FROM tokens GROUP BY pos").plot("means.png")
        """
        from actstore._plots.answers import answer
        from actstore._plots.rendering import nothing, render

        table, draw, details = self.to_arrow(), self._draw or answer, self._details
        if self._draw is None:
            details = (models_of(self._source[0].layers.values() if self._source else ()),)
        draw = draw if len(table) else nothing
        return render(lambda canvas: draw(canvas, table, *details), path, ax)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self._head[0].schema, self._batches())
        return reader.__arrow_c_stream__(requested_schema)

    def __len__(self) -> int:
        return self.to_arrow().num_rows

    def __repr__(self) -> str:
        return self._as_text()

    def _repr_html_(self) -> str:
        return _display.as_html(*self._first_rows())

    def _as_text(self, max_rows: int = _display.MAX_ROWS, room: int | None = None) -> str:
        return _display.as_text(*self._first_rows(), max_rows, self._hidden, room)

    def _first_rows(self) -> tuple[pa.Table, bool]:
        """The rows that are in memory, and whether they are all."""
        return pa.Table.from_batches(self._head), self._complete

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if self._complete:
            yield from self._head
        else:
            rest, self._rest = self._rest, None
            yield from self._run() if rest is None else itertools.chain(self._head, rest)
