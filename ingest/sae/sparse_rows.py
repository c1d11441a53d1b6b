"""From active features to the rows of a sparse layer."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch

from actstore.common.arrays import Array
from actstore.ingest.sae.sae import Active
from actstore.store.layers.activations import SparseActivations

MOST_ENTRIES = 1 << 26  # held at once; only an SAE that is far from sparse gives more


def sparse_rows(
    name: str, parts: Sequence[Active], missing: Array, units: int
) -> SparseActivations:
    """A row for each item of `missing`. Entries of the same row and unit are added."""
    rows = scipy.sparse.csr_array((len(missing), units), dtype=np.float32)
    if parts:
        *places, values = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
        entries = values.float().numpy(), tuple(place.numpy() for place in places)
        rows = scipy.sparse.csr_array(entries, shape=rows.shape)
    return SparseActivations.of(name, rows, missing)
