"""The analyses of a `Dataset`. Each imports its engine when it is first used."""

from actstore._dataset.analyses.distributions import Distributions
from actstore._dataset.analyses.geometry import Geometry
from actstore._dataset.analyses.probing import Probing
from actstore._dataset.analyses.rankings import Rankings
from actstore._dataset.analyses.words import Words


class Analyses(Rankings, Probing, Distributions, Words, Geometry):
    """Targets, `by`, `where` and the like are SQL expressions over `tokens`.

    `layers` may be a name, a glob or a list of them. Each result has a `plot`.
    """
