"""Storing an SAE's features of a layer that a store already holds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.ingest.models.precision import full_precision
from actstore.ingest.sae.fit import Fit, check_start_token
from actstore.ingest.sae.hooks import may_be_taken_at
from actstore.ingest.sae.sae import SAE
from actstore.ingest.sae.sparse_rows import MOST_ENTRIES, sparse_rows
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.write.add_layer import add_layer

BLOCK_ROWS = 2048


def derive_features(
    store: Store, name: str, sae: SAE, layers: list[Layer], dtype: Any, progress: bool
) -> None:
    """Commit a sparse layer. A token that lacks any of its values is NULL."""
    units = _units_read(sae, layers)
    _check_capture(name, sae, layer := layers[0])
    fit, device = Fit.empty(sae), sae.W_enc.device
    provenance: dict[str, Any] = {"derived_from": [layer.name], "sae": sae.describe()}

    def batches() -> Iterator[Any]:
        for rows, positions in _blocks(store, layer):
            block = layer.read(rows, units)
            whole = np.asarray(np.isfinite(block).all(axis=1))
            x = torch.from_numpy(block[whole]).to(device)
            with torch.no_grad(), full_precision(device):
                active = sae.active(x, MOST_ENTRIES)
                target = None if sae.config.is_transcoder else x
                fit.add(sae, x, active, target, torch.from_numpy(positions[whole]))
            places = torch.from_numpy(np.flatnonzero(whole))[active.rows.cpu()]
            yield sparse_rows(name, [active._replace(rows=places)], ~whole, sae.d_sae)
        provenance["sae"] |= fit.measures()  # in time for the commit

    held = layer.held() if layer.is_partial else None
    add_layer(store, name, batches(), dtype, provenance, progress, token_ids=held)
    fit.report(name, sae, progress)


def _units_read(sae: SAE, layers: list[Layer]) -> Array:
    head, (layer, *more) = sae.config.head, layers
    width, stop = layer.spec.units, ((head or 0) + 1) * sae.d_in
    if more or (width != stop if head is None else width % sae.d_in or width < stop):
        found = ", ".join(f"{layer.name} has {layer.spec.units:,}" for layer in layers)
        raise ActstoreError(
            f"The SAE {sae.name} reads one layer of {sae.d_in:,} units, and {found}. Name the "
            f"layer that it was trained on ({sae.config.hook or 'its files do not say which'})."
        )
    return np.arange(stop - sae.d_in, stop)


def _check_capture(name: str, sae: SAE, layer: Layer) -> None:
    """Warn where the layer's provenance says that it is not what the SAE was trained on."""
    made, config = layer.spec.provenance, sae.config
    if "tap" not in made:
        return
    if config.hook and not may_be_taken_at(config.hook, layer.spec.folder, str(made["tap"])):
        warn(
            f"The SAE {sae.name} was trained on {config.hook}, and {layer.name} is the "
            f"{made['tap']}. Unless those are the same, the features in {name} are wrong."
        )
    if (pool := made.get("pool")) in ("mean", "max"):
        warn(
            f"{layer.name} holds the {pool} of each {made.get('per', 'word')}'s pieces. The "
            f"features of that {pool} are not the {pool} of the pieces' features, and the SAE was "
            "not trained on such vectors. Capture with sae= instead, which encodes each piece."
        )
    if "special_ids" in made:
        check_start_token(name, sae, _has_start(layer))
    if made.get("context") == "document" and _window(layer) > (config.context or np.inf):
        warn(
            f"The SAE of {name} was trained on contexts of {config.context:,} pieces, and "
            f"{layer.name} was read in longer ones, where its features degrade. Capture with "
            f"--window {config.context}."
        )


def _blocks(store: Store, layer: Layer) -> Iterator[tuple[Array, Array]]:
    """Blocks of rows, and the earliest position at which the model may have read each."""
    is_known = "position" in store.schema("tokens").names and "tap" in layer.spec.provenance
    for batch in store.batches("tokens", ["token_id", *(["position"] if is_known else [])]):
        rows, positions = batch["token_id"].to_numpy(), np.ones(len(batch))
        if is_known:
            positions = batch["position"].fill_null(1).to_numpy() + _has_start(layer)
            positions = np.minimum(positions, _window(layer) - 1)
        is_held, _ = layer.locate(rows)
        rows, positions = rows[is_held], positions[is_held]
        for start in range(0, len(rows), BLOCK_ROWS):
            yield rows[start : start + BLOCK_ROWS], positions[start : start + BLOCK_ROWS]


def _has_start(layer: Layer) -> bool:
    return bool(layer.spec.provenance.get("special_ids", [[]])[0])


def _window(layer: Layer) -> float:
    return layer.spec.provenance.get("window") or np.inf
