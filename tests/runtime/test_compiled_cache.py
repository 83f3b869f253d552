"""Machine code on disk is never stale, and damage to it only costs a new compile."""

import ast
import os
import shutil
import subprocess
import sys
from subprocess import PIPE

import numba
import numpy as np
import pytest
from llvmlite import binding
from reference import ROOT

from allsvm.runtime.code_cache import compiled_sources
from allsvm.runtime.compiled import compiled
from allsvm.runtime.processor import LEVELS, PROCESSOR, Processor, best_for

PACKAGE = ROOT / "src" / "allsvm"
# 2^(−3 − 0 − 0), by a loop whose arithmetic stands in another file.
SCRIPT = """
import numpy as np
from allsvm.kernels.loops import radial
tile = np.full((1, 1), -3.0)
radial(tile, np.zeros(1), np.zeros(1))
print(round(tile[0, 0], 9), sum(radial.stats.cache_hits.values()))
"""


def start(folder, script=SCRIPT, **variables):
    homes = {name: str(folder / "home") for name in ("HOME", "XDG_CACHE_HOME")}
    variables = {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": ""} | homes | variables
    command = [sys.executable, "-B", "-c", script]
    return subprocess.Popen(
        command, env=os.environ | variables, text=True, stdout=PIPE, stderr=PIPE
    )


def words_of(process):
    said, complained = process.communicate()
    assert process.returncode == 0, complained
    return said.split()


def run(folder, script=SCRIPT, **variables):
    return words_of(start(folder, script, **variables))


@pytest.fixture
def copy(tmp_path):
    left_out = shutil.ignore_patterns("__pycache__", "machine_code")
    shutil.copytree(PACKAGE, tmp_path / "allsvm", ignore=left_out)
    return tmp_path


def test_an_edit_to_a_callee_in_another_file_replaces_the_machine_code(copy):
    assert run(copy) == ["0.125", "0"]
    assert run(copy) == ["0.125", "1"]
    lanes = copy / "allsvm" / "runtime" / "lanes.py"
    lanes.write_text(lanes.read_text("utf-8").replace("-200.0", "-2.0"), "utf-8")
    assert run(copy) == ["0.25", "0"]


def test_a_damaged_file_is_compiled_again(copy):
    run(copy)
    for path in copy.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:-40])
    assert run(copy) == ["0.125", "0"]
    assert run(copy) == ["0.125", "1"]


def test_a_full_disk_does_not_stop_compiled_code(copy):
    pytest.importorskip("resource")
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(copy, no_room + SCRIPT) == ["0.125", "0"]
    assert not [*copy.rglob("*.nbc"), *copy.rglob("*.part")]


def test_code_is_kept_at_home_if_the_package_takes_none(copy):
    (copy / "allsvm" / "machine_code").touch()
    assert run(copy) == ["0.125", "0"]
    assert run(copy) == ["0.125", "1"]


def test_the_code_in_the_package_serves_after_a_move_and_with_another_folder_for_new_code(copy):
    run(copy)
    (copy / "moved").mkdir()
    (copy / "allsvm").rename(copy / "moved" / "allsvm")
    assert run(copy / "moved", NUMBA_CACHE_DIR=str(copy / "new")) == ["0.125", "1"]
    other_numba = "import numba; numba.__version__ += '.1'" + SCRIPT
    assert run(copy / "moved", other_numba, NUMBA_CACHE_DIR=str(copy / "new")) == ["0.125", "0"]
    assert len([*(copy / "new").rglob("*.nbc")]) == 1


def test_processes_may_compile_the_same_function_at_once(copy):
    assert [words_of(each)[0] for each in [start(copy) for _ in range(3)]] == ["0.125"] * 3
    assert run(copy) == ["0.125", "1"]


def test_a_notebook_is_told_of_compiling_and_not_of_loading(copy):
    script = "import sys; sys.modules['ipykernel'] = sys; sys.stderr = sys.stdout" + SCRIPT
    assert run(copy, script)[:2] == ["allsvm:", "compiling"]
    assert run(copy, script) == ["0.125", "1"]


@pytest.mark.skipif(PROCESSOR.name not in LEVELS, reason="This processor has no shared level.")
def test_a_build_adds_the_code_of_the_other_levels(copy):
    run(copy)
    run(copy, "from allsvm.warmup.processes import add_other_levels; add_other_levels()")
    assert len([*copy.rglob("*.nbc")]) == len(LEVELS)
    assert run(copy, NUMBA_CPU_NAME="x86-64-v3") == ["0.125", "1"]


def test_a_level_is_taken_only_by_a_processor_with_all_its_instructions():
    newest = LEVELS["x86-64-v4"] + ",+amx-tile"
    assert best_for(Processor("any", newest)).name == "x86-64-v4"
    assert best_for(Processor("any", newest.replace("+avx512bw", "-avx512bw"))).name == "x86-64-v3"
    for features in newest.replace("+fma", "-fma"), "+neon":
        assert best_for(Processor("any", features)) == ("any", features)


def test_read_only_arrays_and_fortran_order_need_no_code_of_their_own():
    corner = compiled(lambda both: both[0][0, 1] + both[1])
    numbers = np.arange(12.0).reshape(3, 4)
    fixed = numbers.copy()
    fixed.flags.writeable = False
    given = numbers, fixed, numbers[:, ::2], numbers.T, fixed.T
    assert [corner((each, 10)) for each in 2 * given] == 2 * [11, 11, 12, 14, 14]
    assert len(corner.signatures) == 2


def test_other_users_of_numba_keep_their_own_processor():
    assert compiled(lambda x: x + 1)(1) == numba.njit(lambda x: x + 1)(1) == 2
    codegen = numba.core.registry.cpu_target.target_context.codegen()
    assert codegen.magic_tuple()[1] == (numba.config.CPU_NAME or binding.get_host_cpu_name())


def test_code_for_a_generic_processor_does_not_depend_on_this_one(copy):
    """It is shared between machines, and its scratch arrays are sized by the vectors' width."""
    script = "from allsvm.runtime import lanes; print(lanes.BYTES, lanes.HAS_FAST_PAIRS)" + SCRIPT
    assert run(copy, script, NUMBA_CPU_NAME="generic") == ["64", "False", "0.125", "0"]


def test_a_function_that_python_calls_may_not_return_an_array():
    with pytest.raises(TypeError, match="only numbers"):
        compiled(lambda n: (n, np.zeros(n)), allocates=True)(3)


def test_with_the_jit_disabled_kept_code_runs_and_the_lack_of_it_is_explained(copy):
    assert "Unset NUMBA_DISABLE_JIT" in start(copy, NUMBA_DISABLE_JIT="1").communicate()[1]
    run(copy)
    assert run(copy, NUMBA_DISABLE_JIT="1") == ["0.125", "1"]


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
