"""Machine code on disk that is never stale, and is compiled again if it is damaged.

Numba's own files miss an edit to a callee in another file, and trust an index that a full disk or
a second process can leave pointing at other code. Here each specialisation has one sealed file.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from allsvm.runtime.atomic import atomic_write


def compiled_sources(folder: Traversable) -> Iterator[bytes]:
    """The files that machine code is made from. It may read constants from no others."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            if re.search(rb"\n *@(compiled|intrinsic)", source := entry.read_bytes()):
                yield source
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from compiled_sources(entry)


# Taken on import, so that a process which outlives an upgrade seals its code as the old.
_SOURCES = hashlib.sha256(b"".join(compiled_sources(files("allsvm")))).digest()
_TOOLS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__


class _SealedFiles:
    """Each begins with a digest of the sources, its own name and its content."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self.folder, self.name = Path(folder), f"{function.__module__}.{function.__name__}"

    def _path(self, key: tuple) -> Path:
        signature, processor, _ = key
        variant = hashlib.sha256(repr((signature, processor, _TOOLS)).encode()).hexdigest()[:20]
        return self.folder / f"{self.name}.{variant}.nbc"

    @staticmethod
    def _seal(path: Path, content: bytes) -> bytes:
        return hashlib.sha256(_SOURCES + path.name.encode() + content).digest()

    def load(self, key: tuple) -> Any:
        with suppress(OSError):
            stored = (path := self._path(key)).read_bytes()
            if stored[:32] == self._seal(path, stored[32:]):
                return pickle.loads(stored[32:])
        return None

    def save(self, key: tuple, code: Any) -> None:
        path, content = self._path(key), dumps(code)
        with atomic_write(path) as file:
            file.write(self._seal(path, content) + content)


class CodeCache(FunctionCache):
    """In the folder that Numba picks. Raises RuntimeError if none can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _SealedFiles(self.cache_path, function)

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(OSError):  # The code is in memory, and a full disk only costs the next run.
            super().save_overload(signature, code)
