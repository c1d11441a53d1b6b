"""The captures that a store holds, read from its provenance so that they can be repeated."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from actstore.common.errors import ActstoreError
from actstore.ingest.models.options import (
    DROPPED_WEIGHT,
    EDIT_SAES,
    FROM_OUTPUT,
    LENS_TAP,
    MASKING,
    Options,
)
from actstore.store.format.manifest import ATTENTION_SUFFIX, LayerSpec, Manifest
from actstore.store.format.stale import STALE, stale_names
from actstore.store.reader import Store

# These say where things are, what to trust and how fast to work. They come from the user, and
# never from a store.
LOADING_OPTIONS = ("tokenizer", "forward", "trust_remote_code", "allow_pickle", "chat_template")
SPEED_OPTIONS = ("device", "batch_tokens")
_GIVEN_OPTIONS = {*LOADING_OPTIONS, *SPEED_OPTIONS, "sae", "top_tokens"}
# In provenance, these may differ between the layers and columns that one pass computes.
INCIDENTAL = {"tap", "sae", "original_units", "torch", "sample", "alignment_columns", STALE}
INCIDENTAL |= {DROPPED_WEIGHT}
_BOUND_EDITS = {
    "edit_where": "an edit of chosen tokens",
    "patch": "a patch",
    EDIT_SAES: "an edit of an SAE's features",
}


@dataclass
class Recipe:
    """Layers and columns that one run of one model computes."""

    provenance: dict[str, Any]
    dtype: str = "float32"
    layers: dict[str, LayerSpec] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # names, by the option that adds each

    @property
    def model(self) -> str:
        return str(self.provenance.get("model")).removesuffix(" (untrained)")

    @property
    def names(self) -> list[str]:
        return [*self.layers, *self.columns.values()]

    @property
    def lens(self) -> str | None:
        return next((n for n, s in self.layers.items() if s.provenance["tap"] == LENS_TAP), None)

    def takes(self, role: str) -> bool:
        """Whether the same run can compute a column with this role, or a layer with this tap."""
        is_taken = role in self.columns or (role == LENS_TAP and self.lens is not None)
        return not is_taken and (role in MASKING) == any(own in MASKING for own in self.columns)

    def options(self) -> Options:
        """Each option that provenance has under its own name, and those spelled otherwise."""
        made = self.provenance
        known = {option.name for option in dataclasses.fields(Options)} - _GIVEN_OPTIONS
        before, after = made.get("special_ids", [[], []])
        taps = {n: s.provenance["tap"] for n, s in self.layers.items() if "sae" not in s.provenance}
        attention = {
            name.removesuffix(ATTENTION_SUFFIX): taps.pop(name)
            for name, spec in self.layers.items()
            if spec.is_attention
        }
        return Options.of(
            {name: made[name] for name in known & made.keys()}
            | dict.fromkeys(self.columns, True)
            | {
                "layers": {name: tap for name, tap in taps.items() if name != self.lens},
                "lens": self.lens or False,
                "attention": attention if "attention" in made else None,
                "dtype": self.dtype,
                "bos": before[0] if before else False,
                "eos": after[0] if after else False,
                "untrained": "untrained_seed" in made,
                "seed": made.get("untrained_seed", 0),
                "top_tokens": 0,
            }
        )


@dataclass
class Continuation:
    """Which layer or column of the new rows continues each of the store's."""

    layers: dict[str, str | None] = field(default_factory=dict)  # None if it holds no new token
    columns: dict[str, str] = field(default_factory=dict)
    causes: dict[str, str] = field(default_factory=dict)  # why some are left stale
    _notes: dict[str, dict[str, Any]] = field(default_factory=dict)

    def repeatable(self, recipes: list[Recipe]) -> list[Recipe]:
        """Those that new text alone decides. What the others computed is left stale."""
        for recipe in recipes:
            for key in sorted(_BOUND_EDITS.keys() & recipe.provenance.keys()):
                self.causes |= dict.fromkeys(recipe.names, f"{_BOUND_EDITS[key]} is not repeated")
        return [recipe for recipe in recipes if _BOUND_EDITS.keys().isdisjoint(recipe.provenance)]

    def note(self, recipe: Recipe, changes: dict[str, Any]) -> None:
        self._notes[_key(recipe.provenance)] = changes

    def noted_in(self, manifest: Manifest) -> Manifest:
        """The manifest with what has changed in the provenance of each capture."""

        def noted(part: Any) -> Any:
            changes = self._notes.get(_key(part.provenance), {})
            return replace(part, provenance=part.provenance | changes)

        layers = {name: noted(spec) for name, spec in manifest.layers.items()}
        return replace(manifest, layers=layers, columns=[*map(noted, manifest.columns)])


