"""Repeating a store's captures on new text, with the same models, tokenizers and SAEs."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.capture import Capture
from actstore.ingest.capture.reading import TRAILING_SPACE
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.growth.recipes import INCIDENTAL, SPEED_OPTIONS, Continuation, Recipe
from actstore.ingest.growth.sources import Loading, Sources, name_of
from actstore.ingest.models.chats import CHAT_TEMPLATE
from actstore.ingest.models.options import TEXT_OPTIONS, Options
from actstore.ingest.models.sentences import has_trailing_space
from actstore.ingest.sae.derive import derive_features
from actstore.ingest.sae.sae import SAE
from actstore.store.format.privacy import scrubbed
from actstore.store.format.stale import stale_names
from actstore.store.reader import Store
from actstore.store.tokens.sentences import last_tokens
from actstore.store.tokens.words import has_pieces

SAMPLE_ROWS = 64
# In provenance, what names a model or a text and decides nothing that is computed.
_DESCRIPTIVE = {"model", "revision", "base_model", "base_revision", "training", "input_crc32c"}
_CUTTING = ("tokenizer", "context", *TEXT_OPTIONS, CHAT_TEMPLATE)  # what decides an alignment

# From a condition to a draft of the longer store without layers, and the ids that fit in it.
Choose = Callable[[str], tuple[Store, Array]]


class Repeats:
    """Making one finds and checks every model. Only one of them is in memory at a time."""

    def __init__(
        self, store: Store, recipes: list[Recipe], given: Any, options: Options, progress: bool
    ) -> None:
        self._store, self._recipes, self._options = store, recipes, options
        self._sources, self._progress = Sources(store.root, given, options), progress
        self._chosen = last_tokens(store)  # what a capture's `where` is taken to choose
        self._loadings: dict[int, Loading] = {}
        self._loaded: dict[int, Capture] = {}
        for name, spec in store.manifest.layers.items():
            if "derived_from" in spec.provenance and self._sources.is_given(name):
                self._sources.sae(name, spec.provenance.get("sae", {}))
        for number in reversed(range(len(recipes))):  # so that the first stays loaded
            self._find(number)
        unused = [
            g for g in self._sources.given if not any(g is u for u in self._loadings.values())
        ]
        if unused and (recipes or not has_pieces(store)):
            raise ActstoreError(
                f"Nothing in {store.root} was captured with the model given as "
                f"{name_of(unused[0]['model'])}, and an append repeats the captures that a store "
                "has. Leave that model out, and capture it afterwards."
            )

    def rows_of(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The new rows, which are pieces if the store's are."""
        store = self._store
        if not has_pieces(store):
            return blocks
        if self._recipes:
            return self._capture(0).pieces_of(blocks)
        if not self._sources.given:
            raise ActstoreError(
                f"{store.root} has a row for each piece, and no capture that names its tokenizer. "
                "Give the --model and the options that it was made with."
            )
        options = dataclasses.replace(self._options, layers=[], pool="none")
        capture = self._load(self._sources.given[0], options)
        capture.checksum(store)  # which refuses a tokenizer that cuts the stored text otherwise
        return capture.pieces_of(blocks)

    def run(self, folder: Path, made: Continuation, choose: Choose) -> None:
        """Capture into the store of the new rows in `folder`, and note what continues what."""
        self._check_trailing_space(Store(folder))
        for number, recipe in enumerate(self._recipes):
            if cause := self._repeat(number, folder, made, choose):
                made.causes |= dict.fromkeys(recipe.names, cause)
        self._loaded.clear()
        for name, spec in self._store.manifest.layers.items():
            is_derived = {"sae", "derived_from"} <= spec.provenance.keys()
            if is_derived and name not in stale_names(self._store.manifest):
                self._derive(name, folder, made)

    def _find(self, number: int) -> None:
        recipe, faults = self._recipes[number], []
        options = self._options_of(number)
        for loading in self._sources.models(recipe):
            self._loaded.clear()
            try:
                self._loaded[number] = self._load(loading, options)
                self._check(recipe, self._loaded[number], self._prefix(number))
            except ActstoreError as error:
                faults.append(f"{name_of(loading['model'])} cannot: {error}")
            else:
                self._loadings[number] = loading
                return
        raise ActstoreError(
            f"To append to {self._store.root}, {recipe.model} must compute "
            f"{', '.join(recipe.names)} for the new text. {[*faults, 'It was not found.'][0]} "
            "Give the same model with --model (model= in Python), and any tokenizer, chat "
            "template or forward= that it had; or drop what it computed."
        )

    def _prefix(self, number: int) -> str:
        """It keeps the columns of a recipe apart from the others in the store of the new rows."""
        is_plain = all(role == name for role, name in self._recipes[number].columns.items())
        return "" if number == 0 and is_plain else f"new{number + 1}_"

    def _options_of(self, number: int) -> Options:
        recipe = self._recipes[number]
        saes = {
            name: self._sources.sae(name, spec.provenance["sae"])
            for name, spec in recipe.layers.items()
            if "sae" in spec.provenance
        }
        speed = {name: getattr(self._options, name) for name in SPEED_OPTIONS}
        speed |= {} if CHAT_TEMPLATE in recipe.provenance else {"chat_template": "none"}
        return dataclasses.replace(recipe.options(), prefix=self._prefix(number), sae=saes, **speed)

    def _load(self, loading: Loading, options: Options) -> Capture:
        given = {k: v for k, v in loading.items() if k != "model" and not getattr(options, k)}
        options = dataclasses.replace(options, **given)
        return Capture(loading["model"], options, lambda *_: self._chosen, self._progress)

    def _capture(self, number: int) -> Capture:
        if number not in self._loaded:
            self._loaded.clear()
            self._loaded[number] = self._load(self._loadings[number], self._options_of(number))
        return self._loaded[number]

    def _check(self, recipe: Recipe, capture: Capture, prefix: str) -> None:
        """Refuse a capture that would not compute what the recipe's did."""
        planned = capture.plan(self._store).layers
        layers = {prefix + name: spec for name, spec in recipe.layers.items()}
        for name, spec in layers.items():  # a copy may have kept only some units or tokens
            units = planned[name].units if "original_units" in spec.provenance else spec.units
            layers[name] = replace(spec, units=units, held=planned[name].held)
        causes = capture.differences(self._store, recipe.provenance, layers)
        # A tokenizer that is a function has no fingerprint.
        is_unsure = recipe.provenance.get("tokenizer") is None and "where" not in recipe.provenance
        if not causes and is_unsure and not self._reads_as_before(recipe, capture):
            causes = ["the tokenizer cuts the stored text into other pieces"]
        if causes:
            raise ActstoreError(f"{'; '.join(causes)}.")

    def _reads_as_before(self, recipe: Recipe, capture: Capture) -> bool:
        """Whether the stored text has its checksum, unless tokens were left out or written."""
        manifest = self._store.manifest
        if any(note.get("where") for note in manifest.notes("copies")):
            return True
        if any("corpus" not in note for note in manifest.notes("appended")):
            return True
        sums = (capture.checksum(self._old(), scores=scores) for scores in (False, True))
        return any(found == recipe.provenance.get("input_crc32c") for found in sums)

    def _old(self) -> Store:
        """The store as a new object, for which a capture chooses its tokens anew."""
        return Store(self._store.place, self._store.manifest)

    def _check_trailing_space(self, more: Store) -> None:
        earlier = [
            recipe
            for recipe in self._recipes
            if recipe.provenance.get("tokenizer") and TRAILING_SPACE not in recipe.provenance
        ]
        if earlier and has_trailing_space(more) and has_trailing_space(self._store):
            raise ActstoreError(
                f"{', '.join(earlier[0].names)} of {self._store.root} came from a version of "
                "actstore that left out the white space at the end of a text, and some new texts "
                "end in it. Strip those, or drop what was captured and capture it again."
            )

    def _repeat(self, number: int, folder: Path, made: Continuation, choose: Choose) -> str | None:
        """Run a recipe on the new rows, or else say why it cannot be repeated."""
        recipe, capture, prefix = self._recipes[number], self._capture(number), self._prefix(number)
        recorded, rows = recipe.provenance, self._store.manifest.rows
        scores, start = capture.scores, recorded.get("input_crc32c", 0)
        checksum = None
        if "where" in recorded:
            try:
                draft, ids = choose(recorded["where"])
                self._check_choice(recipe, capture, prefix, ids[ids < rows])
            except ActstoreError as error:
                return f"its where cannot be repeated: {error}".partition("\n")[0].rstrip(".")
            if ids[-1] < rows:  # then one token stands in, so that the columns are computed
                self._chosen = ids
                checksum = capture.checksum(draft, 0, scores)
                ids = np.array([draft.manifest.rows - 1])
            self._chosen = ids[ids >= rows] - rows
        planned = capture.plan(more := Store(folder)).provenance
        known = {*INCIDENTAL, *_DESCRIPTIVE, TRAILING_SPACE}
        for key in sorted({*recorded, *planned} - known):
            if recorded.get(key) not in (planned.get(key), scrubbed(planned.get(key))):
                return f"its {key} cannot be repeated"
        capture.into(more)
        made.layers |= {name: prefix + name if checksum is None else None for name in recipe.layers}
        made.columns |= {name: prefix + role for role, name in recipe.columns.items()}
        made.columns |= self._alignment(recipe, Store(folder), prefix)
        checksum = capture.checksum(more, start, scores) if checksum is None else checksum
        trailing = {TRAILING_SPACE: True} if TRAILING_SPACE in planned else {}
        made.note(recipe, {"input_crc32c": checksum} | trailing)
        return None

    def _check_choice(self, recipe: Recipe, capture: Capture, prefix: str, ids: Array) -> None:
        """Refuse a `where` that now chooses other `ids` of the old tokens, as a random one does."""
        self._chosen = ids
        name, spec = next(iter(recipe.layers.items()))
        is_alike = len(ids) and capture.plan(self._old()).layers[prefix + name].held == spec.held
        if is_alike and ("per" in recipe.provenance or not recipe.provenance.get("tokenizer")):
            is_alike = self._reads_as_before(recipe, capture)
        if not is_alike:
            raise ActstoreError("it now chooses otherwise among the old tokens")

    def _alignment(self, recipe: Recipe, more: Store, prefix: str) -> dict[str, str]:
        """The store's columns that describe how this capture cuts words, each with its new one."""
        name = prefix + [*recipe.layers, *recipe.columns][0]
        groups = [group for group in more.manifest.columns if name in group.names]
        repeated = groups[0].provenance if groups else more.manifest.layers[name].provenance
        names = (made.get("alignment_columns", []) for made in (recipe.provenance, repeated))
        pairs = dict(zip(*names, strict=False))
        stale = stale_names(self._store.manifest)
        return {
            name: pairs[name]
            for group in self._store.manifest.columns
            for name in group.names
            if name in pairs and name not in stale and "weights_crc32c" in group.provenance
            if all(group.provenance.get(k) == recipe.provenance.get(k) for k in _CUTTING)
        }

    def _derive(self, name: str, folder: Path, made: Continuation) -> None:
        """Continue an SAE's features of a stored layer, if the SAE and that layer are there."""
        spec = self._store.manifest.layers[name]
        if (source := spec.provenance["derived_from"][0]) not in made.layers:
            return
        try:
            sae = self._sources.sae(name, spec.provenance["sae"])
        except ActstoreError:
            made.causes[name] = "its SAE was not found"
            return
        if _explains(sae, self._store, name, source):
            more, values = Store(folder), made.layers[source]
            if values is not None and name not in more.layers:
                derive_features(more, name, sae, [more.layers[values]], spec.dtype, self._progress)
            made.layers[name] = values and name


def _explains(sae: SAE, store: Store, name: str, source: str) -> bool:
    """Whether the SAE turns some rows of `source` into those of `name`.

    Another layer may have taken the name of the one that it was derived from.
    """
    features, values = store.layers[name], store.layers[source]
    first = (sae.config.head or 0) * sae.d_in
    if features.spec.units != sae.d_sae or features.spec.held != values.spec.held:
        return False
    if values.spec.units < first + sae.d_in or "original_units" in values.spec.provenance:
        return False
    rows = values.held() if values.is_partial else range(values.spec.rows)
    sample = np.unique([rows[n] for n in np.linspace(0, len(rows) - 1, SAMPLE_ROWS, dtype=int)])
    vectors = np.nan_to_num(values.read(sample, first + np.arange(sae.d_in)))
    found = sae.encode(sae.W_enc.new_tensor(vectors))
    stored = features.read(sample, np.arange(sae.d_sae))
    error = np.nansum(np.abs(found.detach().cpu().numpy() - stored))
    return bool(error <= 0.05 * np.nansum(np.abs(stored)))
