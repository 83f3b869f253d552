import zlib

import pytest
from reference import ROOT

SOLVERS = ROOT / "src" / "allsvm" / "solvers"


@pytest.mark.parametrize("caller", ["gram_sweep.py", "linear_sweep.py"])
def test_an_edit_to_the_step_also_changes_its_callers(caller):
    """Otherwise a clone that pulls the edit goes on running the old step from Numba's cache."""
    checksum = zlib.crc32((SOLVERS / "steps.py").read_text("utf-8").encode())
    assert f"checksum: {checksum:08x}" in (SOLVERS / caller).read_text("utf-8")
