"""Compiling on several cores. A process compiles one function at a time, so each needs its own."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread

from allsvm.errors import InputError
from allsvm.runtime.code_cache import IN_PACKAGE, CodeCache, read_sealed
from allsvm.runtime.compiled import CompileNotice
from allsvm.runtime.memory import memory
from allsvm.runtime.processor import LEVELS, PROCESSOR
from allsvm.runtime.resources import thread_count
from allsvm.warmup.fits import ROUNDS

_BYTES_A_PROCESS = 2**30


def _pool() -> ProcessPoolExecutor:
    count = min(thread_count(-1), max(map(len, ROUNDS)), memory().free // _BYTES_A_PROCESS)
    return ProcessPoolExecutor(max(1, count), get_context("spawn"), _start_worker)


def _start_worker() -> None:
    CompileNotice.said = True
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A build that runs out of time kills only the process that it started."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def warm_up() -> None:
    """Compile what fits commonly need, as far as it is not on disk."""
    with _pool() as pool:
        for fits in ROUNDS:
            if not all(pool.map(_is_kept, fits)):
                raise InputError(
                    "The compiled code could not be saved: the disk is full or read-only. "
                    "Set NUMBA_CACHE_DIR to a folder that can be written, now and in later runs."
                )


def _is_kept(fit: Callable[[], None]) -> bool:
    fit()
    return not CodeCache.has_lost_code


def add_other_levels() -> None:
    """Compile the package's code again for each other level, which this machine need not run."""
    paths = sorted(IN_PACKAGE.glob("*.nbc"), key=lambda path: path.stat().st_mtime)
    for level in LEVELS.keys() - {PROCESSOR.name} if PROCESSOR.name in LEVELS else ():
        os.environ["NUMBA_CPU_NAME"] = level
        with _pool() as pool:
            list(pool.map(_compile_again, paths))


def _compile_again(path: Path) -> None:
    name, signature, _ = read_sealed(path)
    module, _, function = name.rpartition(".")
    # A loop that is made for one kernel's term has no name in its module, and is quick to compile.
    if entry := getattr(import_module(module), function, None):
        entry.compile(signature)
