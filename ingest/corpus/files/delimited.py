"""CSV and TSV files, split by the csv module and typed in a pass before they are read.

pyarrow.csv would not do: it gives no line for each row, and keeps spaces before a quote.
"""

import csv
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.files.column_types import CellType
from actstore.ingest.corpus.files.rows import Malformed, spoilt_lines
from actstore.ingest.corpus.files.text_file import MAX_LINE, File
from actstore.store.format.names import check_distinct

BATCH_ROWS = 2048
DELIMITERS = "\t,;|"  # a file with one column counts as the first
ADVICE = (
    'The first row must name the columns, with no title above it, and a field with " or the '
    "delimiter in it must be quoted"
)
Row = tuple[int, list[str]]  # its line, and its cells


def first_row(start: str) -> tuple[str, list[str]]:
    """The delimiter and the cells of the first row, given the start of a file."""
    declared = re.match(r"sep=(.)\n", start)  # as Excel writes it
    lines = start[declared.end() if declared else 0 :].split("\n")
    line = next((line for line in lines if line.strip(DELIMITERS + " ")), "")
    delimiter = declared[1] if declared else max(DELIMITERS, key=re.sub('"[^"]*"', "", line).count)
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return delimiter, [cell.strip() for cell in cells]


def looks_like_table(start: str) -> bool:
    """Whether most lines have tabs, or follow a header of bare names."""
    lines = [line.strip() for line in start.split("\n") if line.strip()]
    delimiter, cells = first_row(start)
    named = len(cells) > 1 and all(re.fullmatch(r"[\w.-]*", cell) for cell in cells)
    regular = len(lines) > 1 and sum(delimiter in line for line in lines) > len(lines) / 2
    if delimiter == "\t" and regular:
        return True
    return named and f"{delimiter} " not in lines[0] and delimiter in "".join(lines[1:])


class Delimited:
    """A CSV or TSV file. `names` are for one without a header; `verbatim` columns stay text."""

    def __init__(
        self, file: File, names: Sequence[str] | None = None, verbatim: Collection[str] = ()
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self._file, self._verbatim = file, verbatim
        self._delimiter, _ = first_row(file.preview())
        self._quoted = self._delimiter != "\t" or self._tabs_are_quoted()
        first = next(self._rows(self._quoted), None)
        if first is None:
            raise ActstoreError(f"{file.path} is empty. Its first row must name the columns.")
        if isinstance(first, Malformed):
            raise ActstoreError(f"{file.path}:{first.line}: {first.cause}. {ADVICE}.")
        header = [cell.strip() for cell in first[1]]
        self.names = list(names or header)
        self._has_header = self.names == header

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
        every = [CellType(name, name in self._verbatim) for name in self.names]
        for batch in self._batches():
            if not isinstance(batch, Malformed):
                for column, cells in zip(every, batch[1], strict=True):
                    column.observe(cells)
        columns = {i: column for i, column in enumerate(every) if column.name or column.filled}
        first = next(iter(columns.values()))
        first.name = first.name or "index"  # pandas omits one
        if not all(column.name for column in columns.values()):
            raise ActstoreError(
                f"The first row of {path} must name every column. Remove any title."
            )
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
        if self._delimiter == ";" and "comma" in styles:
            return ","
        if self._delimiter == ";" and "thousands" in styles:
            warn(
                f"In {self._file.path}, {styles['thousands']} is read with a decimal point. "
                "Remove any thousands marks."
            )
        return "."

    def _batches(self) -> Iterator[tuple[list[int], list[pa.Array]] | Malformed]:
        width, rows = len(self.names), []
        for row in itertools.islice(self._rows(self._quoted), self._has_header, None):
            if isinstance(row, Malformed):
                yield row
            elif len(row[1]) < width or any(map(str.strip, row[1][width:])):
                cause = f"it has {len(row[1])} fields, and the first row has {width}"
                yield Malformed(row[0], cause)
            else:
                rows.append(row)
            if len(rows) == BATCH_ROWS:
                yield _transposed(rows, width)
                rows = []
        yield _transposed(rows, width)

    def _rows(self, quoted: bool) -> Iterator[Row | Malformed]:
        reader = csv.reader(
            (line + "\n" for line in self._file.lines()),
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            strict=True,
            skipinitialspace=True,
        )
        if re.match(r"sep=.\n", self._file.preview()):
            next(reader)
        while True:
            line = reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                yield Malformed(line, f"{error}{spoilt_lines(line, reader.line_num)}")
            else:
                if any(map(str.strip, cells)):
                    yield line, cells

    def _tabs_are_quoted(self) -> bool:
        """Whether " quotes the fields of a TSV file. Among words it is often just a character."""
        widths, spans_lines, has_texts = set(), False, False
        for row in self._rows(quoted=True):
            if isinstance(row, Malformed):
                return False
            widths.add(len(row[1]))
            spans_lines = spans_lines or any("\n" in cell for cell in row[1])
            has_texts = has_texts or any(cell.find("\n") > 0 for cell in row[1])
        # One column has no widths to go by. In a word list, the opening " is alone on its line.
        if not spans_lines or (widths == {1} and has_texts and self._file.suffix == ".csv"):
            return True
        return len(widths) < len({len(row[1]) for row in self._rows(quoted=False)})


def _transposed(rows: list[Row], width: int) -> tuple[list[int], list[pa.Array]]:
    columns = [pa.array([cells[i] for _, cells in rows], pa.string()) for i in range(width)]
    return [line for line, _ in rows], columns
