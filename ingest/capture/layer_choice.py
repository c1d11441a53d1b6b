"""From the layers that a user asks for to places in the model, and names in the store."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from actstore.common.errors import ActstoreError, did_you_mean, unknown
from actstore.ingest.models.inner_layers import STEMS
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Layers
from actstore.ingest.models.residual import NOT_ADDED, NOT_BLOCKS
from actstore.ingest.models.survey import INPUT, OUTPUT, Site, Survey, survey_inner

MAX_LISTED = 30
_NOT_IN_BLOCK = "on a trial pass, its block formed no such value; take a module by its dotted path"


def offered(model: Model, survey: Survey) -> dict[str, Site]:
    """The sites that can be captured: the named layers first, then the dotted paths."""
    names = dict.fromkeys([*model.named, *survey.sites])
    return {name: survey.sites[name] for name in names if name in survey.sites and name != OUTPUT}


def choose(model: Model, survey: Survey, layers: Layers, prefix: str) -> dict[str, Site]:
    """The sites of the requested layers, by the names to store them under."""
    if layers is None:
        layers = [name for name in model.default_layers if name in survey.sites]
        if not layers:
            raise ActstoreError(f"Name the layers to capture. {_choices(model, survey)}")
    chosen: dict[str, Site] = {}
    for pattern, wish in _requests(layers):
        for name, site in matches(model, survey, pattern).items():
            stored = prefix + (_identifier(name, prefix) if wish is None else wish)
            if chosen.setdefault(stored, site) != site:
                raise ActstoreError(
                    f"Two layers would be stored as {stored!r}. Give each its own name with a "
                    "dict: layers={'name': 'path'}."
                )
    return chosen


def choose_blocks(model: Model, sites: dict[str, Site], blocks: Layers) -> dict[str, Site]:
    """The requested ones among the sites of attention, by the names that the table gives them."""
    if not sites:
        raise ActstoreError(
            f"{model.name} gives no attention weights. They are read from the blocks of a Hugging "
            "Face transformer, as a matrix of queries by keys. Leave --attention out."
        )
    chosen: dict[str, Site] = {}
    for pattern, wish in _requests(blocks):
        found = [n for n, site in sites.items() if _fits(n, pattern) or str(site.tap) == pattern]
        if not found:
            raise unknown("block with attention", pattern, sites)
        if wish is not None and len(found) > 1:
            raise ActstoreError(f"{pattern!r} fits {len(found)} blocks. Give each its own name.")
        chosen |= {name if wish is None else wish: sites[name] for name in found}
    return chosen


def site_of(model: Model, survey: Survey, name: str) -> Site:
    """The one layer with this name or path."""
    first, *more = matches(model, survey, name).values()
    if more:
        raise ActstoreError(f"{name!r} fits {len(more) + 1} layers of {model.name}.")
    return first


def inner(model: Model, survey: Survey) -> Survey:
    """The layers that must be asked for by their stems, and the inputs of modules."""
    survey.inner = survey.inner or survey_inner(model, survey.feeding)
    return survey.inner


def _requests(layers: Layers) -> list[tuple[str, str | None]]:
    if isinstance(layers, Mapping):
        return [(str(pattern), str(name)) for name, pattern in layers.items()]
    if not isinstance(layers, str | list | tuple) or not all(isinstance(n, str) for n in layers):
        raise ActstoreError(f"`layers` is {layers!r:.60}. Give names, such as ['block3'].")
    patterns = layers.split(",") if isinstance(layers, str) else layers
    return [(pattern.strip(), None) for pattern in patterns if pattern.strip()]


def matches(model: Model, survey: Survey, pattern: str) -> dict[str, Site]:
    """The sites that fit a pattern, by their names as the user spells them."""
    sites, stem = offered(model, survey), f"{model.path_prefix}."
    if " of " in pattern and (found := _described(model, survey, pattern)):
        return found
    # A glob must not pass over a layer that exists but failed its check.
    for name, reason in survey.unusable.items():
        if reason in (NOT_ADDED, NOT_BLOCKS) and _fits(name, pattern):
            raise _refusal(model, survey, name, reason)
    named = {name: site for name, site in sites.items() if name in model.named}
    if found := _fitting(named, pattern, "") or _fitting(sites, pattern, stem):
        return found
    unusable = survey.unusable
    if pattern.startswith(STEMS) or pattern.endswith(INPUT):
        if found := _fitting(inner(model, survey).sites, pattern, stem):
            return found
        unusable = unusable | inner(model, survey).unusable
        if re.sub(f"^({'|'.join(STEMS)})", "block", pattern) in named:
            unusable.setdefault(pattern, _NOT_IN_BLOCK)
    for name in (pattern, stem + pattern, pattern.removeprefix(stem)):
        if name in unusable:
            raise _refusal(model, survey, pattern, unusable[name])
    short = [name.removeprefix(stem) for name in sites]
    raise ActstoreError(
        f"Unknown layer {pattern!r}.{did_you_mean(pattern, [*sites, *short])} "
        + _choices(model, survey)
    )


def _described(model: Model, survey: Survey, tap: str) -> dict[str, Site]:
    """The site that a stored layer's provenance describes, which is how an append names it."""
    for sites in (lambda: offered(model, survey), lambda: inner(model, survey).sites):
        for name, site in sites().items():
            if str(site.tap) == tap:
                return {name: site}
    return {}


def _fitting(sites: dict[str, Site], pattern: str, stem: str) -> dict[str, Site]:
    """The sites that fit a pattern as they are, or else without or with the `stem` of paths."""
    short = {name.removeprefix(stem): site for name, site in sites.items()}
    for choices in (sites, short, {stem + name: site for name, site in short.items()}):
        if found := {name: site for name, site in choices.items() if _fits(name, pattern)}:
            return found
    return {}


def _refusal(model: Model, survey: Survey, name: str, reason: str) -> ActstoreError:
    return ActstoreError(
        f"The layer {name!r} cannot be captured: {reason}. {_choices(model, survey)}"
    )


def _fits(name: str, pattern: str) -> bool:
    """Whether a name fits a glob, in which a * stays within one step of a path."""
    steps, patterns = name.split("."), pattern.split(".")
    return len(steps) == len(patterns) and all(map(fnmatchcase, steps, patterns))


def _identifier(name: str, prefix: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    return f"module_{name}" if name[0].isdigit() and not prefix else name


def _choices(model: Model, survey: Survey) -> str:
    names = list(offered(model, survey))
    shown = ([name for name in names if name in model.named] or names)[:MAX_LISTED]
    more = "; `actstore layers` or actstore.list_layers lists more" if shown != names else ""
    return f"{model.name} has {', '.join(shown) or 'no layers'}{more}."
