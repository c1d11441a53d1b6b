"""Store a model's per-token activations and query them in SQL, at any size.

The public API is the names in __init__.pyi. Every submodule is private.
"""

import lazy_loader

# Each is imported on first use, so that `actstore --help` does not wait for Arrow or torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
