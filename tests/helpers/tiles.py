"""The sizes that decide where data is cut: as shipped, and tiny."""

from actstore.common import resources
from actstore.queries.engine import executor, row_job
from actstore.queries.selection import evaluate
from actstore.store.format import layout
from actstore.store.layers import layer_writer
from actstore.store.tables import table_writer

TINY = {
    (layout, "TILE_ROWS"): 8,
    (layout, "TILE_UNITS"): 3,
    (layout, "MAX_TILE_ROWS_PER_SHARD"): 3,
    (layer_writer, "BUFFER_BYTES"): 200,
    (table_writer, "GROUP_ROWS"): 50,
    (table_writer, "GROUPS_PER_PART"): 2,
    (executor, "TASK_BYTES"): 600,
    (executor, "READ_PER_STATE"): 0,
    (executor, "FAN_IN"): 3,
    (executor, "PARTITIONS_PER_TASK"): 2,
    (executor, "BANDS_AT_ONCE"): 2,
    (evaluate, "BATCH_ROWS"): 60,
    (resources, "SCRATCH_SHARE"): 1e-6,
    (row_job, "BLOCK_ROWS"): 20,
}
REAL = {(module, name): getattr(module, name) for module, name in TINY}


def use(sizes, monkeypatch):
    for (module, name), value in sizes.items():
        monkeypatch.setattr(module, name, value)
