"""Finding again the models and SAEs that a store names. It records no paths."""

import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.edits.places import Stored
from actstore.ingest.growth.recipes import LOADING_OPTIONS, Recipe
from actstore.ingest.models.options import Options
from actstore.ingest.sae.load import as_sae
from actstore.ingest.sae.sae import SAE
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store

Loading = dict[str, Any]  # `model`, and some of LOADING_OPTIONS


class Sources:
    """Each is looked for among those `given`, and then on the Hub or in folders near the store.

    A given model may be a dict, with `model` and its own `tokenizer` or `forward`.
    """

    def __init__(self, root: Path, given: Any, options: Options) -> None:
        self._root, self._options = root, options
        shared = {name: getattr(options, name) for name in LOADING_OPTIONS}
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        self.given = [shared | ({**m} if isinstance(m, Mapping) else {"model": m}) for m in listed]
        if any("model" not in one or one.keys() - {"model", *shared} for one in self.given):
            raise ActstoreError(
                f"A dict in model= needs `model`, and may have {', '.join(LOADING_OPTIONS)}."
            )

    def models(self, recipe: Recipe) -> Iterator[Loading]:
        """What may be the recipe's model, the likeliest first. Only those given are trusted."""
        yield from sorted(self.given, key=lambda one: name_of(one["model"]) != recipe.model)
        is_on_hub = "revision" in recipe.provenance or "/" in recipe.model
        reading = {name: getattr(self._options, name) for name in ("tokenizer", "chat_template")}
        for source in [recipe.model] if is_on_hub else self._folders(recipe.model):
            if any(value is not None for value in reading.values()):
                yield {"model": source, **reading}
            yield {"model": source}

    def is_given(self, layer: str) -> bool:
        return layer in self._given_saes()

    def sae(self, layer: str, made: Mapping[str, Any]) -> SAE:
        """The SAE that a layer's provenance describes, with the settings that it had."""
        name, given = str(made.get("name")), self._given_saes()
        is_on_hub = name.count("/") > 1 or "@" in name  # a folder is recorded in two steps
        found = [given[layer]] if layer in given else [name] if is_on_hub else self._folders(name)
        settings = {"hook": made.get("hook"), "center": made.get("center")}
        settings |= {"scale": made.get("scale")} if made.get("normalization") == "none" else {}
        for source in found:
            if not isinstance(source, SAE):
                source = settings | dict(
                    source if isinstance(source, Mapping) else {"path": source}
                )
            if (sae := as_sae(source)).describe()["crc32c"] == made.get("crc32c"):
                return sae
        cause = "The one at hand has other weights or settings" if found else "It was not found"
        raise ActstoreError(
            f"To append to {self._root}, the SAE {name} must compute {layer} for the new text. "
            f"{cause}. Give it with --sae {layer}=PATH (sae= in Python), or drop that layer."
        )

    def _given_saes(self) -> dict[str, Any]:
        saes = self._options.sae or {}
        return {self._options.prefix + name: sae for name, sae in saes.items()} | {**saes}

    def _folders(self, name: str) -> list[Path]:
        """Those of this name in the working folder or the store's, just below, or above them."""
        near = [Path.cwd(), self._root.parent]
        places = [base / name for base in (*near, *self._root.parents)]
        if not Path(name).is_absolute():
            places += [path for base in near for path in base.glob(f"*/{glob.escape(name)}")]
        return [*filter(os.path.isdir, dict.fromkeys(places))]


def stored_in(store: Store, saes: Mapping[str, Any] | None = None) -> Stored:
    """What edits may name in a store. An SAE is one of `saes`, or is found as for an append."""
    root = store.root if store.place.is_local else Path.cwd()
    sources = Sources(root, None, Options(sae=saes))

    def find(layer: Layer) -> SAE:
        made = layer.spec.provenance["sae"]
        try:
            return sources.sae(layer.name, made)
        except ActstoreError as error:
            raise ActstoreError(
                f"To edit {layer.name}, the SAE {made.get('name')} is needed, and none with its "
                f"weights was found. Give it with --sae {layer.name}=PATH (sae= in Python)."
            ) from error

    return Stored(store.layers, find)


def name_of(source: Any) -> str:
    """About what provenance would call a model."""
    if not isinstance(source, str | os.PathLike):
        source = getattr(source, "name_or_path", "") or type(source).__name__
    return Path(source).name if os.path.isdir(source) else str(source)  # noqa: PTH112
