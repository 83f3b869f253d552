"""Machine code on disk is never stale, and damage to it only costs a new compile."""

import ast
import os
import shutil
import subprocess
import sys

import pytest
from reference import ROOT

from allsvm.runtime.code_cache import compiled_sources

PACKAGE = ROOT / "src" / "allsvm"
# 2^(−3 − 0 − 0), by a loop whose arithmetic stands in another file.
SCRIPT = """
import numpy as np
from allsvm.kernels.loops import radial
tile = np.full((1, 1), -3.0)
radial(tile, np.zeros(1), np.zeros(1))
print(round(tile[0, 0], 9), sum(radial.stats.cache_hits.values()))
"""


def run(folder, script=SCRIPT, **variables):
    variables |= {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "allsvm", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_an_edit_to_a_callee_in_another_file_replaces_the_machine_code(copy):
    assert run(copy) == ["0.125", "0"]
    assert run(copy) == ["0.125", "1"]
    lanes = copy / "allsvm" / "runtime" / "lanes.py"
    lanes.write_text(lanes.read_text("utf-8").replace("-200.0", "-2.0"), "utf-8")
    assert run(copy) == ["0.25", "0"]


def test_a_damaged_file_is_compiled_again(copy):
    run(copy)
    for path in (copy / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:-40])
    assert run(copy) == ["0.125", "0"]
    assert run(copy) == ["0.125", "1"]


def test_a_full_disk_does_not_stop_compiled_code(copy):
    pytest.importorskip("resource")
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(copy, no_room + SCRIPT) == ["0.125", "0"]
    assert not [path for path in (copy / "cache").rglob("*") if path.is_file()]


def test_code_for_a_generic_processor_does_not_depend_on_this_one(copy):
    """It is shared between machines, and its scratch arrays are sized by the vectors' width."""
    script = "from allsvm.runtime import lanes; print(lanes.BYTES, lanes.HAS_FAST_PAIRS)" + SCRIPT
    assert run(copy, script, NUMBA_CPU_NAME="generic") == ["64", "False", "0.125", "0"]


def test_compiled_functions_read_only_files_that_seal_the_cache():
    sealed = set(compiled_sources(PACKAGE))
    assert (PACKAGE / "runtime" / "lanes.py").read_bytes() in sealed
    for tree in map(ast.parse, sealed):
        read = {
            node.id
            for function in tree.body
            if getattr(function, "decorator_list", None) and isinstance(function, ast.FunctionDef)
            for node in ast.walk(function)
            if isinstance(node, ast.Name)
        }
        for line in tree.body:
            ours = isinstance(line, ast.ImportFrom) and line.module.startswith("allsvm")
            if ours and read & {alias.name for alias in line.names}:
                source = ROOT / "src" / f"{line.module.replace('.', '/')}.py"
                assert source.read_bytes() in sealed, line.module
