"""The plots of results. Only `rendering` imports matplotlib, which takes half a second."""

from actstore._plots import answers, distributions, layers, units, words

__all__ = ["answers", "distributions", "layers", "units", "words"]
