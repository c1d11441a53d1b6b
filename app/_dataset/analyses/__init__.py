"""The analyses of a `Dataset`. Each imports its engine when it is first used."""

from actstore._dataset.analyses.distributions import Distributions
from actstore._dataset.analyses.geometry import Geometry
from actstore._dataset.analyses.probing import Probing
from actstore._dataset.analyses.rankings import Rankings
from actstore._dataset.analyses.words import Words


class Analyses(Rankings, Probing, Distributions, Words, Geometry):
    """Each analysis is a method of `Dataset`, and returns a [`Result`](#result) that can plot.

    [Ranking](ranking.md), [Probing](probing.md) and [Analyses](analyses.md) explain the statistics.
    """
