"""The sizes that decide where data is cut into tiles, files, tasks and batches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """Other sizes give the same answers, up to rounding. A store records those of its tiles."""

    # New layers
    tile_rows: int = 4096
    tile_units: int = 128  # at most
    tile_rows_per_shard: int = 256  # at most
    write_buffer_bytes: int = 4 << 20
    index_block_entries: int = 4096  # of a sparse layer's index by unit; at most 65,535
    index_sort_entries: int = 1 << 22  # that are sorted into that index at a time
    extremes_share: float = 1 / 48  # of a dense layer's size, for its index of extremes
    fewest_extremes: int = 32  # for each end of a unit; a layer that would have fewer has no index
    most_extremes: int = 4096

    # New tables
    row_group_rows: int = 65_536
    row_groups_per_part: int = 64
    fewest_merged_parts: int = 8  # small ones at the end of a table, which become one

    # Queries
    selection_batch_rows: int = 1 << 20  # selected tokens fetched from DuckDB at a time
    described_rows: int = 1 << 16  # in a store with so many, tasks evaluate a selection themselves
    range_rows: int = 1 << 18  # tokens for which a selection is evaluated at a time, at most
    scratch_fraction: float = 1 / 4  # of the memory limit, for selected tokens and results
    task_bytes: int = 64 << 20  # what a task reads
    read_per_state: int = 32  # a task reads at least so many times the size of its state
    partitions_per_task: int = 16
    bands_at_once: int = 64  # rows of tiles whose selected tokens a task holds at a time
    merge_fan_in: int = 8  # states that one task merges
    block_rows: int = 4096  # tokens that a row job's kernel gets at a time


# Read it as `settings.sizes` at the time of use: the tests replace it with tiny sizes.
sizes = Sizes()
