"""The limits of cgroups and SLURM, and an install that cannot be written to."""

import importlib
import os
import runpy
import sys

import numba
import psutil
import pytest

from actstore.common import allocation, resources
from actstore.queries.engine.kernels import kernel

GIB = 1 << 30
V2 = "30 24 0:26 {root} {mount} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = (
    "35 24 0:31 {root} {mount}/memory rw shared:9 - cgroup cgroup rw,memory\n"
    "36 24 0:32 {root} {mount}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "37 24 0:33 / {mount}/unified rw - cgroup2 cgroup2 rw"
)


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """It has 64 cores and 256 GiB, and neither cgroups nor SLURM."""
    memory = psutil.virtual_memory()._replace(total=256 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(allocation, "CPU_COUNT", 64)
    monkeypatch.setattr(allocation, "PROC", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def allowed():
    return allocation.allowed_cores(), allocation.allowed_memory() / GIB


CGROUPS = {
    "v2, limited above the process's own group": (
        V2,
        "/",
        "0::/slurm/job_7/step_0",
        {
            "slurm/memory.max": 200 * GIB,
            "slurm/job_7/memory.max": 3 * GIB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": GIB,
        },
    ),
    "v2 in a container": (
        V2,
        "/",
        "0::/",
        {"memory.max": 4 * GIB, "memory.high": 3 * GIB, "cpu.max": "150000 50000"},
    ),
    "v1, limited above the process's own group": (
        V1,
        "/",
        "5:memory:/job_7/step_0\n4:cpu,cpuacct:/a/b\n1:name=systemd:/x\n0::/x",
        {
            "memory/job_7/memory.limit_in_bytes": 3 * GIB,
            "memory/job_7/step_0/memory.limit_in_bytes": 9223372036854771712,
            "cpu,cpuacct/a/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/a/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/a/b/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/a/b/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 in a container that mounts only its own groups": (
        V1,
        "/docker/abc",
        "5:memory:/docker/abc/inner\n4:cpu,cpuacct:/docker/abc",
        {
            "memory/memory.limit_in_bytes": 8 * GIB,
            "memory/inner/memory.limit_in_bytes": 3 * GIB,
            "cpu,cpuacct/cpu.cfs_quota_us": 300000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_cgroups(tmp_path, case):
    mounts, root, groups, files = CGROUPS[case]
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, mount=tmp_path / "sys"))
    (tmp_path / "cgroup").write_text(groups)
    for name, content in files.items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(f"{content}\n")
    assert allowed() == (3, 3)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (64, 256)),
        ({"CPUS_ON_NODE": 8, "MEM_PER_NODE": 2048}, (8, 2)),
        ({"CPUS_ON_NODE": 8, "CPUS_PER_TASK": 4, "MEM_PER_CPU": 256}, (4, 1)),
        ({"GPUS_ON_NODE": 2, "MEM_PER_GPU": 4096}, (64, 8)),
        ({"CPUS_ON_NODE": 128, "MEM_PER_NODE": 0}, (64, 256)),  # --mem=0 asks for all of it
    ],
)
def test_slurm(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert allowed() == expected


@pytest.mark.parametrize(
    ("cores", "megabytes", "limit"), [(16, 4096, 2), (16, 65536, 8), (1, 0, 1)]
)
def test_the_default_memory_limit(monkeypatch, cores, megabytes, limit):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(cores))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(megabytes))
    parse = runpy.run_path(resources.__file__)["Resources"].parse
    assert parse(None).memory == limit * GIB
    assert parse("100GiB").memory == 100 * GIB


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernels_are_cached_only_where_they_can_be(tmp_path, monkeypatch, is_writable):
    """A file in a folder's place stops even root from writing there."""
    (tmp_path / "double.py").write_text("def double(x): return 2 * x")
    (tmp_path / "__pycache__").touch()
    if not is_writable:
        (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "double", raising=False)
    assert kernel(importlib.import_module("double").double)(4) == 8
    assert any(tmp_path.rglob("*.nbi")) == is_writable
