"""Compiles the solver while the package is built, so that the first fit does not wait.

The machine code is only a cache: whatever the build cannot make is compiled on first use.
"""

import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# With the time to fetch Numba, this keeps an install within two more minutes.
_SECONDS = float(os.environ.get("ALLSVM_BUILD_SECONDS") or 80)
_NEEDED_TO_FIT = {"numba", "numpy", "pandas", "psutil", "rich", "scikit-learn", "scipy"}
_FOLDER = "allsvm/machine_code"
# pip hides the environment's own packages from a build by variables, which -E ignores.
_USERS_PYTHON = [sys.executable, "-E"]
_PRINT_VERSIONS = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"


class CompileAhead(BuildHookInterface):
    @cached_property
    def _needs(self) -> list[Any]:
        needs = self.metadata.core.dependencies_complex.values()
        return [need for need in needs if need.name in _NEEDED_TO_FIT]

    @cached_property
    def _has_all_installed(self) -> bool:
        """Then pip will keep that Numba, and code that a newer one made would be of no use."""
        command = [*_USERS_PYTHON, "-c", _PRINT_VERSIONS, *(need.name for need in self._needs)]
        asked = subprocess.run(command, capture_output=True, text=True)
        found = zip(self._needs, asked.stdout.split(), strict=False)
        return not asked.returncode and all(version in need.specifier for need, version in found)

    def dependencies(self) -> list[str]:
        return list(map(str, self._needs)) if _SECONDS and not self._has_all_installed else []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)
        source, copy = Path(self.root, "src"), Path(self._scratch.name)
        if version == "editable":
            self._compile(source, "warm_up()")
            return
        for path in source.rglob("*.py"):  # A copy, so that the wheel gets no code of other days.
            target = copy / path.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        self._compile(copy, "warm_up(); add_other_levels()")
        for path in (copy / _FOLDER).glob("*.nbc"):
            build_data["force_include"][str(path)] = f"{_FOLDER}/{path.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self, folder: Path, steps: str) -> None:
        if not _SECONDS:
            return
        python = _USERS_PYTHON if self._has_all_installed else [sys.executable]
        start = f"import sys; sys.path.insert(0, {str(folder)!r})"
        command = [*python, "-c", f"{start}; from allsvm.warmup.processes import *; {steps}"]
        variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        try:
            subprocess.run(command, env=variables, timeout=_SECONDS, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            reason = type(error).__name__
            self.app.display_warning(f"allsvm will compile the rest on first use ({reason}).")