def recipes_of(manifest: Manifest) -> list[Recipe]:
    """The fewest runs that compute all captured layers and columns that are not stale.

    Those with a `where` come last, as it may name what the others compute.
    """
    recipes: list[Recipe] = []
    stale = stale_names(manifest)

    def recipe_for(made: dict[str, Any], dtype: str | None, role: str = "") -> Recipe:
        for recipe in recipes:
            is_alike = _key(recipe.provenance) == _key(made) and dtype in (None, recipe.dtype)
            if is_alike and recipe.takes(role):
                return recipe
        recipes.append(Recipe(made, dtype or "float32"))
        return recipes[-1]

    for name, spec in manifest.layers.items():
        if {"tap", "weights_crc32c"} <= spec.provenance.keys() and name not in stale:
            recipe_for(spec.provenance, spec.dtype, spec.provenance["tap"]).layers[name] = spec
    for group in manifest.columns:
        for name in group.names if "weights_crc32c" in group.provenance else ():
            if name not in stale and (role := next(filter(name.endswith, FROM_OUTPUT), None)):
                recipe_for(group.provenance, None, role).columns[role] = name
    # A choice of tokens cannot be repeated once all of its layers are dropped.
    whole = [r for r in recipes if r.layers or not {"where", "per"} & r.provenance.keys()]
    return sorted(whole, key=lambda recipe: "where" in recipe.provenance)


def check_options(store: Store, recipes: list[Recipe], given: Options) -> None:
    """Refuse an option that none of the store's captures had. Repeating one does no harm."""
    for name in given.given():
        if name not in _GIVEN_OPTIONS and not _is_recorded(recipes, given, name):
            flag = name.replace("_", "-").replace("where", "capture-where")
            raise ActstoreError(
                f"{store.root} has no capture with --{flag} {getattr(given, name)}, and an append "
                "repeats the captures that it has. Leave that option out. To add layers, append "
                "first, and then use `actstore capture`."
            )
    for name in given.sae or {}:
        if not {name, given.prefix + name} & store.layers.keys():
            raise ActstoreError(f"{store.root} has no layer {name!r} that the SAE could continue.")


def _is_recorded(recipes: list[Recipe], given: Options, name: str) -> bool:
    value, stored = getattr(given, name), [name for recipe in recipes for name in recipe.names]
    if name == "prefix":
        return any(layer.startswith(value) for layer in stored)
    if name == "attention":
        stored = [n.removesuffix(ATTENTION_SUFFIX) for n in stored if n.endswith(ATTENTION_SUFFIX)]
    if name in ("layers", "attention"):
        patterns = value.split(",") if isinstance(value, str) else value
        spelled = [str(pattern).strip().replace(".", "_") for pattern in patterns]
        return all(
            any(fnmatchcase(n, stem + p) for n in stored for stem in (given.prefix, "module_"))
            for p in filter(None, spelled)
        )
    if name == "revision":  # a branch is recorded as its commit, and the weights are checked
        return bool(recipes)
    recorded = [getattr(recipe.options(), name) for recipe in recipes]
    if name in ("bos", "eos", "lens") and value is True:  # recorded as a name, or an id such as 0
        return any(id is not False for id in recorded)
    return value in recorded


def _key(provenance: Mapping[str, Any]) -> str:
    return json.dumps({k: v for k, v in provenance.items() if k not in INCIDENTAL}, sort_keys=True)
