"""The cores and memory that the machine, its cgroups and SLURM allow this process.

dask and psutil overlook a limit on an enclosing cgroup, which is where SLURM and systemd set it.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

# dask.system has this too, but importing dask would add a fifth to the time of a short command.
CPU_COUNT = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
PROC = Path("/proc/self")
MEMORY_FILES = "memory.max", "memory.high", "memory.limit_in_bytes"  # the last is of cgroups v1


def allowed_cores() -> int:
    limits = [CPU_COUNT, _slurm_cores()]
    for folder in _cgroups("cpu"):
        words = _read(folder / "cpu.max").split() or [
            _read(folder / "cpu.cfs_quota_us"),
            _read(folder / "cpu.cfs_period_us"),
        ]
        quota, period = map(_number, words)
        if quota and period:
            limits.append(math.ceil(quota / period))
    return min(filter(None, limits))


def allowed_memory() -> int:
    """The memory that this process may use, in bytes."""
    limits = [
        psutil.virtual_memory().total,
        _slurm("MEM_PER_NODE") << 20,
        _slurm("MEM_PER_CPU") * _slurm_cores() << 20,
        _slurm("MEM_PER_GPU") * _slurm("GPUS_ON_NODE") << 20,
    ]
    for folder in _cgroups("memory"):
        limits += [_number(_read(folder / name)) for name in MEMORY_FILES]
    return min(filter(None, limits))


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(name: str) -> int:
    return _number(os.getenv(f"SLURM_{name}", ""))


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup, and of those that enclose it."""
    groups: dict[str, PurePosixPath] = {}  # by controller, which is "" for cgroups v2
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _read(PROC / "mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            group_path = groups.get("" if kind == "cgroup2" else controller)
            # A container may mount only its part of the tree, which starts at `root`.
            if group_path and group_path.is_relative_to(root):
                inner = group_path.relative_to(root)
                yield from (Path(mount_point, folder) for folder in (inner, *inner.parents))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _number(text: str) -> int:
    """Parse a limit. 0 means none, which is written as "max", as -1 or not at all."""
    return int(text) if text.isdecimal() else 0
