"""From active features to the rows of a sparse layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import torch

from actstore.common.arrays import Array
from actstore.ingest.sae.sae import Active


def sparse_rows(parts: Sequence[Active], missing: Array, units: int) -> Any:
    """A row for each item of `missing`. Entries of the same row and unit are added."""
    rows = scipy.sparse.csr_array((len(missing), units), dtype=np.float32)
    if parts:
        *places, values = (torch.cat(part).cpu() for part in zip(*parts, strict=True))
        entries = values.float().numpy(), tuple(place.numpy() for place in places)
        rows = scipy.sparse.csr_array(entries, shape=rows.shape)
    return rows
