"""The plots of results. Only `rendering` imports matplotlib, which takes half a second."""

from actstore._plots import ablation, answers, distributions, layers, units, words

__all__ = ["ablation", "answers", "distributions", "layers", "units", "words"]
