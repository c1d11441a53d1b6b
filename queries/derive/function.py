"""Storing a function of some layers, as a new layer or column."""

import copy
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.queries.data import Data
from actstore.queries.derive.annotate import add_columns
from actstore.queries.derive.rowwise import draw_sample, is_rowwise
from actstore.queries.engine.row_job import Units, are_held, blocks
from actstore.store.format.manifest import as_json
from actstore.store.layers.activations import SparseActivations, is_sparse
from actstore.store.write.add_layer import add_layer

FIRST_ROWS = 64  # until the width of the output is known
OUTPUT_VALUES = 1 << 23
COMPARED_UNITS = 4096

Output = Array | SparseActivations
Piece = tuple[Output | None, Array]  # values, and which of the next rows they are for


class Recipe(NamedTuple):
    sources: Sequence[Units]
    function: Callable[..., Any]  # of an array [row, unit] for each source
    provenance: dict[str, Any]
    is_user_code: bool = False  # code from the user, which might not treat each row alone


def derive(
    data: Data, name: str, recipe: Recipe, dtype: Any, overwrite: bool, progress: bool
) -> None:
    """Store a layer if the function gives vectors, and a column if it gives single values."""
    store, rows = data.store, data.store.manifest.rows
    provenance = {"derived_from": [source.layer.name for source in recipe.sources]}
    provenance |= as_json(recipe.provenance)
    held = _held(recipe.sources)
    outputs, head = _outputs(recipe, name, rows, held, data.resources.memory), []
    for output, whole in outputs:
        head.append((output, whole))
        if output is not None:
            break
    else:
        raise ActstoreError(f"No token has a whole vector to make {name!r} from.")
    pieces: Iterator[Piece] = itertools.chain(head, outputs)
    if len(output.shape) == 2:
        batches = (_padded(values, whole, output) for values, whole in pieces)
        add_layer(store, name, batches, dtype, provenance, progress, token_ids=held)
    else:
        pieces = pieces if held is None else _for_all_tokens(pieces, held, rows)
        with closing(_column(pieces, pa.array(output).type, rows, progress)) as column:
            add_columns(store, [(name, column)], provenance, overwrite, progress)


def _held(sources: Sequence[Units]) -> Array | None:
    """The tokens that all of the layers hold, or None if none of them is partial."""
    ids = next((layer.held() for layer, _ in sources if layer.is_partial), None)
    return None if ids is None else ids[are_held(sources, ids)]


def _for_all_tokens(pieces: Iterable[Piece], held: Array, rows: int) -> Iterator[Piece]:
    """Pieces that cover the `held` tokens, as pieces that cover all `rows`."""
    first = 0
    for output, whole in pieces:
        ids, held = held[: len(whole)], held[len(whole) :]
        stop = held[0] if len(held) else rows
        yield output, np.isin(np.arange(first, stop), ids[whole])
        first = stop


def _outputs(
    recipe: Recipe, name: str, rows: int, held: Array | None, memory: int
) -> Iterator[Piece]:
    """The function's values for all or the `held` tokens. It sees no row that lacks a value."""
    rows = rows if held is None else len(held)
    cuts = np.cumsum([len(source.units) for source in recipe.sources])[:-1]
    start, token, size, shape = 0, 0, FIRST_ROWS, None

    def apply(block: Array) -> Output:
        try:
            values = recipe.function(*np.split(block, cuts, axis=1))
            # Copied, as the function may write its next output in the same buffer.
            if is_sparse(values):
                return copy.deepcopy(SparseActivations.of(name, values))
            return as_array(values).copy()
        except Exception as error:
            names = ", ".join(source.layer.name for source in recipe.sources)
            raise ActstoreError(
                f"The function for {name!r} failed from token {token:,} on: {error!r}. It gets one "
                f"array [token, unit] for each of {names}."
            ) from error

    def compared(block: Array) -> Array:
        return _comparable(apply(block))

    while start < rows:
        ids = np.arange(start, min(start + size, rows)) if held is None else held[start:][:size]
        for place, whole, block in blocks(recipe.sources, ids):
            token = ids[place][0]
            output = None
            if len(block):
                # In a short block, one value that rounding tips over would be a large fraction.
                is_tried = recipe.is_user_code and (shape is None or len(block) >= FIRST_ROWS)
                chosen = draw_sample(len(block))
                sample = block[chosen]  # a copy, as the function may change its input
                output = apply(block)
                shape = output.shape[1:2] if shape is None else shape
                if output.shape != (len(block), *shape) or output.dtype.kind == "c":
                    raise ActstoreError(
                        f"The function for {name!r} returned the shape {output.shape} of "
                        f"{output.dtype} for {len(block):,} tokens from {token:,} on. It must "
                        "always return one array, with a value or a vector for each token."
                    )
                if is_tried and not is_rowwise(compared, sample, _comparable(output, chosen)):
                    raise ActstoreError(
                        f"The function for {name!r} gives a token other values beside other "
                        "tokens. It gets them in blocks, so it must treat each alone: work out "
                        "means beforehand, and compare neighbours in SQL, with lag or lead."
                    )
                size = max(min(OUTPUT_VALUES, memory // 32) // max(math.prod(shape), 64), 1)
            yield output, whole
            start += len(whole)


def as_array(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return np.array(None)


def _comparable(output: Output, rows: Array | None = None) -> Array:
    """Some rows as an array. The units of a wide sparse output are added up in a few thousand."""
    if not isinstance(output, SparseActivations):
        return output if rows is None else output[rows]
    tile = output.tile if rows is None else output.tile.take(rows)
    folded = np.zeros((tile.rows, min(output.units, COMPARED_UNITS)))
    np.add.at(folded, (tile.entry_rows(), tile.units % COMPARED_UNITS), tile.values)
    return folded


def _padded(output: Output | None, whole: Array, first: Output) -> Output:
    """The output with missing rows for the tokens that are not `whole`, of the `first`'s kind."""
    if output is None and isinstance(first, SparseActivations):
        output = first[:0]
    if isinstance(output, SparseActivations):
        return SparseActivations(output.name, output.tile.spread(whole), output.units)
    if output is not None and whole.all():
        return output
    padded = np.full((len(whole), first.shape[1]), np.nan)
    if output is not None:
        padded[whole] = output
    return padded


def _column(
    pieces: Iterator[Piece], type: pa.DataType, rows: int, progress: bool
) -> Generator[pa.Array]:
    with progress_bar("Writing", rows, progress) as advance:
        for output, whole in pieces:
            values = pa.nulls(0, type) if output is None else pa.array(output, from_pandas=True)
            yield values.take(pa.array(whole.cumsum() - 1, mask=~whole))
            advance(len(whole))
