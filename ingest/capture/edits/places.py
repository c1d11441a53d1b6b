"""From the name of a layer, in the model or in the store, to where an edit of it is made."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.layer_choice import matches
from actstore.ingest.capture.outputs.features import TARGET, sites_of
from actstore.ingest.models.editing import Change, changing, gate_of
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import EDITED, Options
from actstore.ingest.models.survey import Site, Survey, rows_agree
from actstore.ingest.models.taps import listening
from actstore.ingest.sae.load import as_sae
from actstore.ingest.sae.sae import SAE
from actstore.store.layers.layer import Layer

MID_STREAM = "resid_mid"  # it is tapped at one of the modules that read it


class Stored(NamedTuple):
    """The layers of the store, and the means to find again the SAE that made one."""

    layers: Mapping[str, Layer] = {}
    sae: Callable[[Layer], SAE] | None = None


class Place(NamedTuple):
    """A layer that is edited at `site`. With an SAE its units are the features of `reads`."""

    name: str
    site: Site
    reads: Site
    sae: SAE | None = None

    @property
    def units(self) -> int:
        return self.site.units if self.sae is None else self.sae.d_sae


class Places:
    def __init__(self, model: Model, survey: Survey, options: Options, stored: Stored) -> None:
        self._model, self._survey, self.stored = model, survey, stored
        self._given_saes, self._has_head = options.sae or {}, bool(options.masking())
        self.named = functools.cache(self._find)

    def _find(self, name: str) -> list[Place]:
        """An SAE's name comes first, then the model's own names and globs, then the store's."""
        layer = self.stored.layers.get(name)
        if name in self._given_saes:
            return [self._of_sae(name, as_sae(self._given_saes[name]))]
        if layer and "sae" in layer.spec.provenance and self.stored.sae:
            place = self._of_sae(name, self.stored.sae(layer))
            self.check_origin(layer)
            if not self._is_from(layer, place):
                raise ActstoreError(
                    f"{name} was not computed from the {place.reads.tap}, which its SAE reads. "
                    f"Give the SAE with its layer: --sae {name}=PATH --sae-hook {name}=LAYER."
                )
            return [place]
        tap = layer and self._tap_of(layer)
        try:
            found = matches(self._model, self._survey, name)
        except ActstoreError:
            if not (layer and tap):
                raise
            self.check_origin(layer)
            found = matches(self._model, self._survey, tap)
        places = [self._checked(Place(key, site, site)) for key, site in found.items()]
        if layer and tap and self._is_own(layer) and not self._is_from(layer, places[0]):
            raise ActstoreError(
                f"The store's {name} is the {tap}, and the model's is the {places[0].site.tap}. "
                "Name the one to edit by its path, or rename the stored layer."
            )
        return places

    def check_origin(self, layer: Layer) -> None:
        """Refuse a stored layer whose units are not this model's."""
        if not self._is_own(layer):
            raise ActstoreError(
                f"{layer.name} was not captured from {self._model.provenance['model']} with these "
                "weights, so its units are not this model's. Give the model that made it."
            )
        check_whole(layer)

    def record_of(self, name: str, place: Place) -> Layer:
        """The stored layer with this place's values: that of this name, or else the only one."""
        layers = self.stored.layers.values()
        found = [each for each in layers if self._is_own(each) and self._is_from(each, place)]
        named = [each for wish in (name, place.name) for each in found if each.name == wish][:1]
        found = named or [each for each in found if EDITED not in self._origin(each)]
        if len(found) != 1:
            cause = f"{found[0].name} and {found[1].name} both hold" if found else "No layer holds"
            remedy = "Name one of them instead" if found else "Capture it first, without edits"
            raise ActstoreError(
                f"{cause} {place.name} of {self._model.name} in the store, and its mean is asked "
                f"for. {remedy}."
            )
        check_whole(found[0])
        return found[0]

    def _origin(self, layer: Layer) -> dict[str, Any]:
        """The provenance of the capture behind a layer, which an SAE may have encoded later."""
        made = layer.spec.provenance
        with suppress(KeyError):
            if "sae" in made:
                return self.stored.layers[made["derived_from"][0]].spec.provenance
        return made

    def _is_own(self, layer: Layer) -> bool:
        """Whether this model made it. In another precision, or with the head that it lacked when
        the layer was captured, only its name can tell."""
        made, own = self._origin(layer), self._model.provenance
        is_alike = made.get("compute_dtype") == own["compute_dtype"] and not self._has_head
        keys = ["weights_crc32c"] if is_alike else ["model", "revision", "untrained_seed"]
        return all(made.get(key) == own.get(key) for key in keys)

    def _tap_of(self, layer: Layer) -> str | None:
        """Where it was captured. A masked model's paths are a step longer once it has its head."""
        tap, stem = self._origin(layer).get("tap"), self._model.path_prefix
        if not (tap and self._has_head):
            return tap
        return tap.replace(" of ", f" of {stem}.", 1).replace(f"{stem}.the model", stem)

    def _is_from(self, layer: Layer, place: Place) -> bool:
        if self._tap_of(layer) != str(place.reads.tap):
            return False
        sae = layer.spec.provenance.get("sae", {}).get("crc32c")
        return sae == (None if place.sae is None else place.sae.describe()["crc32c"])

    def _of_sae(self, name: str, sae: SAE) -> Place:
        if sae.config.is_transcoder and not sae.config.target:
            raise ActstoreError(
                f"The files of the transcoder {sae.name} do not say what it predicts, so its "
                "features cannot be edited. Edit a layer of the model."
            )
        sites = sites_of(self._model, self._survey, name, sae)
        place = Place(name, sites.get(name + TARGET, sites[name]), sites[name], sae)
        gate = gate_of(self._model.module, place.site.tap)
        if gate and (place.site != place.reads or getattr(gate[0], "bidirectional", False)):
            raise ActstoreError(
                f"{sae.name} needs values that are not known at one step of the {place.site.tap}. "
                "Give it the module's output as its layer."
            )
        return self._checked(place)

    def _checked(self, place: Place) -> Place:
        site, tap = place.site, place.site.tap
        if tap.normalised:
            raise ActstoreError(
                f"{place.name} lies inside a norm, where it cannot be edited. Edit that norm's "
                f"output, {tap.path}."
            )
        is_by_time = site.time_axis == 0 and (site.batch_axis == 1 or self._survey.feeding.alone)
        if self.is_gate(site) and not is_by_time:
            raise ActstoreError(
                f"{tap.path} does not step through the tokens, so {place.name} cannot be edited. "
                "Edit that module's output."
            )
        if (block := self._block_around(site)) and not self._cuts_stream(site, block):
            raise ActstoreError(
                f"On a trial pass, an edit of {place.name} did not reach the residual stream of "
                f"{self._model.name}. Edit what attention adds, or the block's output."
            )
        return place

    def is_gate(self, site: Site) -> bool:
        return gate_of(self._model.module, site.tap) is not None

    def is_shared(self, site: Site) -> bool:
        """Whether the site is the stream itself, which more than the tapped module reads."""
        return self._block_around(site) is not None

    def _block_around(self, site: Site) -> str | None:
        """The name of the block, if the site is its stream between attention and the MLP."""
        inner = self._survey.inner.sites if self._survey.inner else {}
        names = (name for name in inner if name.startswith(MID_STREAM) and inner[name] == site)
        return next((name.replace(MID_STREAM, "block") for name in names), None)

    def _cuts_stream(self, site: Site, block: str) -> bool:
        """Whether the block forgets its input once the site is made constant."""
        model, heard = self._model, []

        def level(values: Tensor, index: Any) -> None:
            values[:] = 0

        def receive(name: str, values: Any) -> None:
            heard.append(values.float().reshape(1, -1).clone())

        for id in model.sample_ids[0], model.sample_ids[-1]:
            with (
                changing(model.module, [Change(site, level, True)], 1, 2),
                listening(model.module, {block: self._survey.sites[block].tap}, receive),
            ):
                model.run([np.array([id, id])], self._survey.feeding)
        return site.tap.padded or rows_agree(heard[0], heard[1], self._survey.tolerance)


def check_whole(layer: Layer) -> None:
    if "original_units" in layer.spec.provenance:
        raise ActstoreError(
            f"{layer.name} is a copy of only some units, so its numbers are not the model's. Use "
            "the store that it was copied from."
        )
