"""Sparse autoencoders in a capture: where each reads, and its features of a chunk's rows."""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.layer_choice import inner, site_of
from actstore.ingest.capture.outputs.output import Batch, Collector, Finished, Output, Picked
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import Site, Survey
from actstore.ingest.models.tokenisers import Tokeniser
from actstore.ingest.sae.fit import Fit, check_start_token
from actstore.ingest.sae.load import as_sae
from actstore.ingest.sae.sae import SAE, Active
from actstore.ingest.sae.sparse_rows import MOST_ENTRIES, sparse_rows
from actstore.ingest.sae.top_tokens import top_tokens
from actstore.store.format.layout import plan_layer
from actstore.store.format.manifest import LayerSpec

TARGET = " target"  # after the name of a transcoder's layer, it names the site that is predicted
SPARSE_UNITS = 1024  # a row of a sparse layer is taken to need the room of so many dense values
_IN_STREAM = re.compile(r"embed|(block|attn|resid_mid|mlp_out)\d+")


class Features(Output):
    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self._saes, self._top_tokens = _load_saes(options, model.device), options.top_tokens
        self.sites, self.layers = {}, tuple(self._saes)
        for name, sae in self._saes.items():
            self.sites |= sites_of(model, survey, name, sae)
        self._described = {name: sae.describe() for name, sae in self._saes.items()}
        self.weights = sum(sae.W_enc.numel() for sae in self._saes.values())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_saes": {}}  # each worker loads them

    def arrive(self, model: Model, options: Options) -> list[str]:
        self._saes = _load_saes(options, model.device)
        return [
            f"the SAE of {name} has other weights or settings"
            for name, sae in self._saes.items()
            if sae.describe()["crc32c"] != self._described[name]["crc32c"]
        ]

    def collector(self, model: Model, pool: str) -> Collector:
        return _Encoders(model, pool, self._saes)

    def plan(self, dtype: Any, provenance: dict[str, Any]) -> dict[str, LayerSpec]:
        layers = {}
        for name, sae in self._saes.items():
            known = provenance | {"tap": str(self.sites[name].tap), "sae": self._described[name]}
            layers[name] = plan_layer(name, sae.d_sae, dtype, known, sparse=True)
        return layers

    def row_values(self, share: float) -> float:
        return SPARSE_UNITS * len(self._saes)  # the entries of every piece wait to be pooled

    def check(self, tokeniser: Tokeniser) -> None:
        for name, sae in self._saes.items():
            check_start_token(name, sae, bool(tokeniser.prefix), tokeniser.start_token_option())

    def finish(
        self, model: Model, survey: Survey, sums: Mapping[str, Array], progress: bool
    ) -> Finished:
        """Each SAE's fit, and the tokens of its units if it writes to the residual stream."""
        measured, tables = {}, {}
        for name, sae in self._saes.items():
            measured[name] = {"sae": self._described[name] | Fit(sums[name]).measures()}
            site = self.sites.get(name + TARGET if sae.config.is_transcoder else name)
            if self._top_tokens and _writes_to_stream(model, survey, sae, site):
                tables[name] = top_tokens(model, sae.W_dec, self._top_tokens, progress)
        return Finished(measured, {n: table for n, table in tables.items() if table is not None})

    def report(self, sums: Mapping[str, Array], progress: bool) -> None:
        for name, sae in self._saes.items():
            Fit(sums[name]).report(name, sae, progress)


def _load_saes(options: Options, device: torch.device) -> dict[str, SAE]:
    """The SAEs by the names of their layers. A caller's SAE is copied if it has to be moved."""
    saes = {}
    for name, source in (options.sae or {}).items():
        sae = as_sae(source)
        if sae.W_enc.device != device:
            sae = (copy.deepcopy(sae) if sae is source else sae).to(device)
        saes[options.prefix + str(name)] = sae
    return saes


