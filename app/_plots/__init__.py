"""The plots of results. Only `rendering` imports matplotlib, which takes half a second."""

from actstore._plots import distributions, layers, units, words

__all__ = ["distributions", "layers", "units", "words"]
