"""Storing a function of some layers, as a new layer or column."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from actstore._dataset import additions
from actstore._results.fitted import Probe, Projection
from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar, say
from actstore.queries.analyses.probes.probe import Trained
from actstore.queries.data import Data
from actstore.queries.derive.rowwise import draw_sample, is_rowwise
from actstore.queries.engine.row_job import Units, blocks
from actstore.store.format.manifest import as_json
from actstore.store.write.extension import extending

FIRST_ROWS = 64  # until the width of the output is known
OUTPUT_VALUES = 1 << 23


class _Recipe(NamedTuple):
    sources: Sequence[Units]
    function: Callable[..., Any]  # of an array [row, unit] for each source
    provenance: dict[str, Any]
    is_users: bool = False  # the user's own code, which might not treat each row alone


def derive(
    data: Data,
    name: str,
    function: Any,
    layers: Names | None,
    dtype: Any,
    overwrite: bool,
    progress: bool,
) -> None:
    with ExitStack() as stack:
        recipe = _recipe(data, function, layers, stack)
        provenance = {"derived_from": [own.layer.name for own in recipe.sources]}
        provenance |= as_json(recipe.provenance)
        outputs = _outputs(recipe, name, data.store.manifest.rows)
        head = []
        for output, whole in outputs:
            head.append((output, whole))
            if output is not None:
                break
        else:
            raise ActstoreError(f"No token has a whole vector to make {name!r} from.")
        pieces = itertools.chain(head, outputs)
        if output.ndim == 2:
            batches = (_padded(own, whole, output.shape[1]) for own, whole in pieces)
            additions.add_layer(data.store, name, batches, dtype, provenance, progress)
        else:
            _add_column(data, name, pieces, pa.array(output).type, provenance, overwrite, progress)


def _recipe(data: Data, function: Any, layers: Names | None, stack: ExitStack) -> _Recipe:
    if isinstance(function, Probe | Projection):
        return _fitted(data, function, layers)
    if layers is None:
        raise ActstoreError(
            f"Name the layers that the function reads: {', '.join(data.store.layers)}."
        )
    sources = [Units.every(layer) for layer in data.layers(layers)]
    described = {"function": getattr(function, "__name__", type(function).__name__)}
    if hasattr(getattr(function, "__self__", function), "named_modules"):
        from actstore.ingest.models.array_function import on_arrays

        return _Recipe(sources, stack.enter_context(on_arrays(function)), described, True)
    if callable(function):
        return _Recipe(sources, function, described, True)
    if hasattr(function, "iloc") and function.index.name == "unit":
        function = function.sort_index(kind="stable")
    matrix, width = _as_array(function), sum(len(source.units) for source in sources)
    if matrix.dtype.kind not in "fiub" or matrix.ndim not in (1, 2) or len(matrix) != width:
        raise ActstoreError(
            f"Cannot derive anything with this {type(function).__name__} of shape {matrix.shape}. "
            f"Give a function, a torch module, a probe, a PCA, a direction [{width}] or a matrix "
            f"[{width}, outputs]."
        )
    return _Recipe(sources, lambda *arrays: np.hstack(arrays) @ matrix, {"function": "matrix"})


def _fitted(data: Data, model: Probe | Projection, layers: Names | None) -> _Recipe:
    """A probe of several layers uses its fit for the one that is named."""
    chosen = None if layers is None else data.layers(layers)
    function: Callable[[Array], Array]
    if isinstance(model, Probe):
        name = chosen[0].name if chosen else None
        trained = model._trained(name if name in model.to_arrow()["layer"].to_pylist() else None)
        source, function = trained.source, functools.partial(_scores, trained)
        provenance = {
            "function": "probe",
            "target": model._probes.target,
            "alpha": trained.fit.alpha,
        }
        provenance |= (
            {}
            if trained.labels is None
            else {"classes": list(map(str, trained.labels.to_pylist()))}
        )
    else:
        source, function = model._components.source, model._components.project
        provenance = {"function": "pca"}
    layer, *more = chosen or data.layers(source.layer.name)
    if more or layer.spec.units != source.layer.spec.units:
        raise ActstoreError(
            f"This was fitted to {source.layer.name}. Name one layer of the same width for it "
            "to read, or none."
        )
    return _Recipe([Units(layer, source.units)], function, provenance)


def _scores(trained: Trained, vectors: Array) -> Array:
    outputs = vectors @ trained.fit.weights.T + trained.fit.intercept
    if outputs.shape[1] > 1:
        return softmax(outputs, axis=1)
    return outputs[:, 0] if trained.labels is None else expit(outputs[:, 0])


def _outputs(recipe: _Recipe, name: str, rows: int) -> Iterator[tuple[Array | None, Array]]:
    """The function's values, and which rows they are for. It sees no row that lacks a value."""
    cuts = np.cumsum([len(source.units) for source in recipe.sources])[:-1]
    start, size, shape = 0, FIRST_ROWS, None

    def apply(block: Array) -> Array:
        try:
            # Copied, as the function may write its next output in the same buffer.
            return _as_array(recipe.function(*np.split(block, cuts, axis=1))).copy()
        except Exception as error:
            names = ", ".join(source.layer.name for source in recipe.sources)
            raise ActstoreError(
                f"The function for {name!r} failed from token {start:,} on: {error!r}. It gets one "
                f"array [token, unit] for each of {names}."
            ) from error

    while start < rows:
        for _, whole, block in blocks(recipe.sources, np.arange(start, min(start + size, rows))):
            output = None
            if len(block):
                # In a short block, one value that rounding tips over would be a large share.
                is_tried = recipe.is_users and (shape is None or len(block) >= FIRST_ROWS)
                chosen = draw_sample(len(block))
                sample = block[chosen]  # a copy, as the function may change its input
                output = apply(block)
                shape = output.shape[1:2] if shape is None else shape
                if output.shape != (len(block), *shape) or output.dtype.kind == "c":
                    raise ActstoreError(
                        f"The function for {name!r} returned the shape {output.shape} of "
                        f"{output.dtype} for {len(block):,} tokens from {start:,} on. It must "
                        "always return one array, with a value or a vector for each token."
                    )
                if is_tried and not is_rowwise(apply, sample, output[chosen]):
                    raise ActstoreError(
                        f"The function for {name!r} gives a token other values beside other "
                        "tokens. It gets them in blocks, so it must treat each alone: work out "
                        "means beforehand, and compare neighbours in SQL, with lag or lead."
                    )
                size = max(OUTPUT_VALUES // max(output[:1].size, 64), 1)
            yield output, whole
            start += len(whole)


def _as_array(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (
            values.float() if values.is_floating_point() and values.element_size() < 4 else values
        )
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return np.array(None)


def _padded(output: Array | None, whole: Array, width: int) -> Array:
    if output is not None and whole.all():
        return output
    padded = np.full((len(whole), width), np.nan)
    if output is not None:
        padded[whole] = output
    return padded


def _add_column(
    data: Data,
    name: str,
    pieces: Iterator[tuple[Array | None, Array]],
    kind: pa.DataType,
    provenance: dict[str, Any],
    overwrite: bool,
    progress: bool,
) -> None:
    rows, filled = data.store.manifest.rows, 0
    with (
        extending(data.store, provenance, columns=[name], overwrite=overwrite) as extension,
        progress_bar("Writing", rows, progress) as advance,
    ):
        for output, whole in pieces:
            values = pa.nulls(0, kind) if output is None else pa.array(output, from_pandas=True)
            extension.append_columns({name: values.take(pa.array(whole.cumsum() - 1, mask=~whole))})
            filled += len(values) - values.null_count
            advance(len(whole))
    say(f"Added {name!r}: {filled:,} of {rows:,} tokens have a value.", progress)