def sites_of(model: Model, survey: Survey, name: str, sae: SAE) -> dict[str, Site]:
    """The site that an SAE reads, and that which a transcoder predicts. Both must fit it."""
    config, remedy = sae.config, "Name its layer with --sae-hook (load_sae's hook= in Python)."
    if config.hook is None:
        raise ActstoreError(f"The files of the SAE {sae.name} do not say what it reads. {remedy}")
    wanted = {name: (config.hook, sae.d_in)}
    wanted |= {name + TARGET: (config.target, sae.d_out)} if config.target else {}
    sites = {}
    for key, (hook, width) in wanted.items():
        try:
            sites[key] = site = site_of(model, survey, _as_in_model(model, hook))
        except ActstoreError as error:
            raise ActstoreError(f"The SAE {sae.name} needs {hook}. {error} {remedy}") from None
        if config.head is None:
            fits = site.units == width
        else:
            fits = site.units % width == 0 and config.head < site.units // width
        if not fits:
            trained = f"; it was trained on {config.model}" if config.model else ""
            head = "" if config.head is None else f" of head {config.head}"
            raise ActstoreError(
                f"The SAE {sae.name} is for vectors{head} of {width:,} units, and {hook} of "
                f"{model.name} has {site.units:,}. Check the model{trained}. {remedy}"
            )
    return sites


def _as_in_model(model: Model, hook: str) -> str:
    """The path in this model, whose blocks lie deeper if it also takes images."""
    match = re.fullmatch(r"(?:model\.)?(layers\.(\d+))(\..+)?", hook)
    block = match and model.named.get(f"block{match[2]}")
    if match and block and block.path.endswith(f".{match[1]}"):
        return block.path + (match[3] or "")
    return hook


def _writes_to_stream(model: Model, survey: Survey, sae: SAE, site: Site | None) -> bool:
    """Whether the decoder's directions, at this site, are directions in the residual stream."""
    hook = sae.config.target if sae.config.is_transcoder else sae.config.hook
    if site is None or hook is None or "final" not in model.named:
        return False
    if _IN_STREAM.fullmatch(hook):
        return True
    # A module's path: it must be, or end with, the module whose output joins the stream.
    sites = survey.sites | inner(model, survey).sites
    taps = [other.tap for name, other in sites.items() if _IN_STREAM.fullmatch(name)]
    ends = [tap._replace(path=tap.path.rpartition(".")[0]) for tap in taps if tap.part == "output"]
    return site.tap[:2] in [tap[:2] for tap in taps + ends]


class _Encoders(Collector):
    """Encodes each piece, and pools the features of pieces into rows."""

    def __init__(self, model: Model, pool: str, saes: Mapping[str, SAE]) -> None:
        super().__init__(model, pool)
        self._saes, self.sums = saes, {name: Fit.empty(sae).sums for name, sae in saes.items()}
        self._entries: defaultdict[str, list[Active]] = defaultdict(list)
        self._pieces: defaultdict[str, list[Tensor]] = defaultdict(list)  # the row of each
        self._waiting: dict[tuple[str, int], Picked] = {}  # a transcoder needs two sites

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        if (picked := self.pick(site, values, start, batch)) is None:
            return
        sae = self._saes[name := site.removesuffix(TARGET)]
        self._waiting[site, start] = picked
        keys = [(name, start), *([(name + TARGET, start)] if sae.config.target else [])]
        if any(key not in self._waiting for key in keys):
            return
        picked, *predicted = (self._waiting.pop(key) for key in keys)
        x = picked.values
        if sae.config.head is not None:
            x = x.unflatten(1, (-1, sae.d_in))[:, sae.config.head]
        x = x.to(sae.W_enc.device)
        target = predicted[0].values if predicted else None if sae.config.is_transcoder else x
        active = sae.active(x, MOST_ENTRIES - sum(len(part.rows) for part in self._entries[name]))
        Fit(self.sums[name]).add(sae, x, active, target, picked.positions)
        pieces, units, found = (part.cpu() for part in active)
        self._pieces[name].append(picked.slots)
        self._entries[name].append(
            Active(picked.slots[pieces], units, found.float() * picked.weights[pieces])
        )

    def end(self) -> dict[str, Any]:
        rows = {}
        for name, sae in self._saes.items():
            parts, pieces = self._entries.pop(name, []), self._pieces.pop(name, [])
            if parts and self.pool == "max":
                parts = [_largest(parts, torch.cat(pieces).bincount(), sae.d_sae)]
            rows[name] = sparse_rows(name, parts, self.chunk.missing, sae.d_sae)
        return rows


def _largest(parts: list[Active], pieces: Tensor, width: int) -> Active:
    """Each feature's maximum over the `pieces` of each row. It is 0 at a piece without an entry."""
    rows, units, values = (torch.cat(part) for part in zip(*parts, strict=True))
    keys, which, counts = (rows * width + units).unique(return_inverse=True, return_counts=True)
    floors = torch.where(counts < pieces[keys // width], 0.0, -torch.inf)
    return Active(keys // width, keys % width, floors.scatter_reduce(0, which, values, "amax"))
