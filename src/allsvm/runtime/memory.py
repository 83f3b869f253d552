"""How much memory this process may use, under the machine's, its cgroups' and its own limits."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Reading the machine's and the cgroups' figures takes about as long as a small fit.
_READINGS_A_SECOND = 10


class Memory(NamedTuple):
    """The bytes that a limit allows, and those of them that are not yet in use."""

    total: int
    free: int


def memory() -> Memory:
    """Each figure under the limit that is tightest for it."""
    limits = [*_shared_limits(int(time.monotonic() * _READINGS_A_SECOND)), *_process_limits()]
    return Memory(*(max(0, min(figures)) for figures in zip(*limits, strict=True)))


def unreserved() -> int:
    """The bytes that the process may still reserve, even if it never uses them."""
    return max(0, min((limit.free for limit in _process_limits()), default=sys.maxsize))


def _process_limits() -> Iterator[Memory]:
    """`ulimit -v` and `-d`. They count memory from when it is reserved, used or not."""
    if sys.platform == "linux":
        import resource

        for kind, use in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield Memory(limit, limit - getattr(psutil.Process().memory_info(), use))


@lru_cache(maxsize=1)
def _shared_limits(_moment: int) -> list[Memory]:
    machine = psutil.virtual_memory()
    limits = [Memory(machine.total, machine.available)]
    for folder in _memory_cgroups():
        with suppress(OSError):  # A container sees only some of its ancestors.
            limits.extend(_limits_of(folder))
    return limits


def _memory_cgroups() -> Iterator[Path]:
    """This process's cgroups and all their ancestors, in versions 1 and 2."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / each for each in (own, *own.parents))


def _limits_of(cgroup: Path) -> list[Memory]:
    figures = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    if "hierarchical_memory_limit" in figures:
        limits = [figures["hierarchical_memory_limit"]]
        usage, prefix = "memory.usage_in_bytes", "total_"
    else:
        limits = [(cgroup / name).read_text().strip() for name in ("memory.max", "memory.high")]
        usage, prefix = "memory.current", ""
    # Cached files count as used, but are dropped when the memory is needed.
    cached = sum(int(figures.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    used = int((cgroup / usage).read_text()) - cached
    return [Memory(int(limit), int(limit) - used) for limit in limits if limit != "max"]
