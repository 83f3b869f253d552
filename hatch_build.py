"""Compiles the solver while the package is built, so that the first fit does not wait.

The machine code is only a cache: whatever the build cannot make is compiled on first use.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# With the time to fetch Numba, this keeps an install within two more minutes.
_SECONDS = float(os.environ.get("ALLSVM_BUILD_SECONDS") or 80)
_NEEDED_TO_FIT = {"numba", "psutil", "rich", "scikit-learn"}
_FOLDER = "allsvm/machine_code"
_HERE = "from allsvm.warmup.processes import *; warm_up()"


class CompileAhead(BuildHookInterface):
    def dependencies(self) -> list[str]:
        listed = self.metadata.core.dependencies_complex
        return [text for text, need in listed.items() if _SECONDS and need.name in _NEEDED_TO_FIT]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = TemporaryDirectory(ignore_cleanup_errors=True)
        source, copy = Path(self.root, "src"), Path(self._scratch.name)
        if version == "editable":
            self._run(_HERE, source)
            return
        made_here = shutil.ignore_patterns("machine_code", "__pycache__")
        shutil.copytree(
            source / "allsvm", copy / "allsvm", ignore=made_here, copy_function=shutil.copyfile
        )
        self._run(f"{_HERE}; add_other_levels()", copy)
        for path in (copy / _FOLDER).glob("*.nbc"):
            build_data["force_include"][str(path)] = f"{_FOLDER}/{path.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _run(self, code: str, folder: Path) -> None:
        try:
            if _SECONDS:
                _run_in_time(code, folder)
        except Exception as error:
            self.app.display_warning(f"allsvm will compile the rest on first use: {error}")


def _run_in_time(code: str, folder: Path) -> None:
    import psutil

    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(folder)!r}); {code}"]
    with subprocess.Popen(command, env=variables) as process:
        try:
            process.wait(_SECONDS)
        finally:
            if process.poll() is None:
                leader = psutil.Process(process.pid)
                for each in [leader, *leader.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
    if process.returncode:
        raise RuntimeError(f"compiling ended with status {process.returncode}")
