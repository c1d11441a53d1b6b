"""What `derive` makes of a function, a torch module, a matrix, a probe or a PCA."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np

from actstore._results.fitted import Probe, Projection
from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.data import Data
from actstore.queries.derive.function import Recipe, as_array
from actstore.queries.engine.row_job import Units


def recipe_for(data: Data, function: Any, layers: Names | None, stack: ExitStack) -> Recipe:
    """Say how to compute `function`. A torch module is in evaluation mode until `stack` closes."""
    if isinstance(function, Probe | Projection):
        return _fitted(data, function, layers)
    if layers is None:
        raise ActstoreError(
            f"Name the layers that the function reads: {', '.join(data.store.layers)}."
        )
    sources = data.sources(layers)
    described = {"function": getattr(function, "__name__", type(function).__name__)}
    if hasattr(getattr(function, "__self__", function), "named_modules"):
        from actstore.ingest.models.array_function import on_arrays

        return Recipe(sources, stack.enter_context(on_arrays(function)), described, True)
    if callable(function):
        return Recipe(sources, function, described, True)
    if hasattr(function, "iloc") and function.index.name == "unit":
        function = function.sort_index(kind="stable")
    matrix, width = as_array(function), sum(len(source.units) for source in sources)
    if matrix.dtype.kind not in "fiub" or matrix.ndim not in (1, 2) or len(matrix) != width:
        raise ActstoreError(
            f"Cannot derive anything with this {type(function).__name__} of shape {matrix.shape}. "
            f"Give a function, a torch module, a probe, a PCA, a direction [{width}] or a matrix "
            f"[{width}, outputs]."
        )
    return Recipe(sources, lambda *arrays: np.hstack(arrays) @ matrix, {"function": "matrix"})


def as_sae(function: Any) -> Any:
    """The SAE that `function` is, or is the `encode` of; or else None, without importing torch."""
    owner = getattr(function, "__self__", function)
    is_sae = type(owner).__module__ == "actstore.ingest.sae.sae"
    return owner if is_sae and function in (owner, owner.encode) else None


def _fitted(data: Data, model: Probe | Projection, layers: Names | None) -> Recipe:
    """The recipe for a probe or PCA. A probe of several layers uses its fit for the named one."""
    chosen = None if layers is None else data.layers(layers)
    function: Callable[[Array], Array]
    if isinstance(model, Probe):
        name = chosen[0].name if chosen else None
        trained = model._trained(name if name in model.to_arrow()["layer"].to_pylist() else None)
        source, function, target = trained.source, trained.predict, model._probes.target
        provenance = {"function": "probe", "target": target, "alpha": trained.fit.alpha}
        if trained.labels is not None:
            provenance["classes"] = list(map(str, trained.labels.to_pylist()))
    else:
        source, function = model._components.source, model._components.project
        provenance = {"function": "pca"}
    layer, *more = chosen or data.layers(source.layer.name)
    if more or layer.spec.units != source.layer.spec.units:
        raise ActstoreError(
            f"This was fitted to {source.layer.name}. Name one layer of the same width for it "
            "to read, or none."
        )
    return Recipe([Units(layer, source.units)], function, provenance)
