"""The kinds of layer."""

from pathlib import Path

from actstore.store.format.manifest import LayerSpec
from actstore.store.io.place import Place
from actstore.store.layers.attention import AttentionLayer, PartialAttentionLayer
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.layers.layer import Layer
from actstore.store.layers.partial import PartialLayer, PartialSparseLayer
from actstore.store.layers.sparse.layer import SparseLayer

KINDS: dict[str, type[Layer]] = {
    "dense": DenseLayer,
    "sparse": SparseLayer,
    "attention": AttentionLayer,
}
PARTIAL_KINDS: dict[str, type[Layer]] = {
    "dense": PartialLayer,
    "sparse": PartialSparseLayer,
    "attention": PartialAttentionLayer,
}


def open_layer(where: Path | Place, name: str, spec: LayerSpec) -> Layer:
    """The layer that `spec` describes in the store at `where`. This reads nothing."""
    return (PARTIAL_KINDS if spec.is_partial else KINDS)[spec.kind](where, name, spec)
