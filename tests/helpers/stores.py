"""A small store with known values, and ways to read and to damage it."""

import shutil

import numpy as np

import actstore

VALUES = np.arange(60 * 7, dtype=np.float32).reshape(60, 7)
READERS = {
    "pushed": lambda dataset: dataset.mean("x"),
    "vectors": lambda dataset: dataset.sql("SELECT x FROM tokens"),
    "lists": lambda dataset: dataset.sql("SELECT list_sum(x) FROM tokens"),
    "units": lambda dataset: dataset.sql("SELECT x[0], x[token_id % 7] FROM tokens"),
    "activations": lambda dataset: dataset.sql("SELECT sum(value) FROM activations"),
    "xarray": lambda dataset: dataset.to_xarray().compute(),
}


def write(path, values=VALUES):
    with actstore.create(path) as writer:
        writer.append({"a": np.arange(len(values))}, {"x": values, "y": -values})
    return path


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "missing": lambda shard: shard.unlink(),
    "empty": lambda shard: shard.write_bytes(b""),
    "truncated": lambda shard: shard.write_bytes(shard.read_bytes()[:-200]),
    "zeroed": lambda shard: shard.write_bytes(bytes(shard.stat().st_size)),
    "value": lambda shard: flip(shard, 70),
    "checksum": lambda shard: flip(shard, 64 + 8 * 3 * 4),
    "index": lambda shard: flip(shard, -20),
    "other shard": lambda shard: shutil.copy(shard.parents[1] / "0" / "0", shard),
    "other layer": lambda shard: shutil.copy(shard.parents[3] / "y" / "c" / "1" / "0", shard),
}
