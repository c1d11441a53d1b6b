"""CSV and TSV files, split by the csv module and typed in a pass before they are read.

pyarrow.csv would not do: it gives no line for each row, and keeps spaces before a quote.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.files.column_types import MISSING, CellType
from actstore.ingest.corpus.files.dialect import Dialect, Row
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.store.format.names import check_distinct

BATCH_ROWS = 2048
IGNORED = "_"  # as the name of a column
ADVICE = (
    'The first row must name the columns, with no title above it, and a field with " or the '
    "delimiter in it must be quoted"
)


class Delimited:
    """A CSV or TSV file. `names` are for its columns, if it has no header or a poor one.

    `verbatim` columns stay text, `ids` stay distinct, and `missing` is NULL among numbers.
    """

    def __init__(
        self,
        file: File,
        names: Sequence[str] | None = None,
        verbatim: Collection[str] = (),
        ids: Collection[str] = (),
        missing: Sequence[str] = MISSING,
    ) -> None:
        self._file, self._verbatim, self._ids, self._missing = file, verbatim, ids, missing
        self._dialect = Dialect(file)
        rows = self._dialect.rows()
        first, below = next(rows, None), itertools.islice(rows, 100)
        if first is None:
            raise ActstoreError(f"{file.path} is empty. Its first row must name the columns.")
        if isinstance(first, Malformed):
            raise ActstoreError(f"{file.path}:{first.line}: {first.cause}. {ADVICE}.")
        header = [cell.strip() for cell in first[1]]
        if self._has_row_names(header, [row[1] for row in below if isinstance(row[1], list)]):
            header.insert(0, "")
        self.names, self._is_named = list(names or header), bool(names)
        self._has_header = not names or _is_header(header, names)

    def _has_row_names(self, header: list[str], rows: list[list[str]]) -> bool:
        """Whether each row starts with a name that the header has no cell for, as in R."""
        return (
            (self._dialect.quotes_header or self._dialect.delimiter == "\t")
            and all(len(row) == len(header) + 1 for row in rows)
            and any(row[-1].strip() for row in rows)
            and len({row[0] for row in rows}) == len(rows)
            and (len(header) > 1 or self._dialect.quotes_header)  # or it may be a title
        )

    def batches(self) -> Iterator[tuple[list[int], pa.Table] | Malformed]:
        """Typed rows with their lines. At least one batch comes, even if it has no rows."""
        columns = self._columns
        for batch in self._batches():
            if isinstance(batch, Malformed):
                yield batch
            else:
                lines, cells = batch
                yield lines, pa.table({c.name: c.array(cells[i]) for i, c in columns.items()})

    @functools.cached_property
    def _columns(self) -> dict[int, CellType]:
        path = self._file.path
        every = [
            CellType(
                name,
                name in self._verbatim or (self._is_named and name == IGNORED),
                name in self._ids,
                self._missing,
            )
            for name in self.names
        ]
        for batch in self._batches():
            if not isinstance(batch, Malformed):
                for column, cells in zip(every, batch[1], strict=True):
                    column.observe(cells)
        columns = {i: column for i, column in enumerate(every) if column.name or column.filled}
        columns = {i: c for i, c in columns.items() if c.name != IGNORED or not self._is_named}
        if not columns:
            raise ActstoreError(f"--columns leaves out every column of {path}. Name one.")
        first = next(iter(columns.values()))
        unnamed = {i: c for i, c in columns.items() if not c.name and c is not first}
        named = [column.name for column in columns.values() if column.name]
        if len(unnamed) >= len(named) and not set(named) & set(self._verbatim):
            raise ActstoreError(
                f"The first row of {path} names too few of its columns. Remove any title, or "
                "name them all (for a corpus, with --columns)."
            )
        first.name = first.name or "index"  # pandas and R omit one
        for index, column in unnamed.items():
            column.name = f"column{index + 1}"
        check_distinct((column.name for column in columns.values()), f"The first row of {path}")
        if len(columns) == 1 and first.with_delimiter > max(first.filled / 2, 1):
            warn(
                f"{path} is read as one column, {first.name!r}, though its rows hold delimiters. "
                "If that first line is a title, remove it."
            )
        point = self._decimal_mark(every)
        for column in columns.values():
            column.settle(point, path)
        return columns

    def _decimal_mark(self, columns: list[CellType]) -> str:
        """A comma if semicolons separate the fields and some number has one, or else a point."""
        styles = {name: text for column in columns for name, text in column.styles.items()}
        if self._dialect.delimiter == ";" and "comma" in styles:
            return ","
        if self._dialect.delimiter == ";" and "thousands" in styles:
            warn(
                f"In {self._file.path}, {styles['thousands']} is read with a decimal point. "
                "Remove any thousands marks."
            )
        return "."

    def _batches(self) -> Iterator[tuple[list[int], list[pa.Array]] | Malformed]:
        width, rows = len(self.names), []
        for row in itertools.islice(self._dialect.rows(), self._has_header, None):
            if isinstance(row, Malformed):
                yield row
            elif len(row[1]) < width or any(map(str.strip, row[1][width:])):
                wanted = "--columns names" if self._is_named else "the first row has"
                yield Malformed(row[0], f"it has {len(row[1])} fields, and {wanted} {width}")
            else:
                rows.append(row)
            if len(rows) == BATCH_ROWS:
                yield _transposed(rows, width)
                rows = []
        yield _transposed(rows, width)


def _is_header(first: list[str], names: Sequence[str]) -> bool:
    """Whether most of the names that the user gave are in their places in the first row."""
    pairs = [(a, b) for a, b in zip(first, names, strict=False) if a and b != IGNORED]
    return sum(cell.lower() == name.lower() for cell, name in pairs) > len(pairs) / 2


def _transposed(rows: list[Row], width: int) -> tuple[list[int], list[pa.Array]]:
    columns = [pa.array([cells[i] for _, cells in rows], pa.string()) for i in range(width)]
    return [line for line, _ in rows], columns
