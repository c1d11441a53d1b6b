"""One forward pass, which hands the values at each site to a receiver."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from torch import Tensor

from actstore.common.arrays import Array
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.rotary import rescaling_length
from actstore.ingest.models.survey import OUTPUT, Site
from actstore.ingest.models.taps import Enough, listening

# Takes a site's name, its values [batch, time, ...], and the position at which they start.
Receiver = Callable[[str, Tensor, int], None]
# Edits the pass in its block, given the size of the batch, its length and its first position.
Editor = Callable[[int, int, int], AbstractContextManager[None]]


class Passes:
    def __init__(self, model: Model, feeding: Feeding, sites: dict[str, Site]) -> None:
        self.model, self.sites, self.feeding = model, sites, feeding
        self.rescaling_length = rescaling_length(model.module)
        self.editor: Editor = lambda batch, time, start: nullcontext()

    def run(
        self,
        sequences: Sequence[Array],
        receive: Receiver,
        names: Collection[str] | None = None,
        *,
        start: int = 0,
        length: int | None = None,
        stops: bool = True,
    ) -> None:
        """Receive the sites `names`, by default all. If it `stops`, the pass ends at the last one.

        `start` is passed on to `receive`. `length` is that of the values, if not of the sequences.
        """
        sites, longest = self.sites, max(map(len, sequences))
        waiting = set(sites if names is None else names)

        def hear(name: str, tensor: Tensor | None) -> None:
            if tensor is None or name not in waiting:
                raise ValueError(f"the {sites[name].tap} came twice, or was no tensor")
            receive(name, sites[name].arrange(tensor, len(sequences), length or longest), start)
            waiting.remove(name)
            if stops and not waiting:
                raise Enough

        taps = {name: site.tap for name, site in sites.items() if name in waiting - {OUTPUT}}
        with self.editor(len(sequences), longest, start), listening(self.model.module, taps, hear):
            output = self.model.run(sequences, self.feeding)
            if OUTPUT in waiting:
                hear(OUTPUT, output)
        if waiting:
            raise ValueError(f"the {sites[min(waiting)].tap} never came")
        if longest >= self.rescaling_length:
            self._reset_rotary()

    def _reset_rotary(self) -> None:
        """Run a short input, which makes the model forget the frequencies of a long one."""
        with listening(self.model.module, {}, lambda name, values: None):
            self.model.run([np.array(self.model.sample_ids[:1])], self.feeding)
