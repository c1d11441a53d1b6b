"""Store a model's per-token activations and query them in SQL, at any size.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from actstore.common.errors import ActstoreError, ActstoreWarning

if TYPE_CHECKING:
    from actstore._dataset.dataset import Dataset, open
    from actstore._demo.run import demo
    from actstore._explorer.server import Explorer, explore
    from actstore._ingest import from_corpus
    from actstore._models import list_layers
    from actstore._results.fitted import Probe, Projection
    from actstore._results.result import Result
    from actstore._sharing import Verification, copy, verify
    from actstore._substitutions import substitutions
    from actstore.ingest.corpus.fetch import fetch
    from actstore.ingest.training.train import train
    from actstore.queries.export.files import export
    from actstore.store.write.writer import Writer, create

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
    "Dataset": "actstore._dataset.dataset",
    "Explorer": "actstore._explorer.server",
    "Probe": "actstore._results.fitted",
    "Projection": "actstore._results.fitted",
    "Result": "actstore._results.result",
    "Verification": "actstore._sharing",
    "Writer": "actstore.store.write.writer",
    "copy": "actstore._sharing",
    "create": "actstore.store.write.writer",
    "demo": "actstore._demo.run",
    "explore": "actstore._explorer.server",
    "export": "actstore.queries.export.files",
    "fetch": "actstore.ingest.corpus.fetch",
    "from_corpus": "actstore._ingest",
    "list_layers": "actstore._models",
    "open": "actstore._dataset.dataset",
    "substitutions": "actstore._substitutions",
    "train": "actstore.ingest.training.train",
    "verify": "actstore._sharing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'actstore' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
