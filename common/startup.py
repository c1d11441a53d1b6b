"""Starting a process of our own quickly. A user's process is never changed in this way."""

import importlib
import sys


def load_arrow_without_pandas() -> None:
    """Arrow imports pandas, in a quarter of a second, just to tell whether a value is pandas'.

    After this it takes pandas to be absent, until the first `to_pandas` or `from_pandas`. So this
    is only for a process that gets its data from files.
    """
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        importlib.import_module("pyarrow.dataset")
    finally:
        sys.meta_path.remove(finder)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
