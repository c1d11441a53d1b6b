"""Store a model's per-token activations and query them in SQL, at any size.

The public API is what `actstore` itself exports, and every submodule is private. You get objects
such as a `Dataset` from functions such as `open`, and not from their classes' constructors.
"""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that
# `actstore --help` does not wait for Arrow or torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
