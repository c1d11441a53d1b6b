"""The `actstore` program."""

import gc
import sys

from actstore._cli import main
from actstore.common.startup import hide_pandas_from_arrow, load_for_good

READING = "info", "sql", "explore"  # the commands that run no code of the user's


def run() -> int:
    """Run a command with little garbage collection, which would take a third of a short one."""
    gc.set_threshold(10_000)
    command = next(iter(sys.argv[1:]), None)
    if command in READING:
        hide_pandas_from_arrow()
    if command == "sql" and not {"-h", "--help"} & {*sys.argv}:
        load_for_good("actstore.queries.sql.run.query")
    try:
        return main()
    finally:
        if "torch" not in sys.modules:  # whose libraries would report frozen objects as leaks
            gc.freeze()  # or all objects are searched again at the exit


if __name__ == "__main__":
    raise SystemExit(run())
