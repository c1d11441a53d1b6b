"""Starting a process of our own quickly. A user's process is never changed in this way."""

import gc
import importlib
import sys


def hide_pandas_from_arrow() -> None:
    """Arrow imports pandas, in a quarter of a second, just to tell whether a value is pandas'.

    It first asks while `pyarrow.dataset` is being imported. Refused then, it takes pandas to be
    absent until the first `to_pandas` or `from_pandas`. So this is only for a process that gets its
    data from files.
    """
    sys.meta_path.insert(0, _NoPandasForArrow())


def load_for_good(module: str) -> None:
    """Import a module, and spare the garbage collector the objects that its libraries make."""
    gc.disable()
    try:
        importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


class _NoPandasForArrow:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        arrow = sys.modules.get("pyarrow.dataset")
        if name == "pandas" and arrow is not None and not hasattr(arrow, "dataset"):
            raise ModuleNotFoundError(name)
