"""Limits on the memory: real ones on a process, and cgroups as the kernel shows them."""

import subprocess
import sys
import time

import pytest
from reference import blobs

from allsvm import SVC
from allsvm.runtime.resources import cache_bytes, thread_count

MB = 2**20
UNLIMITED_V1 = 2**63 - 4096

FITS_UNDER_LIMITS = """
import resource
import numpy as np, psutil
from allsvm import SVC

y = np.arange(30_000) % 2
X = np.random.default_rng(0).normal(size=(len(y), 40)) + 2 * y[:, None]
SVC(n_jobs=1).fit(X[:3000], y[:3000])
held = np.empty(2**28)
for kind, use in ((resource.RLIMIT_DATA, "data"), (resource.RLIMIT_AS, "vms")):
    used, before = getattr(psutil.Process().memory_info(), use), resource.getrlimit(kind)
    resource.setrlimit(kind, (used + 500 * 2**20, before[1]))
    for cache_size, n_jobs in (("auto", 64), (3000, 2)):
        assert SVC(cache_size=cache_size, n_jobs=n_jobs).fit(X, y).certificate_.converged
    resource.setrlimit(kind, before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
def test_a_fit_keeps_to_what_ulimit_leaves():
    done = subprocess.run([sys.executable, "-c", FITS_UNDER_LIMITS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def version_1(limit, used, cached):
    limit = limit or UNLIMITED_V1
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": used + cached,
        "memory.stat": f"hierarchical_memory_limit {limit}\ntotal_inactive_file {cached}",
    }


def version_2(limit, used, cached):
    return {
        "memory.max": limit or "max",
        "memory.high": "max",
        "memory.current": used + cached,
        "memory.stat": f"anon {used}\ninactive_file {cached}",
    }


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def cgroups(request, tmp_path, monkeypatch):
    """Puts this process in /jobs/mine, given each folder's limit, use and cached files in MB."""
    mount, files_of = ("memory", version_1) if request.param == 1 else ("", version_2)
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/other\n0:{mount}:/jobs/mine\n")
    monkeypatch.setattr("allsvm.runtime.memory._OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("allsvm.runtime.memory._CGROUP_ROOT", tmp_path)

    def lay_out(folders):
        for folder, figures in folders.items():
            (tmp_path / mount / folder).mkdir(parents=True, exist_ok=True)
            for name, text in files_of(*(MB * figure for figure in figures)).items():
                (tmp_path / mount / folder / name).write_text(f"{text}\n")
        time.sleep(0.11)  # Until the last reading has lapsed.

    yield lay_out
    monkeypatch.undo()
    time.sleep(0.11)


@pytest.mark.parametrize("limited", ["jobs/mine", "jobs", "."])
def test_a_limit_on_any_ancestor_holds(cgroups, limited):
    cgroups({"jobs/mine": (0, 10, 0), limited: (400, 10, 380)})
    assert 20 * MB < cache_bytes("auto", thread_count(-1)) <= 100 * MB
    assert cache_bytes(10, 1) == 10 * MB < cache_bytes(5000, 1) < 390 * MB


def test_what_other_processes_use_of_a_shared_limit_is_not_free(cgroups):
    cgroups({"jobs/mine": (3000, 10, 0), "jobs": (4000, 3950, 0)})
    assert 0 < cache_bytes("auto", thread_count(-1)) < 50 * MB
    with pytest.raises(ValueError, match="components at most"):
        SVC(n_components=1000).fit(*blobs(20_000))


def test_the_landmarks_own_matrices_count_towards_the_limit(cgroups):
    """The features take 64 MB, and two square matrices of float64 take 256."""
    cgroups({"jobs/mine": (210, 10, 0)})
    with pytest.raises(ValueError, match=r"Use 29\d\d components at most"):
        SVC(n_components=4000).fit(*blobs(4000))


COMMAND_UNDER_ULIMIT = """
import resource
from allsvm.cli import main

resource.setrlimit(resource.RLIMIT_AS, (2**40, resource.getrlimit(resource.RLIMIT_AS)[1]))
main(["--version"])
import pyarrow
print(pyarrow.default_memory_pool().backend_name)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
def test_under_ulimit_the_command_keeps_arrow_from_reserving_a_gigabyte():
    done = subprocess.run(
        [sys.executable, "-c", COMMAND_UNDER_ULIMIT], capture_output=True, text=True
    )
    assert done.stdout.split()[-1] == "system", done.stderr
