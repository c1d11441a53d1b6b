"""The questions that the page can ask. They reach a store only through the public API."""

from collections.abc import Callable
from typing import Any, TypeAlias

from actstore._explorer.handlers import (
    catalogue,
    features,
    queries,
    ranking,
    search,
    sentences,
    units,
)
from actstore._explorer.handlers.shape import Asked, Shape

Handler: TypeAlias = Callable[[Shape, Asked], dict[str, Any] | bytes]

HANDLERS: dict[str, Handler] = {
    "rank": ranking.rank,
    "preview": units.preview,
    "histogram": units.histogram,
    "profile": units.profile,
    "extremes": units.extremes,
    "types": units.types,
    "density": features.density,
    "examples": features.examples,
    "predictors": features.predictors,
    "together": features.together,
    "active": features.active,
    "catalogue": catalogue.catalogue,
    "labels": catalogue.labels,
    "decoder": catalogue.decoder,
    "sentence": sentences.sentence,
    "search": search.search,
    "sql": queries.sql,
    "download": queries.download,
}
