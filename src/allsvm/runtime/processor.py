"""What code is compiled for: where it can be, a level of instructions that processors share."""

from typing import NamedTuple

import numba
from llvmlite import binding
from numba.core import codegen

_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
_V4 = _V3 + " avx512bw avx512cd avx512dq avx512f avx512vl"
# The best comes first. LLVM would keep its own loops to half of the widest registers.
LEVELS = {
    "x86-64-v4": ",".join([*(f"+{name}" for name in _V4.split()), "-prefer-256-bit"]),
    "x86-64-v3": ",".join(f"+{name}" for name in _V3.split()),
}


class Processor(NamedTuple):
    """In LLVM's words."""

    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


def best_for(host: Processor) -> Processor:
    """The best level that it can run, or else the processor itself."""
    for level, features in LEVELS.items():
        if all(host.has(name[1:]) for name in features.split(",") if name[0] == "+"):
            return Processor(level, features)
    return host


def _chosen() -> Processor:
    """Numba's own settings can name another than this machine's."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    if name in LEVELS:
        return Processor(name, LEVELS[name])
    features = codegen.get_host_cpu_features() if features is None else features
    host = Processor(name or binding.get_host_cpu_name(), features)
    return host if name else best_for(host)


PROCESSOR = _chosen()
# Too few loops gain from it to be worth a level, so those that do ask as they run.
HAS_VNNI = PROCESSOR.has("avx512bw") and "+avx512vnni" in codegen.get_host_cpu_features()
