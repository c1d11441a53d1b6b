"""Sparse autoencoders in a capture: where each reads, and its features of a chunk's rows."""

import copy
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.layer_choice import inner, site_of
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import Site, Survey
from actstore.ingest.sae.fit import Fit
from actstore.ingest.sae.load import as_sae
from actstore.ingest.sae.sae import SAE, Active
from actstore.ingest.sae.sparse_rows import MOST_ENTRIES, sparse_rows

TARGET = " target"  # after the name of a transcoder's layer, it names the site that is predicted
_IN_STREAM = re.compile(r"embed|(block|attn|resid_mid|mlp_out)\d+")


class Picked(NamedTuple):
    """The vectors [piece, unit] of the pieces that stand for some rows."""

    values: Tensor
    rows: Tensor
    positions: Tensor
    weights: Tensor


def load_saes(options: Options, device: torch.device) -> dict[str, SAE]:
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


def writes_to_stream(model: Model, survey: Survey, sae: SAE, site: Site | None) -> bool:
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


class Encoders:
    """Encodes each piece, and pools the features of pieces into rows."""

    def __init__(self, saes: Mapping[str, SAE], pool: str) -> None:
        self.saes, self.fits = saes, {name: Fit.empty(sae) for name, sae in saes.items()}
        self._entries: defaultdict[str, list[Active]] = defaultdict(list)
        self._pool = pool
        self._pieces: defaultdict[str, list[Tensor]] = defaultdict(list)  # the row of each
        self._waiting: dict[tuple[str, int], Picked] = {}

    def takes(self, site: str) -> bool:
        return site.removesuffix(TARGET) in self.saes

    def add(self, site: str, start: int, picked: Picked) -> None:
        """Take what a pass gives at a site from position `start` on. A transcoder needs two."""
        sae = self.saes[name := site.removesuffix(TARGET)]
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
        self.fits[name].add(sae, x, active, target, picked.positions)
        pieces, units, values = (part.cpu() for part in active)
        self._pieces[name].append(picked.rows)
        self._entries[name].append(
            Active(picked.rows[pieces], units, values.float() * picked.weights[pieces])
        )

    def take(self, name: str, missing: Array) -> Any:
        """The sparse rows of all that was added since the last call."""
        parts, pieces = self._entries.pop(name, []), self._pieces.pop(name, [])
        units = self.saes[name].d_sae
        if parts and self._pool == "max":
            parts = [_largest(parts, torch.cat(pieces).bincount(), units)]
        return sparse_rows(name, parts, missing, units)

    def note(self) -> bytes:
        """The sums of all fits, to be kept with a segment."""
        file = io.BytesIO()
        for name in sorted(self.fits):
            np.save(file, self.fits[name].sums)
        return file.getvalue()


def _largest(parts: list[Active], pieces: Tensor, width: int) -> Active:
    """Each feature's maximum over the `pieces` of each row. It is 0 at a piece without an entry."""
    rows, units, values = (torch.cat(part) for part in zip(*parts, strict=True))
    keys, which, counts = (rows * width + units).unique(return_inverse=True, return_counts=True)
    floors = torch.where(counts < pieces[keys // width], 0.0, -torch.inf)
    return Active(keys // width, keys % width, floors.scatter_reduce(0, which, values, "amax"))


def total_fits(saes: Mapping[str, SAE], notes: Iterable[bytes]) -> dict[str, Fit]:
    """Add up the notes of all segments, whenever and wherever they were computed."""
    fits = {name: Fit.empty(sae) for name, sae in saes.items()}
    for file in map(io.BytesIO, notes if saes else ()):
        for name in sorted(fits):
            fits[name].sums += np.load(file)
    return fits
