"""Machine code on disk that is never stale, and is compiled again if it is damaged.

Numba's own files miss an edit to a callee in another file, and trust an index that a full disk or
a second process can leave pointing at other code. Here each specialisation has one sealed file.
Those that the build made lie in the package, and later ones in the first folder that takes them.
"""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.compiler import target
from allsvm.runtime.processor import PROCESSOR

IN_PACKAGE = Path(__file__).resolve().parents[1] / "machine_code"
_SEAL_BYTES = 32


def compiled_sources(folder: Traversable) -> Iterator[bytes]:
    """The files that machine code is made from. It may read constants from no others."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            source = entry.read_bytes()
            if b"@compiled" in source or re.search(rb"\n(from|import) numba", source):
                yield source
        elif "." not in entry.name and entry.name != "__pycache__" and entry.is_dir():
            yield from compiled_sources(entry)


# Taken on import, so that a process which outlives an upgrade seals its code as the old.
_SOURCES = hashlib.sha256(b"".join(compiled_sources(files("allsvm")))).digest()
_PYTHON_AND_SYSTEM = EXTENSION_SUFFIXES[0], llvmlite.binding.get_process_triple()
_SETTINGS = [getattr(numba.config, name) for name in ("OPT", "BOUNDSCHECK", "USING_SVML")]
_TOOLS = _PYTHON_AND_SYSTEM, numba.__version__, llvmlite.__version__, _SETTINGS, PROCESSOR


def folders() -> list[Path]:
    """All are read, as an image may be built by one user and run by another."""
    # Each installation has its own, so that two versions do not keep replacing each other's files.
    own = "allsvm-" + hashlib.sha256(bytes(IN_PACKAGE)).hexdigest()[:12]
    asked = [Path(numba.config.CACHE_DIR, own)] if numba.config.CACHE_DIR else []
    return [*asked, IN_PACKAGE, Path(user_cache_dir("numba", False), own)]


def _seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(_SOURCES + name.encode() + content).digest()


def read_sealed(path: Path) -> Any:
    """The function's name, the signature and the code, or None if the seal does not hold."""
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_SEAL_BYTES] == _seal(path.name, stored[_SEAL_BYTES:]):
            return pickle.loads(stored[_SEAL_BYTES:])
    return None


class CodeCache(NullCache):
    """The files of one function. Each begins with a digest of the sources, its name and itself."""

    has_lost_code = False  # Whether this process has compiled something that no folder took.

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__name__}"

    def _file_name(self, signature: tuple) -> str:
        variant = hashlib.sha256(repr((signature, _TOOLS)).encode()).hexdigest()[:20]
        return f"{self.name}.{variant}.nbc"

    def load_overload(self, signature: tuple, context: Any) -> Any:
        """Unlike Numba's, this does not import the rest of the compiler, which is slow."""
        name = self._file_name(signature)
        for folder in folders():
            if saved := read_sealed(folder / name):
                rtsys.initialize(context)
                return CompileResult._rebuild(target(), *saved[-1])
        return None

    def save_overload(self, signature: tuple, result: Any) -> None:
        if not self.name.startswith("allsvm.") or result.library.has_dynamic_globals:
            return  # The seal would not cover its source, or it holds addresses of this process.
        name = self._file_name(signature)
        # The last part is the callees' Python globals, which are never read, and slow to import.
        *parts, _ = result._replace(type_annotation="")._reduce()
        content = dumps((self.name, signature, (*parts, ())))
        for folder in folders():
            # The code is in memory, and a full or read-only disk only costs the next run.
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with atomic_write(folder / name) as file:
                    file.write(_seal(name, content) + content)
                return
        CodeCache.has_lost_code = True
