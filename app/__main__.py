"""The `actstore` program."""

import gc
import sys

from actstore._cli import main


def run() -> int:
    """Run a command with little garbage collection, which would take a third of a short one."""
    gc.set_threshold(10_000)
    try:
        return main()
    finally:
        if "torch" not in sys.modules:  # whose libraries would report frozen objects as leaks
            gc.freeze()  # or all objects are searched again at the exit


if __name__ == "__main__":
    raise SystemExit(run())
