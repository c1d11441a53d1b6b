"""The wheel, and what an import loads."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import actstore
from helpers.docs import ROOT, assert_output, run_examples

FOLDERS = "app", "common", "store", "ingest", "queries"


def test_heavy_libraries_load_only_when_used(tmp_path):
    (tmp_path / "t.mrg").write_text("(S (NN a))")
    code = "actstore.from_corpus('t.mrg', 's').sql('SELECT count(*) FROM tokens')"
    check = f"import actstore, sys; {code}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path, text=True)
    assert not {"torch", "numba"} & set(loaded.split())


def test_the_program_loads_little_and_still_shows_nanoseconds(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"t": pa.array([123], pa.timestamp("ns"))}, {"h": np.ones((1, 2))})
    check = """
import sys
from actstore.__main__ import run
assert not {"numpy", "pyarrow", "duckdb", "flask"} & sys.modules.keys()
sys.argv[1:] = "sql", "s", "SELECT count(t) FROM tokens"
run()
assert not {"dask", "numba", "pandas", "scipy"} & sys.modules.keys()
sys.argv[3] = "SELECT t FROM tokens"
run()
"""
    printed = subprocess.check_output([sys.executable, "-c", check], cwd=tmp_path, text=True)
    assert "00:00:00.000000123" in printed


def test_every_public_name_exists():
    assert all(getattr(actstore, name).__doc__ for name in actstore.__all__)


def test_the_demo_runs_from_a_wheel_and_gives_the_readmes_answer(tmp_path, monkeypatch, real_tiles):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {
        "actstore/" + path.relative_to(source).as_posix().removeprefix("app/")
        for path in source.glob("*/**/*.*")
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {"actstore/py.typed", "actstore/_explorer/static/index.html"} < files
    assert "actstore/ingest/corpus/registries/gum.txt" in files
    assert files <= set(zipfile.ZipFile(wheel).namelist())

    # A new environment that borrows the dependencies. The editable install is a .pth hook,
    # which a borrowed folder does not run.
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel]
    subprocess.run(install, check=True, capture_output=True)
    (packages,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    options = {"cwd": tmp_path, "text": True, "env": {**os.environ, "PYTHONPATH": ""}}
    where = subprocess.check_output(
        [python, "-c", "import actstore.store as s; print(s)"], **options
    )
    assert str(packages) in where

    printed = subprocess.check_output([python.with_name("actstore"), "demo"], **options)
    trained, untrained = re.findall(r"(?m)^ +(?:untrained_)?c +\d+ +\S+ +(\S+) +\S+$", printed)
    assert abs(float(trained)) > abs(float(untrained)) + 0.1
    assert (tmp_path / "actstore-demo" / "unit.png").exists()
    lines = printed.partition("Try next:")[2].strip().splitlines()
    assert " explore actstore-demo/demo.acts" in lines[-1]
    for line in lines[:2]:
        subprocess.run(line, shell=True, check=True, capture_output=True, **options)

    # On another CPU, training ends at slightly other weights, but the same unit counts.
    monkeypatch.chdir(tmp_path)
    ((printed, shown),) = run_examples(ROOT / "README.md")
    assert_output(printed, shown, slack=0.01)
