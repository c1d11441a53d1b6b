"""How much memory and how many threads a query may use."""

from dataclasses import dataclass, field

from actstore.common import settings
from actstore.common.allocation import allowed_cores, allowed_memory
from actstore.common.errors import ActstoreError

CORES = allowed_cores()
MEMORY = allowed_memory()
LEAST_MEMORY = 32 << 20
MEMORY_PER_THREAD = 512 << 20
BYTES_PER_ROW = 512  # of the limit, for each selected token in hand
REMEDY = "Raise --memory-limit (memory_limit= in actstore.open), or select fewer tokens or groups."


@dataclass(frozen=True)
class Resources:
    memory: int
    is_default: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, memory_limit: int | str | None) -> "Resources":
        if memory_limit is None:
            # Half is left for what the limit does not cover, such as the libraries and the answer.
            memory = min(max(CORES, 2) * MEMORY_PER_THREAD, MEMORY // 2)
            return cls(max(memory, LEAST_MEMORY), is_default=True)
        from dask.utils import parse_bytes

        try:
            memory = parse_bytes(memory_limit)
        except (ValueError, AttributeError, OverflowError):
            memory = 0
        if memory < LEAST_MEMORY:
            raise ActstoreError(
                f"The memory limit {memory_limit!r} is not a size of at least 32MiB. Give one "
                "such as '4GB'."
            )
        return cls(memory)

    @property
    def sql_threads(self) -> int:
        """How many threads DuckDB gets. It needs some 125 MB for each before it can spill."""
        return max(min(CORES, self.memory // (MEMORY_PER_THREAD // 4)), 1)

    @property
    def state_room(self) -> int:
        """The bytes for the states of all running tasks. Merging them takes as much again."""
        return self.memory // 2

    @property
    def scratch_room(self) -> int:
        """The bytes for a query's selected tokens and results, before they go to disk."""
        return int(self.memory * settings.sizes.scratch_fraction)

    @property
    def rows_per_task(self) -> int:
        """How many selected tokens a task may hold. Sorting and cutting them makes copies."""
        return self.memory // CORES // BYTES_PER_ROW

    @property
    def range_rows(self) -> int:
        """For how many tokens of the store a selection is read at a time: a power of two."""
        room = self.memory // (4 * BYTES_PER_ROW)
        return min(settings.sizes.range_rows, 1 << (room.bit_length() - 1))

    def check_answer(self, rows: int, size: int) -> None:
        """Refuse an answer of `size` bytes beyond the user's limit, or else beyond all memory."""
        if size > (room := MEMORY if self.is_default else self.memory):
            raise ActstoreError(
                f"The answer would have {rows:,} rows and take {size:,} bytes, over the {room:,} "
                f"that there is room for. {REMEDY}"
            )

    def units_per_task(self, bytes_per_unit: int) -> int:
        """How many units' states a task may hold, with every core running one."""
        if bytes_per_unit > self.memory:
            raise ActstoreError(
                f"One unit alone needs {bytes_per_unit:,} bytes in this query, over the memory "
                f"limit of {self.memory:,}. {REMEDY}"
            )
        return max(self.state_room // CORES // max(bytes_per_unit, 1), 1)

    def tasks_at_once(self, state_bytes: int) -> int:
        """How many tasks may run if a state cannot be cut by unit. Each needs twice its size."""
        if 2 * state_bytes > self.memory:
            raise ActstoreError(
                f"This analysis needs {2 * state_bytes:,} bytes for its tables of unit by unit, "
                f"over the memory limit of {self.memory:,}. Raise --memory-limit (memory_limit= in "
                "actstore.open), or choose fewer units."
            )
        return min(self.memory // max(2 * state_bytes, 1), CORES)
