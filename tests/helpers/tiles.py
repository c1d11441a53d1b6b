"""The sizes that decide where data is cut: as shipped, and tiny."""

import dataclasses

from actstore.common import settings

REAL = settings.Sizes()
TINY = settings.Sizes(
    tile_rows=8,
    tile_units=3,
    tile_rows_per_shard=3,
    write_buffer_bytes=200,
    index_block_entries=5,
    index_sort_entries=30,
    row_group_rows=50,
    row_groups_per_part=2,
    selection_batch_rows=60,
    range_rows=128,
    scratch_fraction=1e-6,
    task_bytes=600,
    read_per_state=0,
    partitions_per_task=2,
    bands_at_once=2,
    merge_fan_in=3,
    block_rows=20,
)


def use(sizes, monkeypatch):
    monkeypatch.setattr(settings, "sizes", sizes)


def change(monkeypatch, **sizes):
    """Replace some of the sizes in force."""
    use(dataclasses.replace(settings.sizes, **sizes), monkeypatch)
