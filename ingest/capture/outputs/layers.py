"""The model's own layers, with the pieces of each row pooled."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstore.ingest.capture.layer_choice import choose
from actstore.ingest.capture.outputs.output import Batch, Chunk, Collector, Output
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import Site, Survey
from actstore.store.format.layout import plan_layer
from actstore.store.format.manifest import LayerSpec

INITIAL = {"mean": 0.0, "max": -torch.inf}  # of a row that several pieces are pooled into


class Layers(Output):
    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        is_other = options.sae or options.attention or options.lens or options.masking()
        wanted = [] if options.layers is None and is_other else options.layers
        self.sites = choose(model, survey, wanted, options.prefix)
        self.layers = tuple(self.sites)

    def collector(self, model: Model, pool: str) -> Collector:
        return _Pooled(model, pool, self.sites)

    def plan(self, dtype: Any, provenance: dict[str, Any]) -> dict[str, LayerSpec]:
        return {
            name: plan_layer(name, site.units, dtype, provenance | {"tap": str(site.tap)})
            for name, site in self.sites.items()
        }

    def row_values(self, share: float) -> float:
        return share * sum(site.units for site in self.sites.values())


class _Pooled(Collector):
    def __init__(self, model: Model, pool: str, sites: dict[str, Site]) -> None:
        super().__init__(model, pool)
        self._sites = sites
        self._rows: dict[str, Tensor] = {}
        self.peaks = {name: torch.zeros(2, 2).double() for name in sites}

    def begin(self, chunk: Chunk) -> None:
        super().begin(chunk)
        initial, missing = INITIAL.get(self.pool), torch.from_numpy(np.flatnonzero(chunk.missing))
        for name, site in self._sites.items():
            shape = len(chunk.missing), site.units
            self._rows[name] = torch.empty(shape) if initial is None else torch.full(shape, initial)
            self._rows[name][missing] = torch.nan

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        if (picked := self.pick(site, values, start, batch)) is None:
            return
        counted = torch.stack([picked.peaks, torch.ones_like(picked.peaks)], dim=1).double()
        self.peaks[site].index_add_(0, (picked.positions > 0).long(), counted)
        rows, slots, vectors = self._rows[site], picked.slots, picked.values.cpu()
        if self.pool == "mean":
            rows.index_add_(0, slots, vectors * picked.weights[:, None])
        elif self.pool == "max":
            rows.scatter_reduce_(0, slots[:, None].expand_as(vectors), vectors, "amax")
        else:
            rows.index_copy_(0, slots, vectors)

    def end(self) -> dict[str, Any]:
        return {name: self._rows.pop(name).numpy() for name in self._sites}
