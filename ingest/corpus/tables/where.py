"""Choosing sentences with an SQL expression."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.sql_fragments import fragment, quotes_hint


def chosen_sentences(where: str, tables: Iterator[pa.Table], size: int) -> Array:
    """Whether each sentence is kept. The expression sees them all, and can reach no file."""
    import duckdb
    import pyarrow.dataset

    condition, first = fragment(where, "where"), next(tables)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sentences.arrow")
        with pa.ipc.new_file(path, first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(folder, "spill")),
        }
        with duckdb.connect(config=config) as database:
            database.register("sentences", pyarrow.dataset.dataset(path, format="arrow"))
            database.execute("SET enable_external_access = false; SET lock_configuration = true")
            try:
                fitting = database.table("sentences").filter(condition)
                kept = fitting.select("sentence_id").fetchnumpy()
            except duckdb.Error as error:
                raise ActstoreError(
                    f"--where {where!r} failed: {str(error).splitlines()[0]}\nIt must be one SQL "
                    f"expression over the columns {', '.join(first.column_names)}."
                    + quotes_hint(str(error), condition)
                ) from None
    chosen = np.zeros(size, bool)
    chosen[kept["sentence_id"]] = True
    if not chosen.any():
        raise ActstoreError(f"--where {where!r} keeps none of the {size:,} sentences. Widen it.")
    return chosen
