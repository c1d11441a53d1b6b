"""How a CSV or TSV file separates and quotes its cells."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator

from actstore.ingest.corpus.files.column_types import MISSING
from actstore.ingest.corpus.files.rows import Malformed, spoilt_lines
from actstore.ingest.corpus.files.text_file import MAX_LINE, File

DELIMITERS = "\t,;|"  # a file with one column counts as the first
Row = tuple[int, list[str]]  # its line, and its cells


def first_row(start: str) -> tuple[str, list[str]]:
    """The delimiter and the cells of the first row, given the start of a file."""
    declared = re.match(r"sep=(.)\n", start)  # as Excel writes it
    lines = start[declared.end() if declared else 0 :].split("\n")
    line = next((line for line in lines if line.strip(DELIMITERS + " ")), "")
    delimiter = declared[1] if declared else max(DELIMITERS, key=re.sub('"[^"]*"', "", line).count)
    if re.fullmatch(r'"[\w.]*"( "[\w.]+")+', line):  # R's write.table
        delimiter = " "
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return delimiter, [cell.strip() for cell in cells]


def has_quoted_header(start: str) -> bool:
    """Whether every name in the first row is in quotes, as R writes them."""
    return bool(re.match(r'\s*"[^"\n]*"([\t,;| ]"[^"\n]*")*\n', start))


def has_quoted_cells(start: str) -> bool:
    """Whether a TSV file quotes its header, or a cell that has quotes inside."""
    doubled = re.search(r'(?m)(^|\t)"[^"\t\n]*(""[^"\t\n]*)+"(\t|$)', start)
    return has_quoted_header(start) or bool(doubled)


def looks_like_table(start: str) -> bool:
    """Whether most lines have tabs, or follow a header of bare names."""
    lines = [line.strip() for line in start.split("\n") if line.strip()]
    delimiter, cells = first_row(start)
    named = len(cells) > 1 and all(re.fullmatch(r"[\w.-]*", cell) for cell in cells)
    regular = len(lines) > 1 and sum(delimiter in line for line in lines) > len(lines) / 2
    if delimiter == "\t" and regular:
        return True
    return named and f"{delimiter} " not in lines[0] and delimiter in "".join(lines[1:])


class Dialect:
    """A file's delimiter and way of quoting, and its `rows` as they split it."""

    def __init__(self, file: File) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        self._file = file
        self.delimiter, _ = first_row(file.preview())
        self.quotes_header = has_quoted_header(file.preview())
        self._backslashes = (  # R's write.table has \" for a quote
            self.quotes_header
            and any('\\"' in chunk for chunk in file.chunks())
            and self._has_faults(backslashes=False)
            and not self._has_faults(backslashes=True)
        )
        self._quoted = (
            self.delimiter != "\t"
            or self._backslashes
            or file.is_workbook
            or self._tabs_are_quoted()
        )

    def rows(self) -> Iterator[Row | Malformed]:
        return self._rows(self._quoted, self._backslashes)

    def _rows(self, quoted: bool, backslashes: bool = False) -> Iterator[Row | Malformed]:
        lines = (line + "\n" for line in self._file.lines())
        reader = csv.reader(
            (line.replace('\\"', '""') for line in lines) if backslashes else lines,
            delimiter=self.delimiter,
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

    def _has_faults(self, backslashes: bool) -> bool:
        return any(isinstance(row, Malformed) for row in self._rows(True, backslashes))

    def _tabs_are_quoted(self) -> bool:
        """Whether " quotes the fields of a TSV file. Among words it is often just a character."""
        if not any('"' in chunk for chunk in self._file.chunks()):
            return False
        widths, spans_lines, has_texts = set(), False, False
        for row in self._rows(quoted=True):
            if isinstance(row, Malformed):
                return False
            widths.add(len(row[1]))
            spans_lines = spans_lines or any("\n" in cell for cell in row[1])
            has_texts = has_texts or any(cell.find("\n") > 0 for cell in row[1])
        is_csv = widths == {1} and self._file.suffix == ".csv"
        if not spans_lines:
            return is_csv or self.quotes_header or not self._has_needless_quotes()
        # One column has no widths to go by. In a word list, the opening " is alone on its line.
        if is_csv and has_texts:
            return True
        return len(widths) < len({len(row[1]) for row in self._rows(quoted=False)})

    def _has_needless_quotes(self) -> bool:
        """Whether a cell is in quotes though others like it in its column are not.

        No program writes that, so the quotes are part of the text.
        """
        quoted: dict[int, set[frozenset[str]]] = defaultdict(set)  # the marks in each such cell
        bare: dict[int, set[str]] = {}
        rows = (row[1] for row in self._rows(quoted=False) if not isinstance(row, Malformed))
        for number, cells in enumerate(rows):
            for index, cell in enumerate(cells):
                marks = frozenset(mark for mark in " ,;" if mark in cell)
                if cell.startswith('"'):
                    if not re.fullmatch(r'"[^"]+"', cell):  # it holds a quote or a tab, or nothing
                        return False
                    quoted[index].add(marks)
                elif number and cell not in MISSING and any(map(str.isalpha, cell)):
                    bare.setdefault(index, set()).update(marks)
        return any(marks <= bare[i] for i in quoted.keys() & bare.keys() for marks in quoted[i])
