"""Store a model's per-token activations and query them in SQL, at any size.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from actstore.store.errors import ActstoreError, ActstoreWarning

if TYPE_CHECKING:
    from actstore._dataset import Dataset, open
    from actstore._demo.run import demo
    from actstore._explorer.server import Explorer, explore
    from actstore._export import export
    from actstore._fitted import Probe, Projection
    from actstore._ingest import from_corpus
    from actstore._models import list_layers
    from actstore._result import Result
    from actstore._sharing import Verification, copy, verify
    from actstore._substitutions import substitutions
    from actstore.ingest.corpus.fetching import fetch
    from actstore.ingest.models.training import train
    from actstore.store.writer import Writer, create

__all__ = [
    "ActstoreError",
    "ActstoreWarning",
    "Dataset",
    "Explorer",
    "Probe",
    "Projection",
    "Result",
    "Verification",
    "Writer",
    "copy",
    "create",
    "demo",
    "explore",
    "export",
    "fetch",
    "from_corpus",
    "list_layers",
    "open",
    "substitutions",
    "train",
    "verify",
]

# Imported on first use, so that `actstore --help` does not wait for Arrow, nor a query for torch.
_HOMES = {
    "Dataset": "actstore._dataset",
    "Explorer": "actstore._explorer.server",
    "Probe": "actstore._fitted",
    "Projection": "actstore._fitted",
    "Result": "actstore._result",
    "Verification": "actstore._sharing",
    "Writer": "actstore.store.writer",
    "copy": "actstore._sharing",
    "create": "actstore.store.writer",
    "demo": "actstore._demo.run",
    "explore": "actstore._explorer.server",
    "export": "actstore._export",
    "fetch": "actstore.ingest.corpus.fetching",
    "from_corpus": "actstore._ingest",
    "list_layers": "actstore._models",
    "open": "actstore._dataset",
    "substitutions": "actstore._substitutions",
    "train": "actstore.ingest.models.training",
    "verify": "actstore._sharing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'actstore' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
